package protocol_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/quota"
	"github.com/yarder-project/yarder/test/rig"
)

// setQuota gives the client id "heavy" a quota, and returns a connection of that client.
func (h *harness) setQuota(kind quota.Kind, rate float64) *rig.Wire {
	entry := kmsg.AlterClientQuotasRequestEntry{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: quota.ClientIDType, Name: new("heavy")}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: string(kind), Value: rate}},
	}
	request := &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}
	require.Zero(h, rig.Ask[*kmsg.AlterClientQuotasResponse](h, h.dial(), request).Entries[0].ErrorCode)

	heavy := h.dial()
	heavy.ClientID = "heavy"
	return heavy
}

// The clients of these tests ignore what they are told, so it is the broker that holds them back.

func TestAProducerIsHeldToItsQuotaAndOthersAreNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t).start()
		h.createTopic("t", 1)
		heavy := h.setQuota(quota.Produce, 100*kib)

		var last *kmsg.ProduceResponse
		elapsed := took(func() {
			for i := range 60 {
				last = rig.Ask[*kmsg.ProduceResponse](t, heavy, produceRequest("t", i, 50*kib, 0))
			}
		})
		assert.InEpsilon(t, 30, elapsed.Seconds(), 0.1)
		assert.InDelta(t, 500, last.ThrottleMillis, 50)
		assert.Less(t, took(func() { h.produce(produceRequest("t", 0, mib, 0)) }), 100*time.Millisecond)
		assert.InEpsilon(t, 30, h.metric("yarder_throttled_seconds_total", string(quota.Produce)), 0.1)
	})
}

func TestAConsumerIsHeldToItsQuotaAlsoAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t).start()
		h.createTopic("t", 1)
		for i := range 60 {
			h.produce(produceRequest("t", i, 50*kib, 0))
		}
		h.setQuota(quota.Fetch, 100*kib)
		h.stop()
		h.start()

		heavy := h.dial()
		heavy.ClientID = "heavy"
		assert.InEpsilon(t, 30, took(func() { consumeUpTo(t, heavy, fetchRequest("t", 0), 60) }).Seconds(), 0.1)
		assert.Less(t, took(func() { consumeUpTo(t, h.dial(), fetchRequest("t", 0), 60) }), time.Second)
	})
}

func TestWaitingForRecordsIsNoRequestTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t).start()
		h.createTopic("t", 1)
		heavy := h.setQuota(quota.RequestTime, 1)
		assert.Zero(t, rig.Ask[*kmsg.FetchResponse](t, heavy, fetchRequest("t", 0)).ThrottleMillis)
	})
}

func TestAClientOverItsRequestTimeIsToldToWait(t *testing.T) {
	h := newHarness(t).start()
	heavy := h.setQuota(quota.RequestTime, 1e-9)
	assert.Positive(t, rig.Ask[*kmsg.MetadataResponse](t, heavy, &kmsg.MetadataRequest{Version: 12}).ThrottleMillis)
}

func TestTopicsPastAQuotaOfMutationsAreRefusedUntilItHasPaidForTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t).start()
		heavy := h.setQuota(quota.Mutations, 10)
		request := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{
			{Topic: "first", NumPartitions: 200, ReplicationFactor: 1},
			{Topic: "second", NumPartitions: 1, ReplicationFactor: 1},
		}}
		response := rig.Ask[*kmsg.CreateTopicsResponse](t, heavy, request)
		assert.Zero(t, response.Topics[0].ErrorCode)
		assert.Equal(t, kerr.ThrottlingQuotaExceeded.Code, response.Topics[1].ErrorCode)
		assert.EqualValues(t, 9000, response.ThrottleMillis)

		time.Sleep(9 * time.Second)
		assert.Zero(t, rig.Ask[*kmsg.CreateTopicsResponse](t, heavy, request).Topics[1].ErrorCode)
	})
}
