package commands_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/tools/admin"
	"github.com/yarder-project/yarder/test/rig"
)

func TestATopicIsCreatedAlteredAndDeleted(t *testing.T) {
	s := newShell(t)
	assert.Equal(t, "[]\n", s.run("topic list --json"))
	created := s.run("topic create orders -p 2 --set retention.ms=60000 --set cleanup.policy=compact,delete")
	assert.Equal(t, "Created topic orders.\n", created)
	assert.Regexp(t, `orders +2 +1`, s.run("topic list"))
	assert.Contains(t, s.fails("topic create orders"), "create topic orders: it exists already")
	s.run("topic create orders --if-not-exists")

	s.run("topic alter orders --partitions 3 --unset retention.ms --set retention.bytes=5000000")
	described := s.run("topic describe orders")
	assert.Contains(t, described, "has 3 partitions")
	assert.Regexp(t, `cleanup.policy +compact,delete +topic\nretention.bytes +5000000 +topic\n$`, described)
	assert.Contains(t, s.run("topic describe orders --all-settings"), "retention.ms")

	// A change that is refused in part is not made in part.
	assert.Contains(t, s.fails("topic alter orders --partitions 4 --set retention.ms=soon"), "retention.ms")
	assert.Contains(t, s.fails("topic alter orders --partitions 1 --set retention.bytes=1"), "INVALID_PARTITIONS")
	assert.Equal(t, described, s.run("topic describe orders"))

	s.run("topic delete orders")
	assert.Empty(t, reported[[]admin.TopicSummary](s, 0, "topic list"))
}

func TestOneNameThatFailsFailsTheCommandAndNotTheOtherNames(t *testing.T) {
	s := newShell(t)
	outcomes := reported[[]admin.Outcome](s, 1, "topic create bad/name orders")
	require.Len(t, outcomes, 2)
	assert.Contains(t, outcomes[0].Error, "INVALID_TOPIC")
	assert.Equal(t, admin.Outcome{Name: "orders"}, outcomes[1])

	stdout, stderr := s.feed(1, "", "topic describe order orders")
	assert.Contains(t, stdout, "Topic orders has 1 partition.")
	assert.Equal(t, "yarder: describe topic order: it does not exist; did you mean orders?\n", stderr)

	stdout, stderr = s.feed(1, "", "topic delete nothing orders")
	assert.Equal(t, "Deleted topic orders.\n", stdout)
	assert.Contains(t, stderr, "delete topic nothing: it does not exist")
}

// fill gives partition 0 of a new topic the values 0 to 4, a day apart from 2020-01-01 on, and partition 1 the value x.
func (s shell) fill(topic string) {
	s.run("topic create -p 2 --set retention.ms=-1 " + topic)
	batch := []*kgo.Record{{Partition: 1, Value: []byte("x"), Timestamp: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)}}
	for i := range 5 {
		batch = append(batch, &kgo.Record{Value: []byte{'0' + byte(i)}, Timestamp: time.Date(2020, 1, 1+i, 0, 0, 0, 0, time.UTC)})
	}
	producer := s.client(kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(s.t, producer.ProduceSync(rig.Patient(s.t), batch...).FirstErr())
}

func TestRecordsAreDeletedOnlyAsFarAsWasAsked(t *testing.T) {
	s := newShell(t)
	s.fill("orders")
	starts := func() []int64 {
		partitions := reported[[]admin.Topic](s, 0, "topic describe orders")[0].Partitions
		return []int64{partitions[0].StartOffset, partitions[1].StartOffset}
	}

	assert.Regexp(t, `orders +0 +0 +5\norders +1 +0 +1\n`, s.run("topic delete-records orders --before end --dry-run"))
	assert.Contains(t, s.fails("topic delete-records orders --before 2"), "partition 1 of orders ends at offset 1")
	assert.Contains(t, s.fails("topic delete-records orders --before 0 -p 2"), "it has no partition 2")
	assert.Equal(t, []int64{0, 0}, starts())

	s.run("topic delete-records orders --before 2 -p 0")
	assert.Equal(t, []int64{2, 0}, starts())
	s.run("topic delete-records orders --before-time 2020-01-04")
	assert.Equal(t, []int64{3, 1}, starts())
	assert.Equal(t, "3\n4\n", s.run("consume orders"))
}
