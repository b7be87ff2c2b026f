package janitor_test

import (
	"bytes"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/workload"
)

// A record is one as a consumer sees it. A tombstone's value is empty.
type record struct {
	offset     int64
	key, value string
}

// keyed returns a batch with the records' keys and values, from a producer that is not idempotent.
func keyed(records ...record) workload.Batch {
	b := workload.Batch{Producer: -1, Timestamp: time.Now().UnixMilli()}
	for _, r := range records {
		b.Keys = append(b.Keys, bytesOrNil(r.key))
		b.Values = append(b.Values, bytesOrNil(r.value))
	}
	return b
}

func bytesOrNil(text string) []byte {
	if text == "" {
		return nil
	}
	return []byte(text)
}

// send appends through the logs, as a producer's request does, and returns the offset that it got.
func (h *harness) send(a *catalog.Append) int64 {
	request := &partitionlog.Request{Appends: []*catalog.Append{a}, Size: a.Batch.Size()}
	h.logs.Append(request)
	<-request.Done()
	require.NoError(h, a.Err)
	return a.Offset
}

func (h *harness) sendKeyed(id topic.Partition, records ...record) {
	h.send(&catalog.Append{Partition: id, Batch: keyed(records...).Bytes()})
}

// fetch makes one read_committed fetch. It leaves aborted records out as Kafka's Java consumer does, by the
// list of aborted transactions and the markers that end them. It returns the offset to go on at.
func (h *harness) fetch(id topic.Partition, offset, maxBytes int64) (records []record, next int64, err error) {
	r := &partitionlog.Read{Partition: id, Offset: offset, MaxBytes: maxBytes, Oversize: true, Committed: true}
	if err := h.logs.Plan(h.Context(), r); err != nil {
		return nil, offset, err
	}
	if err := h.logs.Load(h.Context(), r); err != nil {
		return nil, offset, err
	}

	upcoming := slices.Clone(r.Aborts)
	isAborting := map[int64]bool{}
	next = offset
	for data := bytes.Join(r.Data, nil); len(data) > 0; {
		var b batch.Batch
		b, data, err = batch.Cut(data)
		require.NoError(h, err)
		require.NoError(h, b.Verify())
		require.Greater(h, b.EndOffset(), next)
		upcoming = slices.DeleteFunc(upcoming, func(abort batch.AbortedTransaction) bool {
			hasBegun := abort.First < b.EndOffset()
			if hasBegun {
				isAborting[abort.Producer] = true
			}
			return hasBegun
		})
		require.NoError(h, b.Records(func(read batch.Record) error {
			isAborted := b.Transactional() && isAborting[b.Producer()]
			switch {
			case b.Control():
				if isAbortMarker := read.Key[3] == 0; isAbortMarker {
					delete(isAborting, b.Producer())
				}
			case read.Offset >= offset && !isAborted:
				records = append(records, record{offset: read.Offset, key: string(read.Key), value: string(read.Value)})
			}
			return nil
		}))
		next = b.EndOffset()
	}
	return records, next, nil
}

// readAll returns a partition's committed records. The log's start must not move meanwhile.
func (h *harness) readAll(id topic.Partition) (records []record) {
	p := h.state(id)
	for offset := p.LogStartOffset; offset < p.LastStableOffset; {
		more, next, err := h.fetch(id, offset, 1<<20)
		require.NoError(h, err)
		records = append(records, more...)
		offset = next
	}
	return records
}
