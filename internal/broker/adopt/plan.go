package adopt

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// A plan is what is to be adopted of one partition.
type plan struct {
	store     *openStore
	partition topic.Partition
	history   batch.EpochHistory
	// start is the first offset to adopt. The first range may begin before it.
	start int64
	// ranges follow each other, and the last ends where its segment does.
	ranges []archive.OffsetRange
}

func planPartition(ctx context.Context, s *openStore, t Topic, p *archive.Partition, state *catalog.ImportedPartition) (*plan, error) {
	timeline, err := s.Timeline(ctx, p)
	if err != nil {
		return nil, err
	}
	plan := &plan{store: s, partition: state.ID, history: timeline.History, start: timeline.LogStartOffset}
	hasSource := t.SourceStarts != nil
	if hasSource {
		plan.start = t.SourceStarts[p.Index]
	}
	plan.start = max(plan.start, state.HighWatermark)

	err = plan.takeRanges(timeline.Ranges)
	if err == nil {
		err = plan.joinTo(state)
	}
	if err != nil && !hasSource {
		return nil, err
	}
	if err != nil {
		s.Log.Warn("some tiered offsets cannot be adopted, and are fetched from the source", "partition", p.String(), "cause", err)
	}

	plan.endBy(timeline.HighWatermark)
	if t.Source != nil {
		if err := plan.dropTruncated(ctx, t, p.Index); err != nil {
			return nil, err
		}
	}
	return plan, plan.checkKeys(ctx)
}

// takeRanges takes the ranges from the start on, as far as they can be read. Its error says why the next one cannot.
func (p *plan) takeRanges(ranges []archive.OffsetRange) error {
	for _, r := range ranges {
		switch {
		case r.To <= p.start:
			continue
		case len(p.ranges) == 0 && r.From > p.start:
			return fmt.Errorf("offsets %d to %d: %w", p.start, r.From-1, archive.ErrGap)
		case r.Segment == nil:
			return r.Err
		case !r.Segment.Complete():
			return fmt.Errorf("offsets %d to %d: %s lacks its log or its indexes", r.From, r.To-1, r.Segment.Name)
		}
		p.ranges = append(p.ranges, r)
	}
	return nil
}

// joinTo makes the ranges go on from the records that the partition has already, or drops them if they cannot.
func (p *plan) joinTo(state *catalog.ImportedPartition) error {
	end := state.HighWatermark
	if state.LogStartOffset == end || len(p.ranges) == 0 {
		return nil
	}
	if p.start != end || p.history.At(end-1) != state.Position.LeaderEpoch {
		p.ranges = nil
		return fmt.Errorf("the segments do not go on from offset %d, up to which the partition has been copied", end)
	}
	p.ranges[0].From = end
	return nil
}

// endBy drops ranges until they end with a whole segment, at or before an offset.
// A segment's producer snapshot describes only the log at the segment's very end.
func (p *plan) endBy(offset int64) {
	for len(p.ranges) > 0 {
		last := p.ranges[len(p.ranges)-1]
		if last.To <= offset && endsWithSegment(last) {
			return
		}
		p.ranges = p.ranges[:len(p.ranges)-1]
	}
}

// dropTruncated drops the last ranges if the source no longer has their records. That is so after an unclean election,
// until the new leader has tiered a segment of its own.
func (p *plan) dropTruncated(ctx context.Context, t Topic, index int32) error {
	for len(p.ranges) > 0 {
		end := p.ranges[len(p.ranges)-1].To
		epoch := p.history.At(end - 1)
		answer, err := askEndOfEpoch(ctx, t, index, epoch)
		if err != nil {
			return fmt.Errorf("ask the source where leader epoch %d ends: %w", epoch, err)
		}
		if answer.LeaderEpoch == epoch && answer.EndOffset >= end {
			return nil
		}
		p.endBy(min(answer.EndOffset, end-1))
	}
	return nil
}

func askEndOfEpoch(ctx context.Context, t Topic, index, epoch int32) (answer kmsg.OffsetForLeaderEpochResponseTopicPartition, err error) {
	asked := kmsg.NewOffsetForLeaderEpochRequestTopicPartition()
	asked.Partition = index
	asked.LeaderEpoch = epoch
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.ReplicaID = -1
	request.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: t.Name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{asked}},
	}

	response, err := request.RequestWith(ctx, t.Source)
	if err != nil {
		return answer, err
	}
	if len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return answer, kerr.UnknownTopicOrPartition
	}
	answer = response.Topics[0].Partitions[0]
	return answer, kerr.ErrorForCode(answer.ErrorCode)
}

// checkKeys opens one segment under each key pair, so that a key that is missing or wrong is found now, and not by a consumer.
func (p *plan) checkKeys(ctx context.Context) error {
	var tried []string
	for _, r := range p.ranges {
		pair := r.Segment.About.KeyPair
		if pair == "" || slices.Contains(tried, pair) {
			continue
		}
		tried = append(tried, pair)
		if _, err := p.store.Reader.Index(ctx, p.store.Log, r.Segment.Name, segment.LeaderEpochIndex); err != nil {
			return err
		}
	}
	return nil
}
