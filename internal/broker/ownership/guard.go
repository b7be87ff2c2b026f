package ownership

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
)

// roundTimeout ends a round, or one try at the start, in which the store or the catalog does not answer.
const roundTimeout = time.Minute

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

	mu      sync.Mutex // guards started, and changes of the catalog's suspension
	started bool
	// confirmedAt is when the last check began, if that one found the catalog confirmed.
	confirmedAt atomic.Pointer[time.Time]

	// The rest is used only by Run, and by Finish once Run has returned.
	challenge challenge
	// changesCovered is how many of this broker's changes to the catalog came before the last token.
	changesCovered int64
	// These are the token's number and the count of changes as the last round saw them.
	lastTokenNumber int64
	lastChanges     int64
}

// A challenge is one that this broker has left in the bucket.
type challenge struct {
	// server is where the catalog was then. If it moves once more, it needs a new challenge.
	server  string
	written time.Time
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
	seen, err := g.check(ctx)
	if err != nil {
		return err
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	g.started = true
	g.Identity.Claimed = true
	g.lastTokenNumber = seen.Token.Number
	return nil
}

// Run makes a round once a Period, until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	sparingly := rate.Sometimes{Interval: time.Minute}
	for ctx.Err() == nil {
		err := panics.Catch(func() error { return g.round(ctx) })
		if err != nil && ctx.Err() == nil && !isReportedElsewhere(err) {
			sparingly.Do(func() {
				g.Log.Warn("cannot check that the bucket belongs to this catalog, so deletes wait", "cause", err)
			})
		}
		_ = deadline.Sleep(ctx, Period)
	}
}

// isReportedElsewhere is true of a refusal, which applyResult logs, and of a catalog that does not answer,
// which the heartbeat reports.
func isReportedElsewhere(err error) bool {
	return IsRefusal(err) || errors.Is(err, catalog.ErrUnreachable)
}

// Finish draws a token for the changes that have none yet, so that every backup from before the stop is found out.
// Run must have returned.
func (g *Guard) Finish(ctx context.Context) error {
	if g.Catalog.Changes() <= g.changesCovered {
		return nil
	}
	for {
		seen, err := g.check(ctx)
		if err != nil || !seen.confirmed() {
			return err
		}
		if err := g.drawToken(ctx, seen); !errors.Is(err, catalog.ErrOwnershipChanged) {
			return err
		}
	}
}

// AwaitConfirmed returns once the catalog is known to be the owner. It waits while a challenge is open.
func (g *Guard) AwaitConfirmed(ctx context.Context) error {
	_, err := g.awaitConfirmed(ctx)
	return err
}

// AwaitRecentlyConfirmed is AwaitConfirmed for a caller that asks every second. The periodic check will do for it, which costs no request.
func (g *Guard) AwaitRecentlyConfirmed(ctx context.Context) error {
	at := g.confirmedAt.Load()
	if at != nil && time.Since(*at) < 2*Period {
		return nil
	}
	return g.AwaitConfirmed(ctx)
}

// MayDelete is AwaitConfirmed for a caller that is about to delete objects.
func (g *Guard) MayDelete(ctx context.Context) error {
	seen, err := g.awaitConfirmed(ctx)
	if err != nil || seen.AdoptedUpTo == catalog.Settled {
		return err
	}
	return g.settleAdoption(ctx, seen.AdoptedUpTo)
}

func (g *Guard) awaitConfirmed(ctx context.Context) (observation, error) {
	for {
		seen, err := g.check(ctx)
		if err != nil || seen.confirmed() {
			return seen, err
		}
		if err := deadline.Sleep(ctx, Period/2); err != nil {
			return seen, err
		}
	}
}

// round checks the catalog, and then does what is due: it seeks confirmation, or draws a token, or finishes writing one.
func (g *Guard) round(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	began := time.Now()
	changes := g.Catalog.Changes()
	seen, err := g.check(ctx)
	if err != nil {
		return err
	}

	// A token that another broker has drawn since the last round covers the changes that this one had made by then.
	// This one then leaves its turn out, which keeps a cluster of any size to about one token a Period.
	drawnByAnother := seen.Token.Number > g.lastTokenNumber
	if drawnByAnother {
		g.changesCovered = max(g.changesCovered, g.lastChanges)
	}
	g.lastTokenNumber = seen.Token.Number
	g.lastChanges = changes

	challenged := len(seen.notes.of(seen.Incarnation, challengeNote)) > 0
	changed := changes > g.changesCovered && !drawnByAnother
	switch {
	case !seen.confirmed():
		err = g.seekConfirmation(ctx, seen, began)
	case challenged, changed, seen.Token.Number == 0:
		err = g.drawToken(ctx, seen)
	default:
		err = g.publishToken(ctx, seen)
	}
	if errors.Is(err, catalog.ErrOwnershipChanged) {
		// The catalog's record has changed since the check, as when another broker drew first. The next round looks again.
		return nil
	}
	return err
}

// seekConfirmation leaves a challenge, and confirms the catalog once a check that began a Silence later has passed.
func (g *Guard) seekConfirmation(ctx context.Context, seen observation, began time.Time) error {
	if g.challenge.server != seen.Actual.Server {
		if err := g.Bucket.putNote(ctx, newNote(seen.Incarnation, challengeNote)); err != nil {
			return err
		}
		g.challenge = challenge{server: seen.Actual.Server, written: time.Now()}
		g.Log.Info("the catalog has been restarted, moved or upgraded, so deletes wait to see that no other copy of it is running",
			"for", Silence)
		return nil
	}

	if began.Sub(g.challenge.written) < Silence {
		return nil
	}
	if err := g.drawToken(ctx, seen); err != nil {
		return err
	}
	g.Log.Info("no other copy of the catalog is running, so this one owns the bucket")
	return nil
}

// drawToken stores a new token in the catalog and then writes it to the bucket, which answers the challenges in seen.
// After a crash between the two steps, the next round's publishToken makes the second.
func (g *Guard) drawToken(ctx context.Context, seen observation) error {
	if err := g.publishToken(ctx, seen); err != nil {
		return err
	}

	changes := g.Catalog.Changes()
	token, err := g.Catalog.DrawToken(ctx, seen.Ownership)
	if err != nil {
		return err
	}
	g.changesCovered = changes
	g.lastTokenNumber = token.Number

	if err := g.Bucket.putNote(ctx, newTokenNote(seen.Incarnation, token)); err != nil {
		return err
	}
	g.deleteOutdatedNotes(ctx, seen)
	return nil
}

// publishToken writes the catalog's token to the bucket, if whoever drew it has not got that far.
func (g *Guard) publishToken(ctx context.Context, seen observation) error {
	current := newTokenNote(seen.Incarnation, seen.Token)
	if seen.Token.Number == 0 || slices.Contains(seen.notes, current) {
		return nil
	}
	if err := g.Catalog.RewriteToken(ctx, seen.Ownership); err != nil {
		return err
	}
	return g.Bucket.putNote(ctx, current)
}

// deleteOutdatedNotes keeps the token before the new one, so that a listing that is under way cannot miss both.
// Notes that are left behind do no harm, so a store that is slow to delete does not hold up the next round.
func (g *Guard) deleteOutdatedNotes(ctx context.Context, seen observation) {
	ctx, cancel := context.WithTimeout(ctx, Period)
	defer cancel()
	previous := newTokenNote(seen.Incarnation, seen.Token)
	for _, n := range seen.notes {
		if n == previous {
			continue
		}
		if err := g.Bucket.deleteNote(ctx, n); err != nil {
			g.Log.Debug("cannot delete an outdated note yet", "key", n.key(), "cause", err)
			return
		}
	}
}
