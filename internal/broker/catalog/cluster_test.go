package catalog_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
)

func TestBrokersThatStartTogetherAgreeOnOneCluster(t *testing.T) {
	url := rig.NewDatabase(t)
	var identities, ids sync.Map
	var starting sync.WaitGroup
	for port := range int32(4) {
		starting.Go(func() {
			c := must(onPostgres(t, url))(t)
			defer c.Close()
			identity := must(c.Identity(t.Context()))(t)
			assert.NoError(t, c.SetClaimed(t.Context(), identity))
			first, _ := identities.LoadOrStore("", identity.Cluster)
			assert.Equal(t, first, identity.Cluster)

			self, _, err := c.Heartbeat(t.Context(), catalog.Broker{Host: "h", Port: port}, false)
			_, taken := ids.LoadOrStore(self.ID, nil)
			assert.True(t, err == nil && !taken, err)
		})
	}
	starting.Wait()
}

func TestABrokerWhoseConnectionHasClosedIsCut(t *testing.T) {
	url := rig.NewDatabase(t)
	broker := catalog.Broker{Host: "h"}
	first := must(onPostgres(t, url))(t)
	second := must(onPostgres(t, url))(t)
	defer second.Close()
	heartbeat := func(c *catalog.Catalog) (wasDisconnected bool) {
		was, membership, err := c.Heartbeat(t.Context(), broker, false)
		require.NoError(t, err)
		assert.False(t, membership.Brokers[0].Disconnected)
		return was.Disconnected
	}
	assert.Equal(t, []bool{false, false}, []bool{heartbeat(first), heartbeat(first)})
	assert.False(t, must(second.Membership(t.Context()))(t).Brokers[0].Disconnected)

	require.NoError(t, first.Close())
	rig.Eventually(t, func(c *assert.CollectT) {
		assert.True(c, must(second.Membership(t.Context()))(t).Brokers[0].Disconnected)
	})
	assert.Equal(t, []bool{true, false}, []bool{heartbeat(second), heartbeat(second)})
}

func TestALostReplyToCommitAppendsOnceAndOthersHearOfAppends(t *testing.T) {
	url := rig.NewDatabase(t)
	proxy := faultproxy.StartSQL(url)
	defer proxy.Close()
	c, err := onPostgres(t, proxy.URL)
	h := newHarness(t, c, err)
	var frames []catalog.Frame
	for range 6 {
		frames = append(frames, h.frame(oneRecord(h.topic.Partition(0))))
	}
	proxy.LoseEvery.Store(2)
	for i, frame := range frames {
		must(h.Commit(t.Context(), frame))(t)
		assert.EqualValues(t, i, frame.Appends[0].Offset)
	}
	proxy.LoseEvery.Store(0)
	assert.Greater(t, proxy.Lost.Load(), int64(2))
	assert.EqualValues(t, 6, must(h.Partition(t.Context(), h.topic.Partition(0)))(t).HighWatermark)

	other := must(onPostgres(t, url))(t)
	var heard atomic.Bool
	var exchanges sync.WaitGroup
	t.Cleanup(func() {
		exchanges.Wait()
		require.NoError(t, other.Close())
	})
	exchanges.Go(func() {
		c.ExchangeNotifications(t.Context(), func(catalog.Notification) { t.Error("it hears itself") })
	})
	exchanges.Go(func() {
		other.ExchangeNotifications(t.Context(), func(notification catalog.Notification) {
			if notification.Partitions {
				heard.Store(true)
			}
		})
	})
	later := must(h.CreateTopic(t.Context(), topic.Topic{Name: "later", Partitions: 1}))(t).Partition(0)
	rig.Eventually(t, func(c *assert.CollectT) {
		h.commit(oneRecord(later))
		h.commit(oneRecord(later))
		assert.True(c, heard.Load())
	})
}

func TestAGroupThatHasBeenTakenRefusesItsOldCoordinator(t *testing.T) {
	onBoth(t, func(h harness) {
		old := catalog.Lease{Own: 1}
		next := catalog.Lease{Own: 2}
		g := catalog.Group{ID: "g", Type: catalog.ClassicGroup, Generation: 3, Members: []byte("{}")}
		require.NoError(h, h.SaveGroup(h.Context(), g, old))
		assert.Equal(h, g, must(h.TakeGroup(h.Context(), "g", &next))(h))
		commit := catalog.OffsetCommit{Group: "g", Generation: 3, Lease: old, Offsets: []catalog.Offset{{Partition: h.topic.Partition(0)}}}
		assert.ErrorIs(h, h.SaveGroup(h.Context(), g, old), kerr.NotCoordinator)
		assert.ErrorIs(h, h.CommitOffsets(h.Context(), commit), kerr.NotCoordinator)
		assert.ErrorIs(h, h.DeleteGroup(h.Context(), "g", old), kerr.NotCoordinator)

		commit.Lease = next
		assert.NoError(h, h.CommitOffsets(h.Context(), commit))
	})
}

func TestOfTwoJanitorsThatRollOneRangeOnlyOneDoes(t *testing.T) {
	onBoth(t, func(h harness) {
		h.commit(oneRecord(h.topic.Partition(0)))
		r := h.rangesToRoll()[0]
		applied := make(chan bool)
		for _, pack := range []catalog.Object{h.reserve(catalog.Pack), h.reserve(catalog.Pack)} {
			go func() { applied <- h.replace(r, pack) }()
		}
		assert.ElementsMatch(h, []bool{true, false}, []bool{<-applied, <-applied})
		assert.Len(h, must(h.Objects(h.Context(), catalog.Pack, catalog.Stored, 10))(h), 1)
	})
}
