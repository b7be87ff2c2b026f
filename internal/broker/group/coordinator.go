// Package group is the coordinator of Kafka's consumer groups: their members, rebalances and offsets.
// Most files are about the classic protocol. consumers.go runs the groups of KIP-848, and convert.go changes one into the other.
// shares.go runs the membership of share groups.
//
// Each generation and its assignment is in the catalog before any member is told of it. So the catalog
// can refuse the offsets of an earlier generation, and another broker can take a group over with no
// rebalance. rebalance.go describes a group's states, and lease.go how a group moves between brokers.
package group

import (
	"context"
	"log/slog"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// These are the defaults of Kafka's group.min.session.timeout.ms and group.max.session.timeout.ms.
const (
	minSessionTimeout = 6 * time.Second
	maxSessionTimeout = 30 * time.Minute
)

// MaxMembers is the most that one group may have.
const MaxMembers = 10_000

// Options configure a Coordinator.
type Options struct {
	Catalog Catalog
	// InitialDelay is how long the first rebalance of an empty group waits for one more member.
	// Kafka calls it group.initial.rebalance.delay.ms.
	InitialDelay time.Duration
	// Coordinates says whether a group is this broker's, as cluster.Member's does.
	// The term changes whenever the group may have been another broker's in between.
	Coordinates func(id string) (held bool, term int64)
	Log         *slog.Logger
}

// A Coordinator keeps the groups that have members in memory. It is safe for concurrent use.
// Its errors are *kerr.Error, or the catalog's.
type Coordinator struct {
	Options
	ctx        context.Context // for the work that belongs to no single request
	cluster    Cluster
	usage      usage
	refusalLog *rate.Limiter

	mu     sync.Mutex // may be taken while a group's lock is held, but not the other way round
	groups map[string]*group
}

// New returns a Coordinator, whose timers stop once ctx has ended.
func New(ctx context.Context, opts Options) *Coordinator {
	return &Coordinator{
		Options:    opts,
		ctx:        ctx,
		groups:     map[string]*group{},
		refusalLog: rate.NewLimiter(rate.Every(refusalLogInterval), refusalLogBurst),
	}
}

// withGroup is withAnyGroup for the requests that a share group does not take.
func (c *Coordinator) withGroup(ctx context.Context, id string, work func(*group) error) error {
	return c.withAnyGroup(ctx, id, func(g *group) error {
		if g.isShare() {
			return errIsShareGroup
		}
		return work(g)
	})
}

// withAnyGroup runs work on a group, under its lock. A group that is not in memory is loaded first.
func (c *Coordinator) withAnyGroup(ctx context.Context, id string, work func(*group) error) error {
	for {
		held, term := c.Coordinates(id)
		if !held {
			return kerr.NotCoordinator
		}
		g := c.findOrAddGroup(id, term)
		ran, err := g.runLocked(func() error {
			if err := g.load(ctx); err != nil {
				return err
			}
			return work(g)
		})
		if ran {
			return err
		}
		// The group has been dropped from memory, so try again with a new one.
	}
}

// withValidGroup is withGroup for the requests in which Kafka refuses an empty group id.
func (c *Coordinator) withValidGroup(ctx context.Context, id string, work func(*group) error) error {
	if id == "" {
		return kerr.InvalidGroupID
	}
	return c.withGroup(ctx, id, work)
}

func (c *Coordinator) findOrAddGroup(id string, term int64) *group {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groups[id]
	if g == nil {
		g = &group{
			Coordinator:    c,
			Group:          catalog.Group{ID: id},
			term:           term,
			lease:          catalog.Lease{Own: rand.Int64()},
			state:          Empty,
			members:        map[string]*member{},
			staticMembers:  map[string]*member{},
			pendingMembers: map[string]*time.Timer{},
		}
		c.groups[id] = g
	}
	return g
}

func (c *Coordinator) loadedGroups() map[string]*group {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.groups)
}

// runLocked runs work under the group's lock, unless the group has been dropped from memory.
// If the group is no longer this broker's, it unloads it instead.
func (g *group) runLocked(work func() error) (ran bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.dropped {
		return false, nil
	}
	defer g.updateUsage()
	defer g.dropIfEmpty()

	if !g.isStillCoordinated(g.ID) {
		g.unload()
		return false, nil
	}
	return true, work()
}

// dropIfEmpty drops a group with no members from memory. Its offsets stay in the catalog.
func (g *group) dropIfEmpty() {
	if g.state != Empty || len(g.pendingMembers) > 0 {
		return
	}
	g.dropped = true
	g.Coordinator.mu.Lock()
	defer g.Coordinator.mu.Unlock()
	delete(g.groups, g.ID)
}
