package migrate

import (
	"fmt"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/repack"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A draft gathers a partition's next import. From the batches alone it works out what a follower in Kafka would:
// which transactions are open, which were aborted, where each leader epoch begins, and each producer's last batches.
type draft struct {
	id             topic.Partition
	topic          *topic.Topic
	logStartOffset int64
	// position is that after the last batch that has been added.
	position catalog.ImportPosition
	// next is nil until a batch is added, and again once it has been taken.
	next *repack.Imported
}

// A divergence says that the source's log is no longer one that the copy is a prefix of, or cannot be copied. It stops the topic.
type divergence struct{ error }

func divergedf(format string, args ...any) error { return divergence{fmt.Errorf(format, args...)} }

// add takes the source's next batch. It changes nothing if it fails.
func (d *draft) add(b batch.Batch) error {
	if err := d.check(b); err != nil {
		return err
	}
	aborts := false
	if b.Control() {
		var err error
		if aborts, err = b.Aborts(); err != nil {
			return divergedf("the control batch at offset %d cannot be read: %w", b.BaseOffset(), err)
		}
	}

	d.begin()
	d.next.Batches = append(d.next.Batches, b)
	if b.LeaderEpoch() > d.position.LeaderEpoch {
		d.position.LeaderEpoch = b.LeaderEpoch()
		d.next.Epochs = append(d.next.Epochs, batch.Epoch{Number: b.LeaderEpoch(), Start: b.BaseOffset()})
	}
	d.position.End = b.EndOffset()
	d.position.LastBatch = b
	if b.Producer() >= 0 {
		d.recordProducer(b)
		d.recordTransaction(b, aborts)
	}
	return nil
}

// check fails unless a batch may follow those that the partition has.
func (d *draft) check(b batch.Batch) error {
	// Records can be deleted up to the middle of a batch, so the first one may begin before the log does.
	isFirst := d.position.End == d.logStartOffset
	switch {
	case b.EndOffset() <= max(d.position.End, b.BaseOffset()), b.BaseOffset() < 0, b.BaseOffset() < d.position.End && !isFirst:
		return divergedf("the source has a batch from offset %d to %d, and the copy ends at %d", b.BaseOffset(), b.EndOffset()-1, d.position.End-1)
	case b.LeaderEpoch() >= d.topic.EpochBase:
		return divergedf("the source has reached leader epoch %d, and those from %d on are kept for this cluster", b.LeaderEpoch(), d.topic.EpochBase)
	default:
		return nil
	}
}

func (d *draft) begin() {
	if d.next != nil {
		return
	}
	d.next = &repack.Imported{
		Import:         &catalog.Import{Partition: d.id, From: d.position.End, Producers: map[int64]*sequence.Producer{}},
		Topic:          d.topic,
		LogStartOffset: d.logStartOffset,
		EpochBefore:    d.position.LeaderEpoch,
	}
}

func (d *draft) recordProducer(b batch.Batch) {
	producer := d.next.Producers[b.Producer()]
	if producer == nil {
		producer = &sequence.Producer{}
		d.next.Producers[b.Producer()] = producer
	}
	if b.Control() {
		producer.RaiseEpoch(b.Epoch())
	} else {
		producer.Record(catalog.WriteOf(b), b.BaseOffset(), b.MaxTimestamp())
	}
}

func (d *draft) recordTransaction(b batch.Batch, aborts bool) {
	open, isOpen := d.position.Open[b.Producer()]
	switch {
	case b.Control():
		// Compaction may have removed all of a transaction's records, so there need not be one open.
		delete(d.position.Open, b.Producer())
		if isOpen && aborts {
			d.next.Aborts = append(d.next.Aborts, batch.AbortedTransaction{
				Producer:         b.Producer(),
				First:            open.FirstOffset,
				Last:             b.BaseOffset(),
				LastStableOffset: d.position.LastStableOffset(),
			})
		}
	case b.Transactional() && !isOpen:
		if d.position.Open == nil {
			d.position.Open = map[int64]catalog.SourceTransaction{}
		}
		d.position.Open[b.Producer()] = catalog.SourceTransaction{Epoch: b.Epoch(), FirstOffset: b.BaseOffset()}
	}
}

// skipTo passes over offsets at the end of the source's log whose records compaction has removed.
func (d *draft) skipTo(end int64) error {
	empty := batch.Empty(end-1, end)
	batch.EpochHistory{{Number: d.position.LeaderEpoch}}.Stamp(empty)
	if err := d.add(empty); err != nil {
		return err
	}
	// The source has no such batch to compare it with.
	d.position.LastBatch = nil
	return nil
}

// take returns the import of the batches that have been added since the last call, of which there must be some.
func (d *draft) take() *repack.Imported {
	if len(d.position.LastBatch) > 0 {
		// The copy lets go of the response that the batch came in.
		d.position.LastBatch = slices.Clone(d.position.LastBatch[:batch.HeaderSize])
	}
	taken := d.next
	taken.After = d.position
	taken.After.Open = maps.Clone(d.position.Open)
	d.next = nil
	return taken
}
