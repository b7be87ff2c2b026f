package delivery

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

var errNotBegun = kafkaerr.New(kerr.InvalidRecordState, "the group has acquired no record of this partition")

// A Step is what a consumer commits at once: acknowledgements first, and then acquisitions.
type Step struct {
	consumer *Consumer
	rules    inflight.Rules
	// began is the time of the acknowledgements, so that the broker's own delay does not make them late.
	began int64
	parts map[topic.Partition]*part
}

// A part is a Step's work on one partition.
type part struct {
	acknowledgements []inflight.Acknowledgement
	logStartOffset   int64

	// queue is nil unless the partition has been reserved. expected is the state in which its acquisition should find it.
	queue      *queue
	isReserver bool
	expected   *inflight.Records

	acquisition *inflight.Acquisition
}

// An Outcome is what a Step has done in one partition.
type Outcome struct {
	// AcknowledgeErr is nil if the acknowledgements are durable, or if there were none.
	AcknowledgeErr error
	// Deliveries are the records that the consumer now holds.
	Deliveries []inflight.Delivery
}

// Begin returns a Step that does nothing yet. The caller must call its End.
func (c *Consumer) Begin(rules inflight.Rules) *Step {
	return &Step{consumer: c, rules: rules, began: c.now(), parts: map[topic.Partition]*part{}}
}

func (c *Consumer) now() int64 { return c.catalog.Now().UnixMilli() }

func (s *Step) partFor(id topic.Partition) *part {
	if s.parts[id] == nil {
		s.parts[id] = &part{}
	}
	return s.parts[id]
}

// Acknowledge adds acknowledgements that have passed inflight.Check. It must come before Reserve.
func (s *Step) Acknowledge(id topic.Partition, acknowledgements []inflight.Acknowledgement) {
	s.partFor(id).acknowledgements = acknowledgements
}

// A Position is where to read a partition's log.
type Position struct {
	Offset int64
	// BytesPerOffset is what the last read found, or 0.
	BytesPerOffset int64
}

// Reserve finds the first available record of one of the consumer's partitions, between the log's start and an end.
// It reports false if there is none, or if another request is reading the partition. Otherwise no other may, until Acquire or End.
func (s *Step) Reserve(id topic.Partition, logStartOffset, end int64) (Position, bool) {
	q := s.consumer.partitions[id]
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.isReserved || q.records == nil || q.records.Start >= end {
		return Position{}, false
	}

	now := s.consumer.now()
	expected := q.records.Clone()
	if acknowledging := s.parts[id]; acknowledging != nil {
		// If this fails, it changes nothing, and the commit finds out whether it fails there too.
		_ = s.acknowledge(acknowledging, expected)
	}
	expected.SkipTo(logStartOffset)
	for _, acquisition := range q.uncommitted {
		expected.Acquire(*acquisition, s.rules, now)
	}
	offset, ok := expected.NextAvailable(s.rules, now)
	if !ok || offset >= end {
		return Position{}, false
	}

	q.isReserved = true
	p := s.partFor(id)
	p.logStartOffset = logStartOffset
	p.queue = q
	p.isReserver = true
	p.expected = expected
	return Position{Offset: offset, BytesPerOffset: q.bytesPerOffset}, true
}

func (s *Step) acknowledge(p *part, records *inflight.Records) error {
	if len(p.acknowledgements) == 0 {
		return nil
	}
	return records.Acknowledge(s.consumer.holder.Member, p.acknowledgements, s.rules, s.began)
}

// Acquire adds an acquisition of what has been read from a reserved partition. It returns how many records that is expected to get.
func (s *Step) Acquire(id topic.Partition, acquisition inflight.Acquisition, bytesPerOffset int64) int64 {
	p := s.parts[id]
	acquisition.Holder = s.consumer.holder
	count := inflight.Offsets(p.expected.Acquire(acquisition, s.rules, s.consumer.now()))
	// The commit must not take more, since the next request reads on from there.
	acquisition.MaxRecords = count
	p.acquisition = &acquisition
	p.isReserver = false

	q := p.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.uncommitted = append(q.uncommitted, p.acquisition)
	q.bytesPerOffset = bytesPerOffset
	q.isReserved = false
	q.wakeLocked()
	return count
}

// Commit makes the Step durable, and returns the outcome for each partition that it has work for.
// If it fails, the outcomes say so too, and any records that it has acquired all the same stay locked until their time runs out.
func (s *Step) Commit(ctx context.Context) (map[topic.Partition]Outcome, error) {
	var changes []*catalog.ShareChange
	applied := map[topic.Partition]*Outcome{}
	for id, p := range s.parts {
		if len(p.acknowledgements) == 0 && p.acquisition == nil {
			continue
		}
		outcome := &Outcome{}
		applied[id] = outcome
		apply := func(records *inflight.Records, now int64) { *outcome = s.apply(p, records, now) }
		changes = append(changes, &catalog.ShareChange{SharePartition: s.consumer.key(id), Apply: apply})
	}

	err := s.consumer.commit(ctx, changes)
	outcomes := map[topic.Partition]Outcome{}
	for _, change := range changes {
		id := change.Partition
		switch {
		case err != nil:
			outcomes[id] = Outcome{AcknowledgeErr: err}
		case change.Err != nil:
			outcomes[id] = Outcome{AcknowledgeErr: change.Err}
		case change.Records == nil:
			outcomes[id] = Outcome{AcknowledgeErr: errNotBegun}
		default:
			outcomes[id] = *applied[id]
		}
	}
	return outcomes, err
}

func (s *Step) apply(p *part, records *inflight.Records, now int64) (outcome Outcome) {
	outcome.AcknowledgeErr = s.acknowledge(p, records)
	if p.acquisition != nil {
		records.SkipTo(p.logStartOffset)
		outcome.Deliveries = records.Acquire(*p.acquisition, s.rules, now)
	}
	return outcome
}

// End lets other requests have the partitions that the Step has reserved.
func (s *Step) End() {
	for _, p := range s.parts {
		if p.queue != nil {
			p.queue.withdraw(p.isReserver, p.acquisition)
		}
	}
}
