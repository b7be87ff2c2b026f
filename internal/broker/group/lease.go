package group

// A group's lease
//
// Options.Coordinates says which broker should coordinate a group. While brokers come and go, two of
// them may both believe that it is they. That is safe, because the catalog lets only one change the group.
//
// Each time that a broker loads a group, it draws a random number as its lease. The catalog records that number
// at once if the group has members, and otherwise with the first change. Saving a generation, committing offsets,
// expiring them and deleting the group all carry the lease, and take no effect once another has been recorded
// (catalog/groups.go). When a save or a commit is refused for that, the broker unloads the group and answers
// NOT_COORDINATOR, on which the members find their coordinator again. A lease has no expiry, so no clock is involved.
//
// A generation is saved before any member is told of it, and so is its assignment. So after a crash or a move,
// the next coordinator resumes a stable group with no rebalance, and starts one that was under way again
// (saved.go). If a save fails, it may still have taken effect, so the group is unloaded and read anew.

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// load takes the group from the catalog, unless that has been done.
func (g *group) load(ctx context.Context) error {
	if g.loaded {
		return nil
	}
	stored, err := g.Catalog.TakeGroup(ctx, g.ID, &g.lease)
	switch {
	case errors.Is(err, kerr.GroupIDNotFound):
		// The group is new.
	case err != nil:
		return err
	case stored.Type.HasMemberRows() && stored.Members != nil:
		g.setStored(stored)
		if err := g.restoreConsumers(stored); err != nil {
			return err
		}
	default:
		g.setStored(stored)
		g.restoreMembers(stored.Members)
	}
	g.loaded = true
	return nil
}

// setStored keeps what the catalog now has of the group, except the encoded members.
func (g *group) setStored(stored catalog.Group) {
	stored.Members = nil
	stored.MemberRows = nil
	g.Group = stored
	g.inCatalog = true
}

// save records next with the present members. If it fails, the group has been unloaded,
// and every request that was waiting has been answered.
func (g *group) save(next catalog.Group, stable bool) (err error) {
	next.Type = catalog.ClassicGroup
	next.Members, err = g.encodeMembers(stable)
	return g.store(next, err)
}

// store is the end of a save, whose encoding has failed with err unless that is nil.
func (g *group) store(next catalog.Group, err error) error {
	if err == nil {
		err = g.Catalog.SaveGroup(g.ctx, next, g.lease)
	}
	if err != nil {
		if !errors.Is(err, kerr.NotCoordinator) {
			g.Log.Error("cannot save a group, and its members are told to retry", "group", g.ID, "cause", err)
		}
		g.unload()
		return kerr.NotCoordinator
	}
	g.setStored(next)
	return nil
}

// unload forgets the members, and leaves the catalog as it is. runLocked then drops the group, since it is empty.
func (g *group) unload() {
	for _, m := range g.members {
		m.failWaiting(kerr.NotCoordinator)
		stopTimer(&m.sessionTimer)
	}
	for _, timer := range g.pendingMembers {
		timer.Stop()
	}
	stopTimer(&g.rebalanceTimer)

	clear(g.members)
	clear(g.pendingMembers)
	clear(g.staticMembers)
	g.consumers = nil
	g.memberBytes = 0
	g.state = Empty
}

// isStillCoordinated reports whether the group has been this broker's ever since it was loaded.
// It is given the group's id, because g.ID may be read only under the group's lock.
func (g *group) isStillCoordinated(id string) bool {
	held, term := g.Coordinates(id)
	return held && term == g.term
}

// UnloadForeignGroups gives up the groups that are no longer this broker's, so that their waiting members are told at once.
func (c *Coordinator) UnloadForeignGroups() {
	for id, g := range c.loadedGroups() {
		if !g.isStillCoordinated(id) {
			// runLocked unloads such a group, instead of running the function.
			_, _ = g.runLocked(func() error { return nil })
		}
	}
}
