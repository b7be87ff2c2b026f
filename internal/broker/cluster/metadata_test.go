package cluster

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	_ "github.com/yarder-project/yarder/test/seeded"
)

func TestALostBrokerMovesOnlyItsShareAndRacksAreKept(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		racks := rapid.SampledFrom([]string{"", "a", "b"})
		var brokers []catalog.Broker
		for i, rack := range rapid.SliceOfN(racks, 2, 8).Draw(t, "racks") {
			brokers = append(brokers, catalog.Broker{ID: int32(i + 1), Rack: rack})
		}
		lost := rapid.SampledFrom(brokers).Draw(t, "lost")
		rack := racks.Draw(t, "rack")
		id := topic.Partition(rapid.Int64().Draw(t, "partition"))

		survivors := slices.DeleteFunc(slices.Clone(brokers), func(b catalog.Broker) bool { return b == lost })
		before := newMetadata(brokers)
		after := newMetadata(survivors)
		leader := before.Leader(id, rack)
		assert.Equal(t, leader != lost, leader == after.Leader(id, rack))
		assert.True(t, leader.Rack == rack || !before.HasRack(rack))
		assert.Equal(t, leader.ID, before.Replicas(id, rack)[0])
	})
}

func TestPartitionsAreSpreadEvenly(t *testing.T) {
	metadata := newMetadata([]catalog.Broker{{ID: 1}, {ID: 2}, {ID: 3}})
	orders := &topic.Topic{Number: 1}
	shares := make([]int, 3)
	for index := range int32(3000) {
		leader := metadata.Leader(orders.Partition(index), "")
		shares[leader.ID-1]++
	}
	assert.InDeltaSlice(t, []int{1000, 1000, 1000}, shares, 100)
	assert.EqualValues(t, uint64(0xe220a8397b1dcdaf), mix(0x9e3779b97f4a7c15), "SplitMix64's first value, on which releases must agree")
}
