package migrate

// Verifying a copy
//
// A source's log can go back: an unclean election makes a replica that lacks records the leader, and a broker may lose what it
// had not synced. Kafka begins a new leader epoch in both cases, and a fetch that names the old one is refused. So a partition
// is verified before its first fetch under each epoch, after any failure, and at the cut-over. There are three checks:
//
//  1. The epoch of the last batch that was copied must not end in the source before that batch does (KIP-320).
//  2. The source must not end before the copy does.
//  3. If the source still has a batch at that last one's offsets, it must be the same. That also finds a topic that has been made
//     anew in a source which gives topics no ids.

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/batch"
)

// A finding is the outcome of verifying one partition.
type finding struct {
	// err is a divergence, or says why the source could not tell.
	err error
	// logStartOffset is the source's.
	logStartOffset int64
}

var errUnanswered = errors.New("the source has left it out of its answer")

// verify returns a finding for each of the partitions, which all have one leader and no batches in their drafts.
func (s *source) verify(ctx context.Context, partitions []*followed) []finding {
	keys := make([]partitionKey, len(partitions))
	for i, p := range partitions {
		keys[i] = p.key
	}
	epochErrs := s.checkEpochs(ctx, partitions)
	batchErrs := s.checkLastBatches(ctx, partitions)
	starts, startsErr := s.offsets(ctx, keys, logStartOffset)
	ends, endsErr := s.offsets(ctx, keys, highWatermark)

	findings := make([]finding, len(partitions))
	for i, p := range partitions {
		start, hasStart := starts[p.key]
		end, hasEnd := ends[p.key]
		findings[i] = finding{logStartOffset: start, err: cmp.Or(epochErrs[p], batchErrs[p])}
		switch {
		case findings[i].err != nil:
		case !hasStart || !hasEnd:
			findings[i].err = cmp.Or(startsErr, endsErr, errUnanswered)
		case end < p.position.End:
			// Kafka gives no high watermark until a new leader's has caught up with the old one's (KIP-207), so this is no lag.
			findings[i].err = errTruncated(end, p.position.End)
		}
	}
	return findings
}

func errTruncated(sourceEnd, copyEnd int64) error {
	return divergedf("the source has lost offsets %d to %d, which were copied; it has been truncated, or has elected an unclean leader",
		sourceEnd, copyEnd-1)
}

// checkEpochs makes the first check, and returns the error of each partition that does not pass it.
func (s *source) checkEpochs(ctx context.Context, partitions []*followed) map[*followed]error {
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.ReplicaID = -1
	errs := map[*followed]error{}
	asked := map[partitionKey]*followed{}
	for _, some := range byTopic(partitions, topicOfFollowed) {
		t := kmsg.OffsetForLeaderEpochRequestTopic{Topic: some[0].key.topic}
		for _, p := range some {
			if p.position.LeaderEpoch < 0 {
				continue
			}
			asked[p.key] = p
			errs[p] = errUnanswered
			t.Partitions = append(t.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{
				Partition:          p.key.index,
				CurrentLeaderEpoch: p.leaderEpoch,
				LeaderEpoch:        p.position.LeaderEpoch,
			})
		}
		request.Topics = append(request.Topics, t)
	}
	if len(asked) == 0 {
		return errs
	}

	ctx, cancel := context.WithTimeoutCause(ctx, sourceTimeout, errSourceTimeout)
	defer cancel()
	response, err := request.RequestWith(ctx, s.Broker(int(partitions[0].leader)))
	if err != nil {
		for p := range errs {
			errs[p] = fmt.Errorf("ask the source for its leader epochs: %w", cmp.Or(context.Cause(ctx), err))
		}
		return errs
	}
	for _, t := range response.Topics {
		for _, answer := range t.Partitions {
			if p := asked[partitionKey{topic: t.Topic, index: answer.Partition}]; p != nil {
				errs[p] = p.checkEpochEnd(answer)
			}
		}
	}
	return errs
}

// checkEpochEnd judges the source's answer. That names its newest epoch which is no newer than the copy's last, and where it ends.
func (p *followed) checkEpochEnd(answer kmsg.OffsetForLeaderEpochResponseTopicPartition) error {
	copied := p.position
	switch {
	case answer.ErrorCode != 0:
		return kerr.ErrorForCode(answer.ErrorCode)
	case p.leaderEpoch < copied.LeaderEpoch:
		return divergedf("the source is at leader epoch %d, and records of epoch %d were copied", p.leaderEpoch, copied.LeaderEpoch)
	case answer.EndOffset < 0, copied.End == p.logStartOffset:
		// The source knows no epochs, or the copy holds no record that could be of another log.
		return nil
	case answer.EndOffset < copied.End:
		return errTruncated(answer.EndOffset, copied.End)
	case answer.LeaderEpoch < copied.LeaderEpoch:
		return divergedf("the source has no records of leader epoch %d, and some were copied; it has elected an unclean leader", copied.LeaderEpoch)
	default:
		return nil
	}
}

// checkLastBatches makes the third check, in fetches of a bounded size.
func (s *source) checkLastBatches(ctx context.Context, partitions []*followed) map[*followed]error {
	errs := map[*followed]error{}
	var step []*followed
	var bytes int64
	for i, p := range partitions {
		if len(p.position.LastBatch) > 0 {
			step = append(step, p)
			bytes += p.position.LastBatch.Size()
		}
		if len(step) == 0 || (bytes < maxFetchBytes && i+1 < len(partitions)) {
			continue
		}

		request := newFetch(step, int32(bytes), func(p *followed) (int64, int32) {
			return p.position.End - 1, int32(p.position.LastBatch.Size())
		})
		_, answers, err := s.fetch(ctx, p.leader, request, step)
		for _, each := range step {
			errs[each] = cmp.Or(err, each.checkLastBatch(answers[each]))
		}
		step = nil
		bytes = 0
	}
	return errs
}

func (p *followed) checkLastBatch(answer *kmsg.FetchResponseTopicPartition) error {
	switch {
	case answer == nil:
		return errUnanswered
	case answer.ErrorCode == kerr.OffsetOutOfRange.Code:
		// Either it has been deleted, or the second check fails.
		return nil
	case answer.ErrorCode != 0:
		return kerr.ErrorForCode(answer.ErrorCode)
	case len(answer.RecordBatches) >= batch.HeaderSize && p.position.LastBatch.Contradicts(answer.RecordBatches):
		return divergedf("the source has other records at offset %d than those that were copied", p.position.End-1)
	default:
		return nil
	}
}
