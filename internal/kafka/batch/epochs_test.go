package batch_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/batch"
)

func TestASegmentListsOnlyTheEpochsThatGaveItsOffsets(t *testing.T) {
	history := batch.EpochHistory{{Number: 0, Start: 0}, {Number: 1, Start: 10}, {Number: 3, Start: 10}, {Number: 4, Start: 20}}
	between := history.Between(5, 20)
	assert.Equal(t, batch.EpochHistory{{Number: 0, Start: 5}, {Number: 3, Start: 10}}, between)
	assert.Equal(t, batch.EpochHistory{{Number: 3, Start: 10}, {Number: 4, Start: 20}}, history.Between(10, 21))

	parsed, err := batch.ParseHistory(between.Checkpoint())
	require.NoError(t, err)
	assert.Equal(t, between, parsed)
}
