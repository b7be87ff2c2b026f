package console_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
)

func TestWritesAreCheckedAsKafkasAreAndReachConsumers(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, "--console-writes")
	web := webOf(broker)
	created := web.post(t, "/new-topic", url.Values{
		"name": {"prices"}, "partitions": {"8"}, "settings": {"cleanup.policy = compact\r\n\r\nmax.message.bytes=2000"},
	})
	require.Equal(t, http.StatusSeeOther, created.status, created.text())

	const produce = "/topics/prices/produce"
	for _, refused := range []struct {
		path string
		form url.Values
		want string
	}{
		{"/new-topic", url.Values{"name": {"prices"}}, "TOPIC_ALREADY_EXISTS"},
		{"/new-topic", url.Values{"name": {".."}}, "INVALID_TOPIC_EXCEPTION"},
		{"/new-topic", url.Values{"name": {"t"}, "partitions": {"0"}}, "The partitions must be a whole number"},
		{"/new-topic", url.Values{"name": {"t"}, "settings": {"retention.ms=soon"}}, "INVALID_CONFIG"},
		{"/new-topic", url.Values{"name": {"t"}, "settings": {"compact"}}, "must be name=value"},
		{produce, url.Values{"value": {"no key"}}, "INVALID_RECORD"},
		{produce, url.Values{"key": {"k"}, "value": {strings.Repeat("x", 3000)}}, "MESSAGE_TOO_LARGE"},
		{produce, url.Values{"key": {"k"}, "value": {strings.Repeat("x", 4<<20)}}, "request body too large"},
		{produce, url.Values{"key": {"k"}, "partition": {"8"}}, "Give a partition from 0 to 7"},
	} {
		r := web.post(t, refused.path, refused.form)
		assert.Equal(t, http.StatusBadRequest, r.status, refused.want)
		assert.Contains(t, r.text(), refused.want)
	}

	// The client hashes keys as Java's does, so all three records are in one partition.
	k := connect(t, broker, kgo.ConsumeTopics("prices"), kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)))
	first := &kgo.Record{Topic: "prices", Key: []byte("tea"), Value: []byte("1")}
	k.produce(first)
	web.post(t, produce, url.Values{"key": {"tea"}, "value": {strings.Repeat("é\r\n", 100)}, "headers": {"source=a=b"}})
	web.post(t, produce, url.Values{"key": {"tea"}, "tombstone": {"on"}})
	var records []*kgo.Record
	for len(records) < 3 {
		fetches := k.PollFetches(rig.Patient(t))
		require.NoError(t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	for _, r := range records {
		assert.Equal(t, first.Partition, r.Partition)
	}
	assert.Equal(t, strings.Repeat("é\n", 100), string(records[1].Value))
	assert.Equal(t, []kgo.RecordHeader{{Key: "source", Value: []byte("a=b")}}, records[1].Headers)
	assert.Nil(t, records[2].Value)
	assert.Regexp(t, `the console has produced a record.*topic=prices.*principal=User:ANONYMOUS`, broker.Log())
}

func TestAGroupIsResetToEitherEndAnOffsetOrATime(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, "--console-writes")
	k := connect(t, broker)
	k.create(1, "orders", "other")
	k.fill("orders", 10)
	k.fill("other", 10)
	k.commit("billing", "orders", 5)
	k.commit("billing", "other", 5)

	web := webOf(broker)
	const reset = "/group/reset?id=billing"
	for _, step := range []struct {
		to, at string
		want   int64
	}{{"newest", "", 10}, {"oldest", "", 0}, {"offset", "99", 10}, {"time", "1h", 0}, {"time", "2200-01-01", 10}, {"offset", "7", 7}} {
		r := web.post(t, reset, url.Values{"topic": {"orders"}, "to": {step.to}, "at": {step.at}})
		require.Equal(t, http.StatusSeeOther, r.status, r.text())
		assert.Equal(t, step.want, k.committed("billing", "orders"), step)
	}
	assert.Equal(t, http.StatusBadRequest, web.post(t, reset, nil).status)
	assert.Equal(t, http.StatusBadRequest, web.post(t, reset, url.Values{"to": {"oldest"}, "topic": {"unknown"}}).status)
	assert.Equal(t, http.StatusNotFound, web.post(t, "/group/reset?id=unknown", url.Values{"to": {"oldest"}}).status)
	assert.EqualValues(t, 7, k.committed("billing", "orders"))
	assert.EqualValues(t, 5, k.committed("billing", "other"))
}
