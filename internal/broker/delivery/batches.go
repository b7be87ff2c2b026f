package delivery

import (
	"iter"

	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
)

// batchesIn iterates over the batches in one piece of a read's data.
func batchesIn(data []byte) iter.Seq[batch.Batch] {
	return func(yield func(batch.Batch) bool) {
		for len(data) > 0 {
			size := batch.Batch(data).Size()
			if !yield(data[:size]) {
				return
			}
			data = data[size:]
		}
	}
}

// SpansOf returns the offsets of a read that has loaded records, from its Offset on.
func SpansOf(read *partitionlog.Read) (spans []inflight.Span) {
	next := read.Offset
	for _, data := range read.Data {
		for b := range batchesIn(data) {
			if b.BaseOffset() > next {
				spans = append(spans, inflight.Span{First: next, End: b.BaseOffset(), IsSkipped: true})
				next = b.BaseOffset()
			}
			// A share consumer is not told of aborts, so the broker skips their batches for it.
			isSkipped := b.Control() || b.Count() == 0 || b.AbortedBy(read.Aborts)
			spans = append(spans, inflight.Span{First: next, End: b.EndOffset(), IsSkipped: isSkipped})
			next = b.EndOffset()
		}
	}
	return spans
}

// Trim leaves a read the batches from that of the first delivery to that of the last.
func Trim(read *partitionlog.Read, deliveries []inflight.Delivery) {
	loaded := read.Data
	read.Skip()
	if len(deliveries) == 0 {
		return
	}

	read.Offset = deliveries[0].First
	end := deliveries[len(deliveries)-1].End
	for _, data := range loaded {
		var from, to int64
		for b := range batchesIn(data) {
			if b.BaseOffset() >= end {
				break
			}
			to += b.Size()
			if b.EndOffset() <= read.Offset {
				from = to
			}
		}
		if to > from {
			read.Data = append(read.Data, data[from:to])
			read.Size += to - from
		}
	}
}
