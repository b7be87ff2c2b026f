package partitionlog

import (
	"slices"
	"sort"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// tailOverhead is what a cached batch costs beyond its bytes.
const tailOverhead = 96

// A tail is the newest batches that this broker has appended to a partition, in order.
// It also has the control batches among them, whoever appended those. The appends of other brokers leave gaps in it.
type tail []batch.Batch

// find returns the batches from the one that holds offset, as far as they begin below end and fit in maxBytes.
// The first is returned whatever its size. If the tail lacks any of those batches, find returns none.
func (t tail) find(offset, end, maxBytes int64) (found tail) {
	first := t.search(offset)
	var size int64
	for i := first; offset < end; i++ {
		if i == len(t) || t[i].BaseOffset() > offset {
			return nil
		}
		size += t[i].Size()
		if i > first && size > maxBytes {
			break
		}
		found = t[first : i+1]
		offset = t[i].EndOffset()
	}
	return found
}

// search returns the index of the first batch that ends after offset.
func (t tail) search(offset int64) int {
	return sort.Search(len(t), func(i int) bool { return t[i].EndOffset() > offset })
}

// findInTail is tail.find for a partition. Records that compaction may have removed are not served. The caller holds mu.
func (l *Logs) findInTail(id topic.Partition, offset, end, maxBytes int64) tail {
	cached := l.partitions[id]
	if cached == nil || offset < cached.offsets.CompactedEnd {
		return nil
	}
	return cached.tail.find(offset, end, maxBytes)
}

// tailHas reports whether the tail cache can serve a read.
func (l *Logs) tailHas(r *Read) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.findInTail(r.Partition, r.Offset, r.End(), r.MaxBytes)) > 0
}

// readTail returns the batches that findInTail finds, with their size and the offset after them.
func (l *Logs) readTail(id topic.Partition, offset, end, maxBytes int64) (batches [][]byte, size, next int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	next = offset
	for _, b := range l.findInTail(id, offset, end, maxBytes) {
		batches = append(batches, b)
		size += b.Size()
		next = b.EndOffset()
	}
	return batches, size, next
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

// add puts a batch into a partition's tail, and evicts batches until the cache is within limit.
// A control batch may come before the batches that it follows, and may come twice.
func (c *tailCache) add(partition *cachedPartition, b batch.Batch, cost, limit int64) {
	place := len(partition.tail)
	if place > 0 && partition.tail[place-1].EndOffset() > b.BaseOffset() {
		place = partition.tail.search(b.BaseOffset())
		if partition.tail[place].BaseOffset() == b.BaseOffset() {
			return
		}
	}
	cost += tailOverhead
	partition.tail = slices.Insert(partition.tail, place, b)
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
