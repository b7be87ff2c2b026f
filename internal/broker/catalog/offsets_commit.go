package catalog

// Storing offsets. A group's rows in offsets are guarded by the lock on its row in consumer_groups.
// Any number of commits take two round trips: one locks and loads, and the other writes. See gather.go.

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// An offsetKey is the primary key of a row in offsets.
type offsetKey struct {
	group     string
	partition topic.Partition
	producer  int64
}

// An openGroup is a row of open_groups.
type openGroup struct {
	producer int64
	group    string
}

// An offsetWriter applies offset commits in memory, and saves them in bulk.
type offsetWriter struct {
	*sequencer
	groups map[string]*lockedGroup
	// unusedGroups were created only to be locked, and have had no commit accepted.
	unusedGroups map[string]bool
	enlisted     map[openGroup]bool
	// existing has the partitions that have not been deleted.
	existing map[topic.Partition]bool

	// renewBefore is the time before which a stored offset is written again, even if it is the same.
	renewBefore int64

	// The rest is what saveOffsets has to write.
	offsets       map[offsetKey]Offset
	expiryTimes   map[offsetKey]int64
	openGroupRows []any
}

// CommitOffsets stores offsets, unless the group has moved on to another generation or coordinator.
// Those of partitions that have been deleted are dropped.
func (c *Catalog) CommitOffsets(ctx context.Context, commit OffsetCommit) error {
	if isTooLongToGather(commit.Group) {
		return serveAlone(ctx, commit, c.serveOffsetCommits)
	}
	return c.gathered.offsetCommits.do(ctx, commit, c.serveOffsetCommits)
}

func (c *Catalog) serveOffsetCommits(ctx context.Context, requests []*pending[OffsetCommit]) (served int, err error) {
	requests = thoseThatFit(requests, func(commit OffsetCommit) int { return len(commit.Offsets) })
	return len(requests), c.writeForOffsets(ctx, func(t *tx) error {
		w := loadOffsetWriter(t, requests)
		w.renewBefore = c.renewal.Load().lastDue(t.now)
		t.unchanged = true
		applyEach(requests, w.apply)
		w.saveOffsets()
		return nil
	})
}

// loadOffsetWriter locks and loads all that the commits depend on, in one round trip.
func loadOffsetWriter(t *tx, requests []*pending[OffsetCommit]) *offsetWriter {
	w := &offsetWriter{
		sequencer:   newSequencer(t),
		enlisted:    map[openGroup]bool{},
		existing:    map[topic.Partition]bool{},
		offsets:     map[offsetKey]Offset{},
		expiryTimes: map[offsetKey]int64{},
	}
	var transactionalIDs, groups []string
	var producers, partitions []int64
	for _, p := range requests {
		commit := p.request
		groups = append(groups, commit.Group)
		for _, offset := range commit.Offsets {
			partitions = append(partitions, int64(offset.Partition))
		}
		if commit.Transactional {
			transactionalIDs = append(transactionalIDs, commit.TransactionalID)
			producers = append(producers, commit.Producer.Producer)
		}
	}
	slices.Sort(groups)
	groups = slices.Compact(groups)

	w.lockTransactionsLater(transactionalIDs)
	if len(producers) > 0 {
		isWanted, arg := inList(t, producers)
		var row openGroup
		query := "SELECT producer, group_id FROM open_groups WHERE producer" + isWanted
		t.scanLater(query, []any{arg}, []any{&row.producer, &row.group}, func() { w.enlisted[row] = true })
	}
	w.unusedGroups = t.createGroupsLater(groups)
	w.groups = t.lockGroupsLater(groups)

	isWanted, arg := inList(t, partitions)
	var id int64
	t.scanLater("SELECT id FROM partitions WHERE id"+isWanted, []any{arg}, []any{&id}, func() { w.existing[topic.Partition(id)] = true })
	t.await()
	return w
}

// apply accepts a commit or refuses it. One that is refused changes nothing.
func (w *offsetWriter) apply(commit OffsetCommit) error {
	if err := w.check(commit); err != nil {
		return err
	}
	delete(w.unusedGroups, commit.Group)

	if commit.Transactional || commit.RetentionMillis != nil {
		w.unchanged = false
	}

	key := offsetKey{group: commit.Group, producer: noProducer}
	if commit.Transactional {
		key.producer = commit.Producer.Producer
		w.markOngoing(w.transactions[commit.TransactionalID])
		w.enlisted[openGroup{producer: key.producer, group: commit.Group}] = true
		w.openGroupRows = append(w.openGroupRows, key.producer, []byte(commit.Group))
	}
	// If a partition is named twice, in one commit or in several, its last offset counts.
	for _, offset := range commit.Offsets {
		if !w.existing[offset.Partition] {
			continue
		}
		key.partition = offset.Partition
		offset.CommittedAt = w.now
		w.offsets[key] = offset
		delete(w.expiryTimes, key)
		if commit.RetentionMillis != nil && !commit.Transactional {
			w.expiryTimes[key] = w.expiryTime(*commit.RetentionMillis)
		}
	}
	return nil
}

func (w *offsetWriter) check(commit OffsetCommit) error {
	if commit.Transactional {
		enlisted := commit.Enlists || w.enlisted[openGroup{producer: commit.Producer.Producer, group: commit.Group}]
		if err := w.transactions[commit.TransactionalID].checkWrite(commit.Producer, enlisted); err != nil {
			return err
		}
	}

	group := w.groups[commit.Group]
	if err := group.checkLease(commit.Lease); err != nil {
		return err
	}
	if commit.Generation >= 0 && commit.Generation != group.generation {
		return kafkaerr.New(kerr.IllegalGeneration, "the group is at generation %d, not %d", group.generation, commit.Generation)
	}
	return nil
}

func (w *offsetWriter) saveOffsets() {
	if len(w.unusedGroups) > 0 {
		isUnused, arg := inNames(w.tx, slices.Collect(maps.Keys(w.unusedGroups)))
		w.exec("DELETE FROM consumer_groups WHERE id"+isUnused, arg)
	}
	mustWrite := map[offsetKey]Offset{}
	for key, offset := range w.offsets {
		if _, hasOwnRetention := w.expiryTimes[key]; hasOwnRetention || key.producer != noProducer {
			mustWrite[key] = offset
			delete(w.offsets, key)
		}
	}
	w.upsertOffsets(mustWrite)
	w.upsertOffsetsUnlessRepeated(w.offsets, w.renewBefore)

	var expirationRows []any
	for key, expiresAt := range w.expiryTimes {
		expirationRows = append(expirationRows, []byte(key.group), int64(key.partition), mustWrite[key].Next, w.now, expiresAt)
	}
	w.insert("offset_expirations", 5, expirationRows, upsertExpiration)
	w.insert("open_groups", 2, w.openGroupRows, onConflictDoNothing)
	w.save()
}

var upsertOffset = onConflictUpdate("group_id, partition_id, producer", "next_offset", "leader_epoch", "metadata", "committed_at")

const offsetColumns = 7

func (t *tx) upsertOffsets(offsets map[offsetKey]Offset) {
	t.insert("offsets", offsetColumns, offsetRows(offsets), upsertOffset)
}

func offsetRows(offsets map[offsetKey]Offset) []any {
	rows := make([]any, 0, offsetColumns*len(offsets))
	for key, o := range offsets {
		rows = append(rows, []byte(key.group), int64(key.partition), key.producer, o.Next, o.LeaderEpoch, []byte(o.Metadata), o.CommittedAt)
	}
	return rows
}

// takePendingOffsetsLater locks the groups of transactions that end, and deletes their rows of open_groups and their
// pending offsets. After await, the result has those offsets.
func (t *tx) takePendingOffsetsLater(ends []end) map[openGroup][]Offset {
	var producers []int64
	var groups []string
	for _, e := range ends {
		producers = append(producers, e.Producer)
		groups = append(groups, e.groups...)
	}
	if len(groups) == 0 {
		return nil
	}

	t.lockGroupsLater(groups)
	hasEnded, producersArg := inList(t, producers)
	t.exec("DELETE FROM open_groups WHERE producer"+hasEnded, producersArg)

	// Adding 0 keeps the list of producers out of the search of the index, which would go through a group once for each.
	isEnlisted, groupsArg := inNames(t, groups)
	query := "DELETE FROM offsets WHERE group_id" + isEnlisted + " AND producer >= 0 AND producer + 0" + hasEnded +
		" RETURNING producer, group_id, partition_id, next_offset, leader_epoch, metadata, committed_at"

	taken := map[openGroup][]Offset{}
	var holder openGroup
	var o Offset
	dest := []any{&holder.producer, &holder.group, (*int64)(&o.Partition), &o.Next, &o.LeaderEpoch, &o.Metadata, &o.CommittedAt}
	t.scanLater(query, []any{groupsArg, producersArg}, dest, func() { taken[holder] = append(taken[holder], o) })
	return taken
}

// commitPendingOffsets stores the offsets of those transactions that commit. Of two for one partition, the later end's counts.
func (t *tx) commitPendingOffsets(ends []end, taken map[openGroup][]Offset) {
	committed := map[offsetKey]Offset{}
	for _, e := range ends {
		if !e.Commit {
			continue
		}
		for _, group := range e.groups {
			for _, offset := range taken[openGroup{producer: e.Producer, group: group}] {
				committed[offsetKey{group: group, partition: offset.Partition, producer: noProducer}] = offset
			}
		}
	}
	t.upsertOffsets(committed)
}
