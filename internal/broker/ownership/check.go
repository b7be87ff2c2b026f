package ownership

import (
	"context"
	"errors"
	"fmt"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// A Refusal says why a catalog must not be used with a bucket. Any other error means only that the check could not be made.
type Refusal struct {
	error
	// final says that the broker may have cached what a wrong catalog told it, and so must not serve again before a restart.
	final bool
}

func refuse(format string, args ...any) *Refusal { return &Refusal{error: fmt.Errorf(format, args...)} }

func (r *Refusal) Unwrap() error { return r.error }

// IsRefusal reports whether err is or wraps a Refusal.
func IsRefusal(err error) bool {
	_, ok := errors.AsType[*Refusal](err)
	return ok
}

// An observation is the bucket's notes, and then the catalog's record, in that order of time.
type observation struct {
	notes notes
	catalog.Ownership
}

// confirmed reports whether the catalog is still on the server where no other was found to be running.
func (o observation) confirmed() bool { return o.Recorded.Server == o.Actual.Server }

// check fails unless the catalog may be the owner, and suspends it if it cannot be.
func (g *Guard) check(ctx context.Context) (observation, error) {
	if refusal, ok := errors.AsType[*Refusal](g.Catalog.Suspended()); ok && refusal.final {
		return observation{}, refusal
	}
	o, err := g.observe(ctx)
	if IsRefusal(err) {
		// A refusal stops a cluster, so it takes more than one answer that was damaged on the wire.
		o, err = g.observe(ctx)
	}
	g.conclude(err)
	return o, err
}

// conclude suspends the catalog after a refusal, and ends the suspension after a success.
func (g *Guard) conclude(err error) {
	g.concluding.Lock()
	defer g.concluding.Unlock()
	earlier, suspended := errors.AsType[*Refusal](g.Catalog.Suspended())
	switch {
	case suspended && earlier.final:
	case IsRefusal(err):
		if !suspended && g.started {
			g.Log.Error("the bucket does not belong to this catalog, so this broker serves and deletes nothing", "cause", err)
		}
		g.Catalog.Suspend(err)
	case err == nil && suspended:
		g.Log.Info("the bucket belongs to this catalog again")
		g.Catalog.Suspend(nil)
	}
}

// observe lists the notes before it reads the cluster file. So if it lists a note of a later incarnation,
// it also finds that it has been fenced, and never takes that note for a leftover.
func (g *Guard) observe(ctx context.Context) (o observation, err error) {
	o.notes, err = g.Bucket.listNotes(ctx)
	if err != nil {
		return o, err
	}
	file, err := g.Bucket.ReadClusterFile(ctx)
	if err != nil {
		return o, err
	}
	if err := g.checkClusterFile(file); err != nil {
		return o, err
	}
	o.Ownership, err = g.Catalog.Ownership(catalog.DespiteSuspension(ctx))
	if err != nil {
		return o, err
	}
	if err := g.checkCatalog(o); err != nil {
		return o, err
	}
	if o.AdoptedUpTo != catalog.Settled && !o.confirmed() {
		_, err = g.searchForUnknownObjects(ctx, o.AdoptedUpTo)
	}
	return o, err
}

// subject is what the operator calls the catalog.
func (g *Guard) subject() string {
	if g.Catalog.Shared() {
		return "catalog"
	}
	return "data directory"
}

func (g *Guard) checkClusterFile(file *ClusterFile) error {
	bucket, own, postgres := g.Bucket.Name(), g.Identity, g.Catalog.Shared()
	switch {
	case file == nil:
		return refuse("%s is not the store of this %s's cluster %s: it has no %s; check --store", bucket, g.subject(), own.Cluster, ClusterFileKey)
	case file.Postgres && !postgres:
		return refuse("%s belongs to cluster %s, whose catalog is in PostgreSQL; name that with --catalog", bucket, file.Cluster)
	case !file.Postgres && postgres:
		return refuse("%s belongs to cluster %s, whose catalog is in a data directory; run 'yarder move-catalog', or choose another prefix",
			bucket, file.Cluster)
	case file.Cluster != own.Cluster && postgres:
		return refuse("%s belongs to cluster %s, and this catalog is not that cluster's; check --store and --catalog, "+
			"or load a backup of that cluster's catalog and run 'yarder restore'", bucket, file.Cluster)
	case file.Cluster != own.Cluster && !own.Claimed:
		return refuse("%s belongs to cluster %s, and this data directory is new; run 'yarder restore' to take that cluster over, "+
			"or choose another prefix", bucket, file.Cluster)
	case file.Cluster != own.Cluster:
		return refuse("%s belongs to cluster %s, and this data directory to cluster %s; check --store and --data", bucket, file.Cluster, own.Cluster)
	case file.Incarnation != own.Incarnation:
		return refuse("cluster %s has been restored from %s into another %s, which has taken this one's place; %s",
			own.Cluster, bucket, g.subject(), g.remedy())
	}
	return nil
}

func (g *Guard) checkCatalog(o observation) error {
	var finding string
	switch {
	case o.Incarnation != g.Identity.Incarnation:
		finding = "it has been replaced since this broker started"
	case o.Recorded.Database != o.Actual.Database:
		finding = "it has been loaded from a dump, moved to another database, or through pg_upgrade"
	case o.WentBack:
		finding = "it has lost commits that a broker had seen, as after a failover to a standby that lagged"
	case !knowsTokens(o.Ownership, o.notes.newestTokens(o.Incarnation)):
		finding = "it is a copy or an old backup, and another has used the bucket since"
	default:
		return nil
	}
	refusal := g.notOwner(finding)
	refusal.final = true
	return refusal
}

// knowsTokens reports whether the catalog has drawn the bucket's newest tokens.
func knowsTokens(o catalog.Ownership, newest []catalog.Token) bool {
	for _, token := range newest {
		// The catalog may have drawn more since the bucket was read, but only after a check that it passed.
		outdated := token.Number < o.Previous.Number
		if !outdated && token != o.Token && token != o.Previous {
			return false
		}
	}
	return true
}

func (g *Guard) notOwner(finding string) *Refusal {
	return refuse("this %s does not own %s: %s; %s", g.subject(), g.Bucket.Name(), finding, g.remedy())
}

func (g *Guard) remedy() string {
	if g.Catalog.Shared() {
		return "to make this one the owner, stop every broker of the cluster and run 'yarder restore --store URL --catalog URL'"
	}
	return "if the data directory that owns it is lost, run 'yarder restore' with a new one"
}
