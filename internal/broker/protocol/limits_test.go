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

func TestThePartitionsOfAllTopicsHaveALimit(t *testing.T) {
	t.Parallel()
	h := newHarness(t)
	h.settings.MaxPartitions = 10
	h.start()
	w := h.dial()
	grow := func(count int32, validateOnly bool) int16 {
		topics := []kmsg.CreatePartitionsRequestTopic{{Topic: "a", Count: count}}
		request := &kmsg.CreatePartitionsRequest{ValidateOnly: validateOnly, Topics: topics}
		return rig.Ask[*kmsg.CreatePartitionsResponse](t, w, request).Topics[0].ErrorCode
	}

	require.Zero(t, h.createTopic("a", 6).ErrorCode)
	refused := h.createTopic("b", 5)
	require.Equal(t, kerr.PolicyViolation.Code, refused.ErrorCode)
	assert.Contains(t, *refused.ErrorMessage, "--max-partitions")
	assert.Equal(t, kerr.PolicyViolation.Code, grow(11, true))
	assert.Equal(t, kerr.PolicyViolation.Code, grow(11, false))
	assert.Zero(t, grow(10, false))

	automatic := &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("c")}}}
	assert.Equal(t, kerr.PolicyViolation.Code, rig.Ask[*kmsg.MetadataResponse](t, w, automatic).Topics[0].ErrorCode)

	// A catalog that is past the limit is served in full, and its topics can be altered.
	h.stop()
	h.settings.MaxPartitions = 3
	h.start()
	w = h.dial()
	h.produce(produceRequest("a", 0, 10, upTo(10)...))
	consumeUpTo(t, w, fetchRequest("a", upTo(10)...), 1)

	alter := &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "a"},
	}}
	assert.Zero(t, rig.Ask[*kmsg.AlterConfigsResponse](t, w, alter).Resources[0].ErrorCode)

	deletion := &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"a"}}
	assert.Zero(t, rig.Ask[*kmsg.DeleteTopicsResponse](t, w, deletion).Topics[0].ErrorCode)
	assert.Zero(t, h.createTopic("b", 3).ErrorCode)
}

func joinRequest(group string, metadataBytes int) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Version: 3, Group: group, SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: make([]byte, metadataBytes)}},
	}
}

func TestTheNumberOfGroupsHasALimit(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t)
		h.settings.MaxGroups = 2
		h.start()
		h.createTopic("t", 1)
		w := h.dial()
		commit := func(group string) int16 {
			request := &kmsg.OffsetCommitRequest{Version: 8, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
				{Topic: "t", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1}}},
			}}
			return rig.Ask[*kmsg.OffsetCommitResponse](t, w, request).Topics[0].Partitions[0].ErrorCode
		}
		join := func(group string) int16 {
			return rig.Ask[*kmsg.JoinGroupResponse](t, w, joinRequest(group, 10)).ErrorCode
		}

		require.Zero(t, commit("a"))
		require.Zero(t, commit("b"))
		assert.Equal(t, kerr.GroupMaxSizeReached.Code, commit("c"))
		assert.Equal(t, kerr.GroupMaxSizeReached.Code, join("c"))
		assert.Zero(t, commit("a"))
		assert.Zero(t, join("a"))

		// To delete a group makes room for another.
		rig.Ask[*kmsg.DeleteGroupsResponse](t, w, &kmsg.DeleteGroupsRequest{Groups: []string{"b"}})
		time.Sleep(time.Second)
		assert.Zero(t, join("c"))
	})
}

func TestAGroupsMetadataHasALimit(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t).start()
		require.Zero(t, rig.Ask[*kmsg.JoinGroupResponse](t, h.dial(), joinRequest("g", 10)).ErrorCode)
		large := joinRequest("g", 3*mib)

		// These members wait for the first to join again. Their 63 MiB are just under the limit.
		for range 21 {
			require.NoError(t, h.dial().Send(large))
			synctest.Wait()
		}
		assert.Zero(t, took(func() {
			assert.Equal(t, kerr.GroupMaxSizeReached.Code, rig.Ask[*kmsg.JoinGroupResponse](t, h.dial(), large).ErrorCode)
		}))
		assert.InEpsilon(t, 63*mib, h.metric("yarder_group_metadata_bytes", ""), 0.01)
		assert.Zero(t, rig.Ask[*kmsg.JoinGroupResponse](t, h.dial(), joinRequest("other", 3*mib)).ErrorCode)
	})
}
