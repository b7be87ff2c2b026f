package partitionlog

import (
	"sort"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// tailOverhead is what a cached batch costs beyond its bytes.
const tailOverhead = 96

// A tail is the newest batches that this broker has appended to a partition, in order.
// Control batches and the appends of other brokers leave gaps in it.
type tail []batch.Batch

// read returns the batches from the one that holds offset, as far as they begin below end and fit in
// maxBytes, with their size and the offset after them. The first is returned whatever its size.
// If the tail lacks any of those batches, read returns none.
func (t tail) read(offset, end, maxBytes int64) (batches [][]byte, size, next int64) {
	first := sort.Search(len(t), func(i int) bool { return t[i].EndOffset() > offset })
	next = offset
	for i := first; next < end; i++ {
		if i == len(t) || t[i].BaseOffset() > next {
			return nil, 0, offset
		}
		if size > 0 && size+t[i].Size() > maxBytes {
			break
		}
		batches = append(batches, t[i])
		size += t[i].Size()
		next = t[i].EndOffset()
	}
	return batches, size, next
}

// readTail is tail.read for a partition.
func (l *Logs) readTail(id topic.Partition, offset, end, maxBytes int64) (batches [][]byte, size, next int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	cached := l.partitions[id]
	if cached == nil {
		return nil, 0, offset
	}
	return cached.tail.read(offset, end, maxBytes)
}

// A tailCache bounds the tails of all partitions together. The oldest batch is evicted first.
type tailCache struct {
	entries []tailEntry // one for each cached batch, the oldest first
	size    int64
}

type tailEntry struct {
	partition *cachedPartition
	cost      int64
}

// add appends a batch to a partition's tail, and evicts batches until the cache is within limit.
func (c *tailCache) add(partition *cachedPartition, b batch.Batch, cost, limit int64) {
	cost += tailOverhead
	partition.tail = append(partition.tail, b)
	c.entries = append(c.entries, tailEntry{partition: partition, cost: cost})
	c.size += cost
	for c.size > limit {
		c.evictOldest()
	}
}

// evictOldest clears the elements that it drops, so that the slices' arrays do not keep them alive.
func (c *tailCache) evictOldest() {
	oldest := c.entries[0]
	c.entries[0] = tailEntry{}
	c.entries = c.entries[1:]
	c.size -= oldest.cost

	partition := oldest.partition
	partition.tail[0] = nil
	partition.tail = partition.tail[1:]
}
