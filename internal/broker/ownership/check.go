package ownership

import (
	"context"
	"errors"
	"fmt"
	"time"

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

// An observation is what one check has seen: first the bucket's notes, and then the catalog's record of its ownership.
type observation struct {
	notes notes
	catalog.Ownership
}

// confirmed reports whether the catalog is still on the server where no other was found to be running.
func (seen observation) confirmed() bool { return seen.Recorded.Server == seen.Actual.Server }

// check fails unless the catalog may be the owner, and suspends it if it cannot be.
func (g *Guard) check(ctx context.Context) (observation, error) {
	if refusal, ok := errors.AsType[*Refusal](g.Catalog.Suspended()); ok && refusal.final {
		return observation{}, refusal
	}
	began := time.Now()
	seen, err := g.observe(ctx)
	if IsRefusal(err) {
		// A refusal stops a cluster, so it takes more than one answer that was damaged on the wire.
		seen, err = g.observe(ctx)
	}
	g.applyResult(err)
	if err == nil && seen.confirmed() {
		g.confirmedAt.Store(&began)
	} else {
		g.confirmedAt.Store(nil)
	}
	return seen, err
}

// applyResult suspends the catalog after a refusal, and ends the suspension after a success.
// Any other error changes nothing, since it only means that the check could not be made.
func (g *Guard) applyResult(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	earlier, suspended := errors.AsType[*Refusal](g.Catalog.Suspended())
	if suspended && earlier.final {
		return
	}

	switch {
	case IsRefusal(err):
		// A refusal during the start is not logged, since it is the error that ends the broker.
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
func (g *Guard) observe(ctx context.Context) (seen observation, err error) {
	seen.notes, err = g.Bucket.listNotes(ctx)
	if err != nil {
		return seen, err
	}
	file, err := g.Bucket.ReadClusterFile(ctx)
	if err != nil {
		return seen, err
	}
	if err := g.checkClusterFile(file); err != nil {
		return seen, err
	}

	seen.Ownership, err = g.Catalog.Ownership(catalog.DespiteSuspension(ctx))
	if err != nil {
		return seen, err
	}
	if err := g.checkCatalog(seen); err != nil {
		return seen, err
	}
	if seen.AdoptedUpTo != catalog.Settled && !seen.confirmed() {
		_, err = g.searchForUnknownObjects(ctx, seen.AdoptedUpTo)
	}
	return seen, err
}

// subject is what the operator calls the catalog.
func (g *Guard) subject() string {
	if g.Catalog.Shared() {
		return "catalog"
	}
	return "data directory"
}

// checkClusterFile refuses unless the file names this catalog's cluster and incarnation.
func (g *Guard) checkClusterFile(file *ClusterFile) error {
	bucket := g.Bucket.Name()
	own := g.Identity
	postgres := g.Catalog.Shared()

	switch {
	case file == nil:
		return refuse("%s is not the store of this %s's cluster %s: it has no %s; check --store",
			bucket, g.subject(), own.Cluster, ClusterFileKey)
	case file.Postgres && !postgres:
		return refuse("%s belongs to cluster %s, whose catalog is in PostgreSQL; name that with --catalog", bucket, file.Cluster)
	case !file.Postgres && postgres:
		return refuse("%s belongs to cluster %s, whose catalog is in a data directory; "+
			"run 'yarder move-catalog', or choose another prefix", bucket, file.Cluster)
	case file.Cluster != own.Cluster && postgres:
		return refuse("%s belongs to cluster %s, and this catalog is not that cluster's; check --store and --catalog, "+
			"or load a backup of that cluster's catalog and run 'yarder restore'", bucket, file.Cluster)
	case file.Cluster != own.Cluster && !own.Claimed:
		return refuse("%s belongs to cluster %s, and this data directory is new; run 'yarder restore' to take that cluster over, "+
			"or choose another prefix", bucket, file.Cluster)
	case file.Cluster != own.Cluster:
		return refuse("%s belongs to cluster %s, and this data directory to cluster %s; check --store and --data",
			bucket, file.Cluster, own.Cluster)
	case file.Incarnation != own.Incarnation:
		return refuse("cluster %s has been restored from %s into another %s, which has taken this one's place; %s",
			own.Cluster, bucket, g.subject(), g.remedy())
	}
	return nil
}

// checkCatalog refuses a catalog that is a copy or is out of date. Such a refusal lasts until the broker is restarted.
func (g *Guard) checkCatalog(seen observation) error {
	var finding string
	switch {
	case seen.Incarnation != g.Identity.Incarnation:
		finding = "it has been replaced since this broker started"
	case seen.Recorded.Database != seen.Actual.Database:
		finding = "it has been loaded from a dump, moved to another database, or through pg_upgrade"
	case seen.WentBack:
		finding = "it has lost commits that a broker had seen, as after a failover to a standby that lagged"
	case !knowsTokens(seen.Ownership, seen.notes.newestTokens(seen.Incarnation)):
		finding = "it is a copy or an old backup, and another has used the bucket since"
	default:
		return nil
	}
	refusal := g.notOwner(finding)
	refusal.final = true
	return refusal
}

// knowsTokens reports whether the catalog has drawn the bucket's newest tokens.
func knowsTokens(recorded catalog.Ownership, newest []catalog.Token) bool {
	for _, token := range newest {
		// The catalog remembers only its last two tokens. It may have drawn more than that since the bucket was read,
		// but only after a check that it passed.
		outdated := token.Number < recorded.Previous.Number
		if !outdated && token != recorded.Token && token != recorded.Previous {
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
