package protocol

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/delivery"
	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// A share fetch asks for a number of records, and the log is read by bytes. The first read of a partition has firstShareRead.
	// Later ones go by the size of the records so far, with minShareRead on top.
	firstShareRead = 1 << 20
	minShareRead   = 16 << 10
)

// An attemptResult says what a share fetch is to do next.
type attemptResult int

const (
	nothingAvailable attemptResult = iota
	// acquired also stands for a read that is slow, and goes on behind the response.
	acquired
	// failed means that no records were acquired, and that a partition has an error.
	failed
)

// attempt acquires records if any are available, and commits acknowledgements with that.
func (f *shareFetch) attempt(acknowledged *acknowledgements) attemptResult {
	consumer := f.session.consumer
	step := consumer.Begin(f.rules)
	defer step.End()
	f.addAcknowledgements(step, acknowledged, false)

	failures := consumer.Refresh(f.ctx, f.rules, f.findStarts)
	for _, p := range f.partitions {
		if p.err == nil {
			p.err = failures[p.Partition]
		}
	}
	reading := f.reserve(step)
	isSlow := f.read(reading)

	wanted := int64(f.request.MaxRecords)
	for _, p := range reading {
		if p.hasRecords() && wanted > 0 {
			spans := delivery.SpansOf(&p.Read)
			acquisition := inflight.Acquisition{Spans: spans, MaxRecords: wanted, IsExact: f.request.ShareAcquireMode == recordLimitMode}
			offsets := spans[len(spans)-1].End - spans[0].First
			wanted -= step.Acquire(p.Partition, acquisition, p.Size/offsets+1)
		}
	}

	outcomes, err := step.Commit(f.ctx)
	acknowledged.noteOutcomes(outcomes)
	for _, p := range reading {
		p.deliveries = outcomes[p.Partition].Deliveries
		delivery.Trim(&p.Read, p.deliveries)
		if p.err == nil {
			p.err = err
		}
	}
	return f.result(isSlow)
}

func (f *shareFetch) result(isSlow bool) attemptResult {
	if slices.ContainsFunc(f.partitions, func(p *sharePartition) bool { return len(p.deliveries) > 0 }) {
		return acquired
	}
	f.memory.release()
	switch {
	case slices.ContainsFunc(f.partitions, func(p *sharePartition) bool { return p.err != nil }):
		return failed
	case isSlow:
		return acquired
	default:
		return nothingAvailable
	}
}

// reserve chooses the partitions to read, and where. It takes no more than seem to be needed for the records that are wanted.
func (f *shareFetch) reserve(step *delivery.Step) (reading []*sharePartition) {
	wanted := int64(f.request.MaxRecords)
	for _, p := range f.partitions {
		if p.err != nil || wanted <= 0 {
			continue
		}
		p.State, p.err = f.Logs.Offsets(f.ctx, p.Partition)
		if p.err != nil {
			continue
		}
		position, ok := step.Reserve(p.Partition, p.State.LogStartOffset, p.End())
		if !ok {
			continue
		}

		p.Offset = position.Offset
		p.clientMaxBytes = firstShareRead
		if position.BytesPerOffset > 0 {
			p.clientMaxBytes = minShareRead + min(wanted, maxFetchBytes)*position.BytesPerOffset
		}
		reading = append(reading, p)
		f.checkStraggler(&p.fetchPartition)
		if p.shouldRead() {
			wanted -= p.End() - p.Offset
		}
	}
	return reading
}

// read loads the records of the partitions, as a Fetch does. It reports whether it has left a load running.
func (f *shareFetch) read(reading []*sharePartition) (isSlow bool) {
	if len(reading) == 0 {
		return false
	}
	partitions := make([]*fetchPartition, len(reading))
	for i, p := range reading {
		partitions[i] = &p.fetchPartition
	}
	window := max(minFetchBytes, f.window.size-f.stragglerMemory.held())
	size, _ := f.planFetch(partitions, min(int64(f.request.MaxBytes), f.BufferBytes, window, f.fetchQuotaBytes()), 0)

	ctx, cancel := context.WithTimeout(f.ctx, loadTimeout/2)
	defer cancel()
	if err := f.reserveRecords(ctx, f.memory, partitions, size); err != nil {
		dropRecords(partitions)
		return true
	}
	isSlow = f.loadRecords(f.memory, partitions, func() bool { return len(f.fetchable) > len(reading) })

	for _, p := range partitions {
		if kafkaerr.CodeOf(p.err) == kerr.OffsetOutOfRange {
			// Retention has passed the offset meanwhile. The next attempt knows the log's new start.
			p.err = nil
		}
		p.err = f.classifyReadError(p.Partition, p.Offset, p.err)
		if p.stragglerRunning {
			// Nothing says when that load ends, so the client is to ask again after a pause.
			f.pauseAfterResponse = stragglerPatience
			isSlow = true
		}
	}
	return isSlow
}

// findStarts applies share.auto.offset.reset to partitions that the group has not begun.
func (f *shareFetch) findStarts(ids []topic.Partition) (map[topic.Partition]int64, map[topic.Partition]error) {
	starts := map[topic.Partition]int64{}
	failures := map[topic.Partition]error{}
	// A cached end could be behind, and the group would then get records from before it began.
	refreshErr := f.Logs.RefreshOffsets(f.ctx, ids)
	for _, id := range ids {
		var start int64
		err := refreshErr
		if err == nil {
			start, err = f.findStart(id)
		}
		if err != nil {
			failures[id] = f.classifyReadError(id, start, err)
			continue
		}
		starts[id] = start
	}
	return starts, failures
}

func (f *shareFetch) findStart(id topic.Partition) (int64, error) {
	reset := f.settings.ShareOffsetReset()
	offsets, err := f.Logs.Offsets(f.ctx, id)
	switch {
	case err != nil:
		return 0, err
	case reset.IsEarliest:
		return offsets.LogStartOffset, nil
	case reset.MaxAge == 0:
		return offsets.HighWatermark, nil
	}

	ctx, cancel := context.WithTimeoutCause(f.ctx, loadTimeout, errLoadTimeout)
	defer cancel()
	found, err := f.Logs.FirstSince(ctx, id, f.Catalog.Now().Add(-reset.MaxAge).UnixMilli())
	if found.Offset < 0 {
		return offsets.HighWatermark, err
	}
	return found.Offset, err
}
