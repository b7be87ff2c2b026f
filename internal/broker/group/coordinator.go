// Package group runs Kafka's classic consumer group protocol.
//
// Each generation and its assignment is in the catalog before any member hears of
// it. So the catalog can refuse the offsets of an earlier one, and another broker
// can take a group over with no rebalance.
package group

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// Kafka's bounds on a session's timeout.
const (
	minSession = 6 * time.Second
	maxSession = 30 * time.Minute
)

// MaxMembers is the most that one group may have.
const MaxMembers = 10_000

// Options configure a Coordinator.
type Options struct {
	Catalog *catalog.Catalog
	// InitialDelay is how long the first rebalance of an empty group waits for one more member.
	InitialDelay time.Duration
	// Coordinates says whether a group is this broker's, as cluster.Member's does.
	Coordinates func(id string) (held bool, term int64)
	Log         *slog.Logger
}

// A Coordinator holds the groups that have members. It is safe for concurrent use.
// Its errors are *kerr.Error, or the catalog's.
type Coordinator struct {
	Options
	ctx      context.Context // of the work that timers do
	usage    usage
	limitLog *rate.Limiter

	mu     sync.Mutex
	groups map[string]*group
}

// New returns a Coordinator, whose timers stop once ctx has ended.
func New(ctx context.Context, opts Options) *Coordinator {
	return &Coordinator{Options: opts, ctx: ctx, groups: map[string]*group{}, limitLog: rate.NewLimiter(rate.Every(10*time.Second), 10)}
}

// with runs work on a group, under its lock. A group with no members is loaded for the occasion.
func (c *Coordinator) with(ctx context.Context, id string, work func(*group) error) error {
	for {
		held, term := c.Coordinates(id)
		if !held {
			return kerr.NotCoordinator
		}
		c.mu.Lock()
		g := c.groups[id]
		if g == nil {
			g = &group{
				Coordinator: c, Group: catalog.Group{ID: id}, term: term, lease: catalog.Lease{Own: rand.Int64()},
				state: Empty, members: map[string]*member{}, static: map[string]*member{}, invited: map[string]*time.Timer{},
			}
			c.groups[id] = g
		}
		c.mu.Unlock()
		if ran, err := g.locked(func() error {
			if err := g.load(ctx); err != nil {
				return err
			}
			return work(g)
		}); ran {
			return err
		}
	}
}

// locked runs work unless g has been dropped or is no longer this broker's, and drops it if that leaves it with nobody.
func (g *group) locked(work func() error) (ran bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.dropped {
		return false, nil
	}
	defer g.settleCharge()
	defer func() {
		if g.state == Empty && len(g.invited) == 0 {
			g.dropped = true
			g.Coordinator.mu.Lock()
			defer g.Coordinator.mu.Unlock()
			delete(g.groups, g.ID)
		}
	}()
	if !g.held(g.ID) {
		g.abandon()
		return false, nil
	}
	return true, work()
}
