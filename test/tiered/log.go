// Package tiered imitates the leaders of a Kafka partition, to fill a bucket with segments faster than real brokers could.
package tiered

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/test/workload"
)

// None is the producer of a record outside any transaction.
const None = -1

// An Entry is what is at one offset: a record, or if its Value is empty, the end of a transaction.
type Entry struct {
	Value    string
	Producer int64
	Commit   bool
}

func (e Entry) endsTransaction() bool { return e.Value == "" }

// batch returns the entry as a batch of its own.
func (e Entry) batch(offset int64) batch.Batch {
	b := batch.ControlBatch(e.Producer, 0, e.Commit, Epoch+offset)
	if !e.endsTransaction() {
		b = workload.Batch{
			Values:        [][]byte{[]byte(e.Value)},
			Producer:      e.Producer,
			Transactional: e.Producer != None,
			Timestamp:     Epoch + offset,
		}.Bytes()
	}
	b.SetBaseOffset(offset)
	return b
}

// A Log is a partition as its present leader has it. The record at offset n has the timestamp Epoch+n.
type Log struct {
	Topic, TopicID string
	Partition      int32
	Entries        []Entry
	History        batch.EpochHistory
}

// Epoch is the timestamp of offset 0.
const Epoch = 1_700_000_000_000

// NewID returns a Kafka UUID.
func NewID() string {
	var id topic.ID
	rand.Read(id[:])
	return id.String()
}

// NewLog returns an empty partition of a new topic.
func NewLog(name string) *Log {
	return &Log{Topic: name, TopicID: NewID(), History: batch.EpochHistory{{}}}
}

// End returns the next offset.
func (l *Log) End() int64 { return int64(len(l.Entries)) }

// Append adds a record, whose value names its offset and its leader.
func (l *Log) Append(producer int64) {
	l.Entries = append(l.Entries, Entry{Value: fmt.Sprint(l.End(), " of ", l.History.Current()), Producer: producer})
}

// Elect gives the log to a leader that has only the offsets before end.
func (l *Log) Elect(end int64) {
	next := batch.Epoch{Number: l.History.Current() + 1, Start: end}
	l.Entries = l.Entries[:end]
	l.History = slices.DeleteFunc(l.History, func(e batch.Epoch) bool { return e.Start >= end })
	l.History = append(l.History, next)
}

// Transactions returns those that were aborted before an offset, and those that are open there.
func (l *Log) Transactions(end int64) (aborted, open []batch.AbortedTransaction) {
	byProducer := map[int64]batch.AbortedTransaction{}
	for offset, e := range l.Entries[:end] {
		transaction, isOpen := byProducer[e.Producer]
		switch {
		case e.endsTransaction():
			if isOpen && !e.Commit {
				transaction.Last = int64(offset)
				aborted = append(aborted, transaction)
			}
			delete(byProducer, e.Producer)
		case !isOpen && e.Producer != None:
			byProducer[e.Producer] = batch.AbortedTransaction{Producer: e.Producer, First: int64(offset)}
		}
	}
	return aborted, slices.Collect(maps.Values(byProducer))
}

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// Tier writes the offsets from from up to, but not including, to as a segment.
func (l *Log) Tier(ctx context.Context, w *segment.Writer, prefix string, from, to int64) (segment.Meta, error) {
	meta := segment.Meta{
		Topic:            l.Topic,
		TopicID:          l.TopicID,
		Partition:        l.Partition,
		ID:               NewID(),
		StartOffset:      from,
		EndOffset:        to - 1,
		MaxTimestampMs:   Epoch + to - 1,
		EventTimestampMs: Epoch + to,
		LeaderEpochs:     map[int32]int64{},
	}

	var log []byte
	indexer := batch.NewIndexer(from)
	for offset := from; offset < to; offset++ {
		b := l.Entries[offset].batch(offset)
		indexer.Add(b)
		log = append(log, b...)
		if offset == from || l.History.At(offset) != l.History.At(offset-1) {
			meta.LeaderEpochs[l.History.At(offset)] = offset
		}
	}

	offsets, times := indexer.Finish()
	aborted, open := l.Transactions(to)
	aborted = slices.DeleteFunc(aborted, func(a batch.AbortedTransaction) bool { return a.Last < from })
	_, err := w.Write(ctx, slog.New(slog.DiscardHandler), segment.Input{
		Name: meta.Name(prefix),
		Meta: meta,
		Log:  section(log),
		Indexes: [...]*io.SectionReader{
			section(offsets),
			section(times),
			section(batch.ProducerSnapshot(open)),
			section(l.epochCheckpoint(to)),
			section(batch.TransactionIndex(aborted)),
		},
	})
	return meta, err
}

// epochCheckpoint returns Kafka's leader-epoch-checkpoint file for the offsets before end.
func (l *Log) epochCheckpoint(end int64) []byte {
	epochs := slices.DeleteFunc(slices.Clone(l.History), func(e batch.Epoch) bool { return e.Start >= end })
	file := fmt.Appendf(nil, "0\n%d\n", len(epochs))
	for _, e := range epochs {
		file = fmt.Appendf(file, "%d %d\n", e.Number, e.Start)
	}
	return file
}
