package torture

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
)

const (
	shareGroup   = "workers"
	shareMembers = 3
)

var shareSettings = map[string]string{
	"share.auto.offset.reset":       "earliest",
	"share.isolation.level":         "read_committed",
	"share.heartbeat.interval.ms":   "500",
	"share.session.timeout.ms":      "6000",
	"share.record.lock.duration.ms": "3000",
	// An answer that is lost counts as a delivery too. Under a low limit, that could not be told from a record that the broker has lost.
	"share.delivery.count.limit": "1000",
}

// A shareMember follows one client of the share group through franz-go's hooks.
//
// The client fetches ahead of its polls, so the start of a poll does not say when its records were acquired. The hooks do:
// the client has one fetch at a time, and so a record that it buffers belongs to the last ShareFetch that it wrote.
type shareMember struct {
	history *History

	mu      sync.Mutex
	askedAt time.Time
	// answeredAt and failed have the answers to the acknowledgements of the current poll. A partition may get several.
	answeredAt map[Partition]time.Time
	failed     map[Partition]bool
}

var (
	_ kgo.HookBrokerWrite         = (*shareMember)(nil)
	_ kgo.HookFetchRecordBuffered = (*shareMember)(nil)
)

func (m *shareMember) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, writeWait, timeToWrite time.Duration, _ error) {
	if key != kmsg.ShareFetch.Int16() {
		return
	}
	askedAt := time.Now().Add(-writeWait - timeToWrite)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.askedAt = askedAt
}

func (m *shareMember) OnFetchRecordBuffered(record *kgo.Record) {
	m.mu.Lock()
	delivery := Delivery{Record: recordOf(record), AskedAt: m.askedAt, ReceivedAt: time.Now()}
	m.mu.Unlock()
	m.history.locked(func() { m.history.Deliveries = append(m.history.Deliveries, delivery) })
}

func (m *shareMember) onAnswers(_ *kgo.Client, results kgo.ShareAckResults) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, result := range results {
		partition := Partition{Topic: result.Topic, Index: result.Partition}
		m.answeredAt[partition] = time.Now()
		if result.Err != nil {
			m.failed[partition] = true
		}
	}
}

func (m *shareMember) forgetAnswers() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.answeredAt)
	clear(m.failed)
}

// confirmedAt returns when a partition's last acknowledgement was confirmed, or zero if any of them failed.
func (m *shareMember) confirmedAt(partition Partition) time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failed[partition] {
		return time.Time{}
	}
	return m.answeredAt[partition]
}

// share is a member of the share group, which consumes Sources until ctx ends.
func (c clients) share(ctx context.Context, random *rand.Rand) {
	member := &shareMember{history: c.History, answeredAt: map[Partition]time.Time{}, failed: map[Partition]bool{}}
	client := c.connect(
		kgo.ShareGroup(shareGroup),
		kgo.ConsumeTopics(Sources...),
		kgo.MaxConcurrentFetches(1),
		// A broker that has no records must not keep the one fetch from the others for long.
		kgo.FetchMaxWait(100*time.Millisecond),
		kgo.WithHooks(member),
		kgo.ShareAckCallback(member.onAnswers),
	)
	defer client.Close()

	for ctx.Err() == nil {
		records := client.PollFetches(ctx).Records()
		member.forgetAnswers()
		var acks []Acknowledgement
		for _, record := range records {
			status := chooseAck(random)
			record.Ack(status)
			if status != kgo.AckRelease {
				acks = append(acks, Acknowledgement{Record: recordOf(record)})
			}
		}

		// The answers name only partitions, so all of them must be in before the next poll's records are acknowledged.
		if err := flushAcks(ctx, client); err == nil {
			for i := range acks {
				acks[i].ConfirmedAt = member.confirmedAt(acks[i].Partition)
			}
		}
		c.locked(func() { c.Acknowledgements = append(c.Acknowledgements, acks...) })
	}
}

// flushAcks asks again every second. After a retriable error, franz-go 1.22.3 sends the acknowledgements again only with its next
// fetch, and it makes none while it has records that wait for a poll. So a single FlushAcks could wait for ever.
func flushAcks(ctx context.Context, client *kgo.Client) error {
	for {
		try, cancel := context.WithTimeout(ctx, time.Second)
		err := client.FlushAcks(try)
		cancel()
		if err == nil || ctx.Err() != nil {
			return err
		}
	}
}

// logShareGroup tells a partition that is stuck from records that were skipped: it logs the group's start offsets and its assignment.
func (c clients) logShareGroup(client *kgo.Client) {
	offsets := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: shareGroup}}}
	for _, request := range []kmsg.Request{offsets, &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{shareGroup}}} {
		response, err := client.Request(rig.Patient(c.T), request)
		c.Logf("the share group: %+v, %v", response, err)
	}
}

// chooseAck releases one record in twenty, rejects another, and accepts the rest.
func chooseAck(random *rand.Rand) kgo.AckStatus {
	switch random.IntN(20) {
	case 0:
		return kgo.AckRelease
	case 1:
		return kgo.AckReject
	default:
		return kgo.AckAccept
	}
}
