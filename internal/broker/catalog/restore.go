package catalog

import (
	"context"
	"fmt"
	"time"

	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// These are how far the counters skip for each restore, past any value that a lost catalog may have reached.
const (
	idGap    = 1 << 32
	topicGap = 1 << 20
)

// A Restoration says what a restore found in the bucket.
type Restoration struct {
	// Identity is what the bucket now bears.
	Identity Identity
	// LeaderEpoch is above any that the cluster has had.
	LeaderEpoch int32
	// From is the snapshot that this catalog is, if it is one.
	From Object
	// Replacements take the place of WAL files that have been deleted.
	Replacements []Replacement
	// Strays are objects that this catalog does not know. They are deleted after Keep.
	Strays []Object
	Keep   time.Duration
}

// A Replacement is a segment that was made after a catalog's backup, and begins with the records of some of its extents.
type Replacement struct {
	Key     string
	Extents []Extent // of one partition, in WAL files or markers
}

// Restore makes a snapshot or a backup the owner of its bucket, and fit to be served. Commits may have been lost,
// so it also makes sure that clients find out:
//
//   - A new leader epoch begins at each partition's end, so a consumer that is past it sees the truncation (KIP-320).
//   - Open transactions are aborted, and every transactional producer is fenced, since any may have lost part of one.
//   - Every counter skips ahead, so no id is given out twice.
func (c *Catalog) Restore(ctx context.Context, r Restoration) error {
	return c.write(ctx, func(t *tx) error {
		if !t.postgres {
			var result string
			t.row("PRAGMA quick_check(1)", nil, &result)
			if result != "ok" {
				return fmt.Errorf("the snapshot is damaged: %s", result)
			}
		}
		// The same backup may be restored twice, so the counters skip once for each restore since it was taken.
		restores := int64(r.LeaderEpoch - t.beginLeaderEpoch(r.LeaderEpoch))
		t.count("topic", restores*topicGap)
		t.count("object", restores*idGap)
		t.forgetProducers(t.count("producer", restores*idGap))

		t.reviveObjects(r)
		t.fenceTransactions()
		t.exec("UPDATE consumer_groups SET members = NULL") // The members are ahead of it, and must join again.
		t.takeOwnership(r.Identity)
		return nil
	})
}

// Relocate makes a catalog that has lost nothing the owner of its bucket, in the database where it now is. Clients notice nothing.
func (c *Catalog) Relocate(ctx context.Context, id Identity) error {
	return c.write(ctx, func(t *tx) error {
		t.takeOwnership(id)
		return nil
	})
}

func (t *tx) takeOwnership(id Identity) {
	t.exec("DELETE FROM identity")
	t.exec("INSERT INTO identity VALUES (?, ?, 1)", id.Cluster, id.Incarnation)
	t.resetOwnership(t.placement(), Settled)
}

func (t *tx) reviveObjects(r Restoration) {
	keepUntil := t.now + r.Keep.Milliseconds()
	t.exec("UPDATE objects SET state = 'stored' WHERE state = 'local' OR id = ?", r.From.ID)
	// What was written after the backup may be all that is left of some records.
	t.exec("UPDATE objects SET state = 'garbage', since = ? WHERE state = 'reserved' OR kind = 'wal' AND size = 0", keepUntil)

	// Snapshots are ordered by id, so the next one must come after those that an earlier release's restore left.
	lastID := t.count("object", 0)
	nextID := lastID + 1
	for _, o := range r.Strays {
		nextID = max(nextID, o.ID+1)
	}
	for _, replacement := range r.Replacements {
		t.replaceExtents(replacement, nextID)
		nextID++
	}
	var values []any
	for _, o := range r.Strays {
		values = append(values, nextID, string(o.Kind), string(Garbage), o.Key, 0, 0, keepUntil, 0)
		nextID++
	}
	t.insert("objects", 8, values, "")
	t.count("object", nextID-lastID)
	// Old snapshots would hold all garbage back for as long as they are kept.
	t.exec("UPDATE objects SET since = 0 WHERE state = 'garbage' AND kind = 'snapshot'")
}

// replaceExtents is like Roll, but the segment may go on past the extents, with records that the restore gives up.
func (t *tx) replaceExtents(r Replacement, id int64) {
	first, last := r.Extents[0], r.Extents[len(r.Extents)-1]
	whole := Extent{Partition: first.Partition, Base: first.Base, End: last.End, Object: id, MaxTimestamp: -1, WrittenAt: last.WrittenAt}
	for _, e := range r.Extents {
		whole.Size += e.Size
		whole.MaxTimestamp = max(whole.MaxTimestamp, e.MaxTimestamp)
	}
	partition := int64(whole.Partition)
	// The backup has a row for a segment that was being written at the time. That row must not have it deleted.
	t.exec("DELETE FROM objects WHERE state = 'garbage' AND kind = 'segment' AND key = ?", r.Key)
	t.insert("objects", 8, []any{id, string(Segment), string(Stored), r.Key, whole.Size, 0, t.now, 0}, "")
	t.exec("DELETE FROM extents WHERE partition_id = ? AND end_offset > ? AND end_offset <= ?", partition, whole.Base, whole.End)
	t.saveExtents(whole)
	t.exec("UPDATE partitions SET rolled_offset = ? WHERE id = ?", whole.End, partition)
}

// fenceTransactions gives each transactional id a new producer id. A higher epoch would not do,
// since its holder may have reached that epoch in the commits that were lost.
func (t *tx) fenceTransactions() {
	transactions := all(t, (*Transaction).fields, selectTransactions+"ORDER BY id")
	count := int64(len(transactions))
	producer := t.count("producer", count) - count
	for _, x := range transactions {
		var ending *sequence.Ending
		if x.State == sequence.Ongoing {
			ending = x.Expire(t.newProducer)
		}
		producer++
		x.Identity = sequence.Identity{Producer: producer}
		x.Previous = sequence.Nobody
		t.end(&x, ending)
	}
}

// ExtentsFrom returns all of a partition's extents from the one that holds offset.
func (c *Catalog) ExtentsFrom(ctx context.Context, id topic.Partition, offset int64) (extents []Extent, err error) {
	err = c.read(ctx, func(t *tx) error {
		extents = nil
		t.walk(id, offset, func(e Extent) bool {
			extents = append(extents, e)
			return true
		})
		return nil
	})
	return extents, err
}

// LastUse is how a cluster's brokers left its catalog.
type LastUse struct {
	// At is the time of the last heartbeat, or zero if no broker has served it.
	At time.Time
	// Stopped says that every broker that was running then has left, as it does at SIGTERM.
	Stopped bool
}

// LastUse returns how the brokers left the catalog. One that had been silent for lapse by then does not count as running.
func (c *Catalog) LastUse(ctx context.Context, lapse time.Duration) (use LastUse, err error) {
	err = c.read(ctx, func(t *tx) error {
		var millis int64
		use = LastUse{}
		if t.row("SELECT seen_at FROM brokers ORDER BY seen_at DESC LIMIT 1", nil, &millis) {
			use.At = time.UnixMilli(millis).UTC()
			use.Stopped = !t.row("SELECT 1 FROM brokers WHERE has_left = 0 AND seen_at > ?", []any{millis - lapse.Milliseconds()}, new(int))
		}
		return nil
	})
	return use, err
}

// HasConnectedBrokers reports whether a broker is connected to the catalog's database.
func (c *Catalog) HasConnectedBrokers(ctx context.Context) (connected bool, err error) {
	err = c.read(ctx, func(t *tx) error {
		connected = t.hasConnectedBrokers()
		return nil
	})
	return connected, err
}

// LastObjectID returns the highest id that an object has been given.
func (c *Catalog) LastObjectID(ctx context.Context) (id int64, err error) {
	err = c.read(ctx, func(t *tx) error {
		t.row("SELECT value FROM counters WHERE name = 'object'", nil, &id)
		return nil
	})
	return id, err
}
