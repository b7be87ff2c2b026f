package ownership

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
)

// roundTimeout ends a round, or one try at the start, in which the store or the catalog does not answer.
const roundTimeout = time.Minute

// Catalog is what a Guard needs of a catalog.Catalog, which documents the methods.
type Catalog interface {
	Shared() bool
	Ownership(ctx context.Context) (catalog.Ownership, error)
	DrawToken(ctx context.Context, seen catalog.Ownership) (catalog.Token, error)
	RewriteToken(ctx context.Context, seen catalog.Ownership) error
	Inventory(ctx context.Context) ([]catalog.Object, error)
	SettleAdoption(ctx context.Context) error
	Changes() int64
	Suspend(cause error)
	Suspended() error
}

// Options configure a Guard.
type Options struct {
	Bucket  *Bucket
	Catalog Catalog
	// Identity is the catalog's when the broker started.
	Identity catalog.Identity
	Log      *slog.Logger
}

// A Guard checks one broker's catalog against its bucket, and suspends the catalog while it is not the owner.
// Every broker of a cluster has one, and any of them may draw the next token.
type Guard struct {
	Options
	warnOfUncommitted sync.Once

	concluding sync.Mutex // guards started, and the catalog's suspension
	started    bool

	// The rest belongs to Run, and then to Finish.
	challenge challenge
	// covered is how many of this broker's changes came before the last token.
	covered int64
	// These are the token's number and the count of changes at the last round.
	lastNumber, lastChanges int64
}

// A challenge is one that this broker has left in the bucket.
type challenge struct {
	server string
	left   time.Time
}

// NewGuard returns a Guard. The catalog must have had BeginOwnership called.
func NewGuard(opts Options) *Guard { return &Guard{Options: opts} }

// Start makes one try at the first check, and claims the bucket if both it and the catalog are new.
// It fails with a Refusal if trying again will not help.
func (g *Guard) Start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	if !g.Identity.Claimed {
		file := ClusterFile{Cluster: g.Identity.Cluster, Incarnation: g.Identity.Incarnation, Postgres: g.Catalog.Shared()}
		if err := g.Bucket.claim(ctx, file); err != nil {
			return err
		}
	}
	o, err := g.check(ctx)
	if err != nil {
		return err
	}
	g.concluding.Lock()
	defer g.concluding.Unlock()
	g.started = true
	g.Identity.Claimed = true
	g.lastNumber = o.Token.Number
	return nil
}

// Run makes a round once a Period, until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	sparingly := rate.Sometimes{Interval: time.Minute}
	for ctx.Err() == nil {
		err := panics.Catch(func() error { return g.round(ctx) })
		// A refusal has been logged, and a catalog that does not answer is reported by its heartbeat.
		if err != nil && ctx.Err() == nil && !IsRefusal(err) && !errors.Is(err, catalog.ErrUnreachable) {
			sparingly.Do(func() {
				g.Log.Warn("cannot check that the bucket belongs to this catalog, so deletes wait", "cause", err)
			})
		}
		_ = deadline.Sleep(ctx, Period)
	}
}

// Finish draws a token for the changes that have none yet, so that every backup from before the stop is found out.
// Run must have returned.
func (g *Guard) Finish(ctx context.Context) error {
	if g.Catalog.Changes() <= g.covered {
		return nil
	}
	for {
		o, err := g.check(ctx)
		if err != nil || !o.confirmed() {
			return err
		}
		if err := g.drawToken(ctx, o); !errors.Is(err, catalog.ErrOwnershipChanged) {
			return err
		}
	}
}

// AwaitConfirmed returns once the catalog is known to be the owner. It waits while a challenge is open.
func (g *Guard) AwaitConfirmed(ctx context.Context) error {
	_, err := g.awaitConfirmed(ctx)
	return err
}

// MayDelete is AwaitConfirmed for a caller that is about to delete objects.
func (g *Guard) MayDelete(ctx context.Context) error {
	o, err := g.awaitConfirmed(ctx)
	if err != nil || o.AdoptedUpTo == catalog.Settled {
		return err
	}
	return g.settleAdoption(ctx, o.AdoptedUpTo)
}

func (g *Guard) awaitConfirmed(ctx context.Context) (observation, error) {
	for {
		o, err := g.check(ctx)
		if err != nil || o.confirmed() {
			return o, err
		}
		if err := deadline.Sleep(ctx, Period/2); err != nil {
			return o, err
		}
	}
}

func (g *Guard) round(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	began := time.Now()
	changes := g.Catalog.Changes()
	o, err := g.check(ctx)
	if err != nil {
		return err
	}

	// A token that another broker has drawn since the last round covers the changes that this one had made by then.
	// This one then leaves its turn out, which keeps a cluster of any size to about one token a Period.
	drawnByAnother := o.Token.Number > g.lastNumber
	if drawnByAnother {
		g.covered = max(g.covered, g.lastChanges)
	}
	g.lastNumber, g.lastChanges = o.Token.Number, changes

	challenged := len(o.notes.of(o.Incarnation, challengeNote)) > 0
	changed := changes > g.covered && !drawnByAnother
	switch {
	case !o.confirmed():
		err = g.seekConfirmation(ctx, o, began)
	case challenged, changed, o.Token.Number == 0:
		err = g.drawToken(ctx, o)
	default:
		err = g.publishToken(ctx, o)
	}
	if errors.Is(err, catalog.ErrOwnershipChanged) {
		return nil
	}
	return err
}

// seekConfirmation leaves a challenge, and confirms the catalog once a check that began a Silence later has passed.
func (g *Guard) seekConfirmation(ctx context.Context, o observation, began time.Time) error {
	if g.challenge.server != o.Actual.Server {
		if err := g.Bucket.putNote(ctx, newNote(o.Incarnation, challengeNote)); err != nil {
			return err
		}
		g.challenge = challenge{server: o.Actual.Server, left: time.Now()}
		g.Log.Info("the catalog has been restarted, moved or upgraded, so deletes wait to see that no other copy of it is running", "for", Silence)
		return nil
	}
	if began.Sub(g.challenge.left) < Silence {
		return nil
	}
	if err := g.drawToken(ctx, o); err != nil {
		return err
	}
	g.Log.Info("no other copy of the catalog is running, so this one owns the bucket")
	return nil
}

// drawToken draws a token after all that o saw, which answers its challenges.
func (g *Guard) drawToken(ctx context.Context, o observation) error {
	if err := g.publishToken(ctx, o); err != nil {
		return err
	}
	changes := g.Catalog.Changes()
	token, err := g.Catalog.DrawToken(ctx, o.Ownership)
	if err != nil {
		return err
	}
	g.covered, g.lastNumber = changes, token.Number
	if err := g.Bucket.putNote(ctx, note{o.Incarnation, tokenNote, token}); err != nil {
		return err
	}
	g.deleteOutdatedNotes(ctx, o)
	return nil
}

// publishToken writes the catalog's token to the bucket, if whoever drew it has not got that far.
func (g *Guard) publishToken(ctx context.Context, o observation) error {
	current := note{o.Incarnation, tokenNote, o.Token}
	if o.Token.Number == 0 || slices.Contains(o.notes, current) {
		return nil
	}
	if err := g.Catalog.RewriteToken(ctx, o.Ownership); err != nil {
		return err
	}
	return g.Bucket.putNote(ctx, current)
}

// deleteOutdatedNotes keeps the token before the new one, so that a listing that is under way cannot miss both.
// Notes that are left behind do no harm, so a store that is slow to delete does not hold up the next round.
func (g *Guard) deleteOutdatedNotes(ctx context.Context, o observation) {
	ctx, cancel := context.WithTimeout(ctx, Period)
	defer cancel()
	for _, n := range o.notes {
		if n == (note{o.Incarnation, tokenNote, o.Token}) {
			continue
		}
		if err := g.Bucket.deleteNote(ctx, n); err != nil {
			g.Log.Debug("cannot delete an outdated note yet", "key", n.key(), "cause", err)
			return
		}
	}
}
