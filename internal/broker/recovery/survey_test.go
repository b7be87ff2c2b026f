package recovery

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store"
)

func TestASegmentOfAMigratedTopicIsNeverAStray(t *testing.T) {
	orders := &topic.Topic{ID: topic.NewID(), Name: "orders", Number: 1}
	contents := inventory{topics: map[int64]*topic.Topic{orders.Number: orders}}
	listing := []store.Info{{Key: topicFolder(orders) + "/0/00000000000000000000-" + topic.NewID().String() + ".log"}}
	assert.Len(t, new(Report).findStrays(contents, listing), 1)

	orders.EpochBase = 1 << 20
	assert.Empty(t, new(Report).findStrays(contents, listing))
}
