package partitionlog

import (
	"sort"

	"github.com/yarder-project/yarder/internal/kafka/batch"
)

// tailOverhead is what a cached batch costs beyond its bytes.
const tailOverhead = 96

// A tail is a partition's newest batches, in order. Markers leave gaps in it.
type tail []batch.Batch

// from returns the batches from the one that holds offset, as far as they lie below end
// and fit in room, or nothing if it lacks any of them. The first is returned whatever its size.
func (t tail) from(offset, end, room int64) (batches [][]byte, size, next int64) {
	i := sort.Search(len(t), func(i int) bool { return t[i].EndOffset() > offset })
	for next = offset; next < end; i++ {
		if i == len(t) || t[i].BaseOffset() > next {
			return nil, 0, offset
		} else if size > 0 && size+t[i].Size() > room {
			break
		}
		batches, size, next = append(batches, t[i]), size+t[i].Size(), t[i].EndOffset()
	}
	return batches, size, next
}

// tails bounds the tails of all partitions together. The oldest batch goes first.
type tails struct {
	queue []cached
	size  int64
}

type cached struct {
	view *view
	cost int64
}

func (t *tails) add(v *view, b batch.Batch, cost, limit int64) {
	v.tail, t.queue = append(v.tail, b), append(t.queue, cached{v, cost + tailOverhead})
	for t.size += cost + tailOverhead; t.size > limit; {
		oldest := t.queue[0]
		t.queue[0], oldest.view.tail[0] = cached{}, nil
		t.queue, oldest.view.tail, t.size = t.queue[1:], oldest.view.tail[1:], t.size-oldest.cost
	}
}
