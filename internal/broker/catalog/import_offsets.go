package catalog

// Importing groups' offsets
//
// A group's offsets are copied from the source again and again, until the group itself moves here. Nobody announces that
// move, so each copy also goes into migrated_offsets, and the next one compares:
//
//   - An offset that is no longer what was copied has been committed here. It is never replaced.
//   - A group that has committed here, or has had members here, has moved. Its other offsets may rise, and never fall.
//   - An offset that has been deleted here is copied again only while its topic follows the source.

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// copiedOffsetRenewal is the age at which a copy is written again, so that it does not expire while the source keeps it.
const copiedOffsetRenewal = 10 * time.Minute

// An importedGroup is what the catalog has of a group whose offsets are being copied.
type importedGroup struct {
	hasHadMembers bool
	isShareGroup  bool
	// stored has the committed offsets, and copied what was last written there by an import.
	stored, copied map[topic.Partition]Offset
}

// ImportOffsets stores the offsets that groups have in a source, by the rules above. It says for each group whether it has moved.
func (c *Catalog) ImportOffsets(ctx context.Context, offsets map[string][]Offset) (moved map[string]bool, err error) {
	names := slices.Sorted(maps.Keys(offsets))
	var ids []topic.Partition
	for _, some := range offsets {
		for _, offset := range some {
			ids = append(ids, offset.Partition)
		}
	}

	err = c.writeForOffsets(ctx, func(t *tx) error {
		t.idempotent = true
		created := t.createGroupsLater(names)
		t.lockGroupsLater(names)
		groups := t.loadImportedGroupsLater(names)
		following := t.followingLater(ids)
		t.await()

		moved = map[string]bool{}
		written := map[offsetKey]Offset{}
		var copies []any
		for name, g := range groups {
			moved[name] = g.hasMoved(offsets[name])
			for _, offset := range offsets[name] {
				if !g.takes(offset, moved[name], following[offset.Partition.Topic()], t.now) {
					continue
				}
				offset.CommittedAt = t.now
				written[offsetKey{group: name, partition: offset.Partition, producer: noProducer}] = offset
				copies = append(copies, []byte(name), int64(offset.Partition), offset.Next, t.now)
				delete(created, name)
			}
		}

		if len(created) > 0 {
			isUnused, arg := inNames(t, slices.Collect(maps.Keys(created)))
			t.exec("DELETE FROM consumer_groups WHERE id"+isUnused, arg)
		}
		t.unchanged = len(written) == 0
		t.upsertOffsets(written)
		t.insert("migrated_offsets", 4, copies, onConflictUpdate("group_id, partition_id", "next_offset", "committed_at"))
		return nil
	})
	return moved, err
}

// loadImportedGroupsLater returns those of the groups that exist. They are there after await.
func (t *tx) loadImportedGroupsLater(names []string) map[string]*importedGroup {
	isWanted, arg := inNames(t, names)
	groups := map[string]*importedGroup{}
	var row Group
	t.scanLater(selectGroups+"WHERE id"+isWanted, []any{arg}, row.fields(), func() {
		groups[row.ID] = &importedGroup{
			hasHadMembers: row.Generation > 0 || row.EmptySince == 0,
			isShareGroup:  row.Type == ShareGroup,
			stored:        map[topic.Partition]Offset{},
			copied:        map[topic.Partition]Offset{},
		}
	})

	var name string
	var o Offset
	dest := []any{&name, (*int64)(&o.Partition), &o.Next, &o.CommittedAt}
	const columns = "SELECT group_id, partition_id, next_offset, committed_at FROM "
	t.scanLater(columns+"offsets WHERE producer = -1 AND group_id"+isWanted, []any{arg}, dest, func() {
		if g := groups[name]; g != nil {
			g.stored[o.Partition] = o
		}
	})
	t.scanLater(columns+"migrated_offsets WHERE group_id"+isWanted, []any{arg}, dest, func() {
		if g := groups[name]; g != nil {
			g.copied[o.Partition] = o
		}
	})
	return groups
}

func (g *importedGroup) hasCommittedHere(id topic.Partition) bool {
	stored, isStored := g.stored[id]
	return isStored && stored != g.copied[id]
}

func (g *importedGroup) hasMoved(offsets []Offset) bool {
	return g.hasHadMembers || slices.ContainsFunc(offsets, func(o Offset) bool { return g.hasCommittedHere(o.Partition) })
}

// takes decides whether one of the source's offsets is to be stored.
func (g *importedGroup) takes(offset Offset, hasMoved, isFollowing bool, now int64) bool {
	stored, isStored := g.stored[offset.Partition]
	_, wasCopied := g.copied[offset.Partition]
	switch {
	case g.isShareGroup, g.hasCommittedHere(offset.Partition):
		return false
	case !isStored:
		return isFollowing || !wasCopied
	case hasMoved:
		return offset.Next > stored.Next
	default:
		return offset.Next != stored.Next || now-stored.CommittedAt > copiedOffsetRenewal.Milliseconds()
	}
}
