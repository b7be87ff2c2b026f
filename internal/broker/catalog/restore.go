package catalog

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/sequence"
)

// These are how far the counters skip for each restore, past any value that a lost catalog may have reached.
const (
	idGap    = 1 << 32
	topicGap = 1 << 20
	// schemaGap is ten times what the registry holds, and leaves room in 31 bits for a thousand restores.
	schemaGap = 1 << 20
	// journalGap is past the files that may still be on their way into a bucket that replication fills.
	journalGap = 1 << 20
)

// A Restoration says what a restore found in the bucket.
type Restoration struct {
	// Identity is what the bucket's cluster file now holds.
	Identity Identity
	// LeaderEpoch is above any that the cluster has had.
	LeaderEpoch int32
	// LastJournalNumber is the highest of any file or snapshot in the bucket.
	LastJournalNumber int64
	// Uploaded are WAL files that this catalog holds itself, and that the bucket has by now.
	Uploaded []Object
	// Repairs take the place of objects that have been deleted.
	Repairs []Repair
	// Recommit is the batches that were written to the bucket after this catalog's time.
	Recommit Recommit
	// Strays are objects that this catalog does not know. They are deleted after Keep.
	Strays []Object
	Keep   time.Duration
}

// Restore makes a snapshot or a backup the owner of its bucket, and fit to be served. Commits may have been lost,
// so it also makes sure that clients find out:
//
//   - A new leader epoch begins at each partition's high watermark, so a consumer that is past it sees the truncation (KIP-320).
//   - Open transactions are aborted, and every transactional producer is fenced, since any may have lost part of one.
//   - Every counter skips ahead, so no id is given out twice.
func (c *Catalog) Restore(ctx context.Context, r Restoration) error {
	return c.write(ctx, func(t *tx) error {
		// The same backup may be restored twice, so the counters skip once for each restore since it was taken.
		endedEpoch := t.beginLeaderEpoch(r.LeaderEpoch)
		restores := int64(r.LeaderEpoch - endedEpoch)
		t.addToCounter("topic", restores*topicGap)
		t.addToCounter("object", restores*idGap)
		t.addToCounter("schema", restores*schemaGap)
		lastProducer := t.addToCounter("producer", restores*idGap)
		t.markProducersForgotten(lastProducer)

		t.reconcileObjects(r)
		for _, repair := range r.Repairs {
			// The new epoch begins after the records that a repair has added.
			t.exec("UPDATE leader_epochs SET start_offset = ? WHERE partition_id = ? AND epoch = ? AND start_offset < ?",
				repair.End(), int64(repair.Partition), r.LeaderEpoch, repair.End())
		}
		if err := t.recommit(r.Recommit); err != nil {
			return err
		}
		t.fenceTransactions()
		// The members may have reached generations that the catalog has lost, so they must join again.
		t.forgetAllMembers()
		t.takeOwnership(r.Identity)

		// What the bucket has of the old journal is among the strays.
		t.restartJournal(r.LastJournalNumber + journalGap)
		t.exec("DELETE FROM journal_objects")
		t.exec("DELETE FROM outbox")
		return nil
	})
}

// Relocate makes a catalog that has lost nothing the owner of its bucket, in the database where it now is. Clients notice nothing.
func (c *Catalog) Relocate(ctx context.Context, id Identity, lastJournalNumber int64) error {
	return c.write(ctx, func(t *tx) error {
		t.restartJournal(lastJournalNumber)
		t.takeOwnership(id)
		return nil
	})
}

func (t *tx) takeOwnership(id Identity) {
	t.saveClaimedIdentity(id)
	t.resetOwnership(t.placement(), Settled)
}

// reconcileObjects makes the table objects agree with what the restore found in the bucket.
func (t *tx) reconcileObjects(r Restoration) {
	keepUntil := t.now + r.Keep.Milliseconds()

	isUploaded, uploaded := inList(t, objectIDs(r.Uploaded))
	t.exec("UPDATE objects SET state = 'stored' WHERE id"+isUploaded, uploaded)
	t.exec("DELETE FROM wal_frames WHERE object"+isUploaded, uploaded)
	// The frames that such a file still lacks are lost with their writer.
	t.exec("UPDATE objects SET state = 'sealed' WHERE state = 'inline'")

	// What was written after the backup may be all that is left of some records.
	t.exec("UPDATE objects SET state = 'garbage', since = ? WHERE state = 'reserved' OR kind = 'wal' AND size = 0", keepUntil)

	lastID := t.lockCounter("object")
	nextID := t.applyRepairs(r.Repairs, lastID+1)

	var strays []Object
	for _, o := range r.Strays {
		strays = append(strays, Object{ID: nextID, Kind: o.Kind, State: Garbage, Key: o.Key, Since: keepUntil})
		nextID++
	}
	t.insertObjects(strays...)
	t.addToCounter("object", nextID-lastID)
}

// fenceTransactions gives each transactional id a new producer id. A higher epoch would not do,
// since its holder may have reached that epoch in the commits that were lost.
func (t *tx) fenceTransactions() {
	transactions := queryAll(t, (*Transaction).fields, selectTransactions+"ORDER BY id")
	count := int64(len(transactions))
	producer := t.addToCounter("producer", count) - count
	for _, txn := range transactions {
		var ending *sequence.Ending
		if txn.State == sequence.Ongoing {
			ending = txn.AbortAndFence(t.newProducerID)
		}
		producer++
		txn.Identity = sequence.Identity{Producer: producer}
		txn.Previous = sequence.Nobody
		t.saveTransaction(&txn)
		if ending != nil {
			t.applyEnding(ending)
		}
	}
}
