// Package tiered imitates a partition's leaders, to fill buckets with segments that would take real ones too long.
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
	l.Entries, l.History = l.Entries[:end], append(slices.DeleteFunc(l.History, func(e batch.Epoch) bool { return e.Start >= end }), next)
}

// Transactions returns those that were aborted before an offset, and those that are open there.
func (l *Log) Transactions(end int64) (aborted, open []batch.AbortedTransaction) {
	first := map[int64]batch.AbortedTransaction{}
	for offset, e := range l.Entries[:end] {
		begun, ok := first[e.Producer]
		if e.Value == "" && ok && !e.Commit {
			aborted = append(aborted, batch.AbortedTransaction{Producer: e.Producer, First: begun.First, Last: int64(offset)})
		}
		if e.Value == "" {
			delete(first, e.Producer)
		} else if !ok && e.Producer != None {
			first[e.Producer] = batch.AbortedTransaction{Producer: e.Producer, First: int64(offset)}
		}
	}
	return aborted, slices.Collect(maps.Values(first))
}

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// Tier writes the offsets from one up to another as a segment.
func (l *Log) Tier(ctx context.Context, w *segment.Writer, prefix string, from, to int64) (segment.Meta, error) {
	meta := segment.Meta{
		Topic: l.Topic, TopicID: l.TopicID, Partition: l.Partition, ID: NewID(), StartOffset: from, EndOffset: to - 1,
		MaxTimestampMs: Epoch + to - 1, EventTimestampMs: Epoch + to, LeaderEpochs: map[int32]int64{},
	}
	var log, history []byte
	indexer := batch.NewIndexer(from)
	for offset := from; offset < to; offset++ {
		e := l.Entries[offset]
		b := batch.ControlBatch(e.Producer, 0, e.Commit, Epoch+offset)
		if e.Value != "" {
			b = workload.Batch{Values: [][]byte{[]byte(e.Value)}, Producer: e.Producer, Transactional: e.Producer != None, Timestamp: Epoch + offset}.Bytes()
		}
		b.SetBaseOffset(offset)
		indexer.Add(b)
		if log = append(log, b...); offset == from || l.History.At(offset) != l.History.At(offset-1) {
			meta.LeaderEpochs[l.History.At(offset)] = offset
		}
	}
	epochs := slices.DeleteFunc(slices.Clone(l.History), func(e batch.Epoch) bool { return e.Start >= to })
	for _, e := range epochs {
		history = fmt.Appendf(history, "%d %d\n", e.Number, e.Start)
	}
	aborted, open := l.Transactions(to)
	offsets, times := indexer.Finish()
	_, err := w.Write(ctx, slog.New(slog.DiscardHandler), segment.Input{Name: meta.Name(prefix), Meta: meta, Log: section(log), Indexes: [...]*io.SectionReader{
		section(offsets), section(times), section(batch.ProducerSnapshot(open)), section(fmt.Appendf(nil, "0\n%d\n%s", len(epochs), history)),
		section(batch.TransactionIndex(slices.DeleteFunc(aborted, func(a batch.AbortedTransaction) bool { return a.Last < from }))),
	}})
	return meta, err
}
