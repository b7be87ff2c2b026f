package archive_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/test/tiered"
	"github.com/yarder-project/yarder/test/workload"
)

func TestARunThatWasWrittenInsideATransactionIsDecidedByLaterRuns(t *testing.T) {
	const producer = 7
	bucket := storetest.NewMemory()
	topicID := tiered.NewID()
	var offset int64
	addPack := func(run pack.Run, b batch.Batch) {
		run.Topic = "orders"
		run.TopicID = topicID
		run.Base = offset
		run.End = offset + 1
		run.Epochs = []pack.Epoch{{Start: offset}}
		b.SetBaseOffset(offset)
		offset++

		var data bytes.Buffer
		w := pack.NewWriter(&data)
		require.NoError(t, w.Append(b))
		_, err := w.EndRun(run)
		require.NoError(t, err)
		require.NoError(t, w.Finish(offset))
		bucket.Set(pack.NewKey(offset), data.Bytes())
	}
	record := func(value string, producer int64) batch.Batch {
		return workload.Batch{Values: [][]byte{[]byte(value)}, Producer: producer, Transactional: producer != tiered.None}.Bytes()
	}
	committed := func() []string {
		a := archive.Open(bucket, "", segment.ReaderOptions{}, quiet)
		defer a.Close()
		selection, err := a.SelectWithPacks(t.Context())
		require.NoError(t, err)
		timeline, err := a.Timeline(t.Context(), archive.Topics(selection.Segments)[0].Partitions[0])
		require.NoError(t, err)
		return readValues(t.Context(), t, timeline, 0, archive.ReadSize, true)
	}

	inTransaction := pack.Run{LastStableOffset: new(int64(1))}
	addPack(pack.Run{}, record("before", tiered.None))
	addPack(inTransaction, record("aborted", producer))
	addPack(inTransaction, record("meanwhile", tiered.None))
	assert.Equal(t, []string{"before"}, committed())

	addPack(pack.Run{Aborts: []pack.Abort{{Producer: producer, First: 1, Last: 3}}}, batch.ControlBatch(producer, 0, false, 0))
	assert.Equal(t, []string{"before", "meanwhile"}, committed())
}
