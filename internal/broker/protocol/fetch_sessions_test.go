package protocol_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
)

// A sessionClient has begun a fetch session.
type sessionClient struct {
	*harness
	wire      *rig.Wire
	id, epoch int32
}

func (h *harness) beginSession(partitions int32) *sessionClient {
	c := &sessionClient{harness: h, wire: h.dial(), epoch: 1}
	request := fetchRequest("t", upTo(partitions)...)
	request.SessionEpoch = 0
	response := rig.Ask[*kmsg.FetchResponse](h, c.wire, request)
	require.Len(h, response.Topics[0].Partitions, int(partitions))
	c.id = response.SessionID
	return c
}

// poll sends a fetch that changes nothing.
func (c *sessionClient) poll() *kmsg.FetchResponse {
	request := fetchRequest("t")
	request.Topics = nil
	request.SessionID = c.id
	request.SessionEpoch = c.epoch
	c.epoch++
	response := rig.Ask[*kmsg.FetchResponse](c, c.wire, request)
	require.Zero(c, response.ErrorCode)
	return response
}

func TestAnIdleSessionDoesNoWorkForItsPartitionsAndWakesForARecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const partitions = 10_000
		h := newHarness(t).start()
		h.createTopic("t", partitions)
		c := h.beginSession(partitions)
		c.poll()
		assert.Less(t, testing.AllocsPerRun(5, func() { assert.Empty(t, c.poll().Topics) }), float64(partitions/10))

		time.AfterFunc(100*time.Millisecond, func() { h.produce(produceRequest("t", 0, 10, 77)) })
		var response *kmsg.FetchResponse
		assert.Less(t, took(func() { response = c.poll() }), 200*time.Millisecond)
		require.Len(t, response.Topics[0].Partitions, 1)
		assert.EqualValues(t, 77, response.Topics[0].Partitions[0].Partition)
		assert.NotEmpty(t, response.Topics[0].Partitions[0].RecordBatches)
	})
}

func TestAnIdleSessionIsToldThatItsTopicHasBeenDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t).start()
		h.createTopic("t", 1)
		c := h.beginSession(1)
		c.poll()
		rig.Ask[*kmsg.DeleteTopicsResponse](t, h.dial(), &kmsg.DeleteTopicsRequest{Version: 4, TopicNames: []string{"t"}})
		assert.Equal(t, kerr.UnknownTopicOrPartition.Code, c.poll().Topics[0].Partitions[0].ErrorCode)
	})
}

func TestPastTheirBoundClientsAreServedWithoutSessions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t)
		h.settings.BufferBytes = 128 * kib
		h.start().createTopic("t", 600)
		first := h.beginSession(600)
		assert.NotZero(t, first.id)
		assert.Zero(t, h.beginSession(600).id)
		assert.EqualValues(t, 600, h.metric("yarder_fetch_session_partitions", ""))

		require.NoError(t, first.wire.Close())
		synctest.Wait()
		assert.NotZero(t, h.beginSession(600).id)
	})
}
