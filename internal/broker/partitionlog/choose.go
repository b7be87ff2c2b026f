package partitionlog

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/storage/download"
	"github.com/yarder-project/yarder/internal/storage/pack"
)

// Planning a fetch by object
//
// A WAL file or a pack has a little of many partitions. A fetch that filled up with the first few partitions would need a
// sliver of every object, and so would each fetch after it. So a fetch goes through the objects instead, the oldest first,
// and takes from each all that its partitions want next. Those bytes lie together, and few GETs bring them.
//
// If that leaves the fetch's first partition with nothing, a quarter of the fetch begins at that partition's next extent. The
// caller rotates the partitions that got no room to the front, so none of them starves. It is only a quarter so that partitions
// which are behind gain on those ahead. Two sets of partitions that stayed apart would each download the objects that they share.
//
// What would come next, if the fetch had more room, is read ahead.

const (
	// maxGetsPerFetch bounds the requests that one fetch makes for its own records, and again those for reading ahead.
	maxGetsPerFetch = 256
	// maxReadAhead bounds what one fetch reads ahead. So does a quarter of the cache.
	maxReadAhead = 16 << 20
)

// A candidate is a Read, and the extents that it could take, from the one that holds its offset.
type candidate struct {
	read    *Read
	extents []catalog.Extent
	// taken is how many of the extents have been chosen.
	taken int
	// bytesLeft is how much more it may take.
	bytesLeft int64
}

func (c *candidate) next() *catalog.Extent { return &c.extents[c.taken] }

// hasNext reports whether there is another extent that the read could take. A segment is always read alone.
func (c *candidate) hasNext() bool {
	switch {
	case c.taken == len(c.extents), c.next().Base >= c.read.End():
		return false
	case c.taken == 0:
		return true
	default:
		return c.bytesLeft > 0 && !c.next().Kind.IsSegment() && !c.extents[0].Kind.IsSegment()
	}
}

// choose sets the extents that each candidate's read is to load, and those to read ahead.
func choose(candidates []*candidate, room, cacheBytes int64, isSequential bool) {
	// The downloads of one fetch must fit in the cache, or what it leaves of them is gone when the next one wants that.
	downloads := max(room, cacheBytes/2)
	forgetChoices(candidates)
	isFull := take(candidates, nil, &budget{records: room, downloads: downloads})

	first := slices.IndexFunc(candidates, func(c *candidate) bool { return c.taken > 0 || c.hasNext() })
	if first >= 0 && candidates[first].taken == 0 {
		forgetChoices(candidates)
		b := &budget{records: (room + 3) / 4, downloads: (downloads + 3) / 4}
		take(candidates, candidates[first].next(), b)
		b.records += room * 3 / 4
		b.downloads += downloads * 3 / 4
		isFull = take(candidates, nil, b)
	}
	for _, c := range candidates {
		c.read.located.extents = c.extents[:c.taken]
	}
	if !isSequential && !isFull {
		// This may be a look at one record, which nothing will follow.
		return
	}

	ahead := min(cacheBytes/4, maxReadAhead)
	reading := 0
	for _, c := range candidates {
		reading += min(c.taken, 1)
	}
	for _, c := range candidates {
		c.bytesLeft = max(c.read.MaxBytes, ahead/int64(max(reading, 1)))
		c.read.located.aheadBytes = c.bytesLeft
		if c.taken > 0 && isLargeRun(&c.extents[c.taken-1]) {
			// The rest of that run comes next, and loading it reads that ahead.
			ahead -= min(c.bytesLeft, c.extents[c.taken-1].Size)
		}
	}
	take(candidates, nil, &budget{records: ahead, downloads: ahead})
	for _, c := range candidates {
		c.read.located.ahead = c.extents[len(c.read.located.extents):c.taken]
	}
}

func forgetChoices(candidates []*candidate) {
	for _, c := range candidates {
		c.taken = 0
		c.bytesLeft = c.read.MaxBytes
	}
}

func isLargeRun(e *catalog.Extent) bool { return e.Kind == catalog.Pack && e.Size > pack.MaxWholeRun }

// take gives the candidates extents, in order of object, and reports whether the budget ran out before they did.
// If start is not nil, its object goes first from there on.
func take(candidates []*candidate, start *catalog.Extent, b *budget) (isFull bool) {
	queue := candidateQueue{start: start}
	for _, c := range candidates {
		if c.hasNext() {
			queue.candidates = append(queue.candidates, c)
		}
	}
	heap.Init(&queue)

	for queue.Len() > 0 {
		if b.isSpent() {
			return true
		}
		c := queue.candidates[0]
		size := plannedSize(c.next(), c.bytesLeft)
		fits := size <= c.bytesLeft || c.taken == 0
		if fits {
			b.spend(c.next(), size)
			c.bytesLeft -= size
			c.taken++
		}
		if fits && c.hasNext() {
			heap.Fix(&queue, 0)
		} else {
			heap.Pop(&queue)
		}
	}
	return false
}

// plannedSize returns how many bytes a read holds of an extent, if it has room for bytesLeft more.
// An extent of a WAL file is always loaded whole. Of a pack or a segment, a read takes only as much as it wants.
func plannedSize(e *catalog.Extent, bytesLeft int64) int64 {
	if e.Kind == catalog.Pack || e.Kind.IsSegment() {
		return min(e.Size, max(bytesLeft, 1))
	}
	return e.Size
}

// A budget is how many more bytes of records a fetch may take, and how many it may download for them.
type budget struct {
	records, downloads int64
	gets               int
	// ends has where the last extent that was taken from each object ends.
	ends map[int64]int64
}

func (b *budget) isSpent() bool {
	return b.records <= 0 || b.downloads <= 0 || b.gets >= maxGetsPerFetch
}

// spend takes size bytes of an extent from the budget, with an estimate of what downloading them will cost.
func (b *budget) spend(e *catalog.Extent, size int64) {
	b.records -= size
	switch {
	case e.ControlBatch != nil, e.State.AwaitsUpload():
		return
	case isLargeRun(e), e.Kind.IsSegment():
		b.downloads -= max(size, pack.BlockSize)
	default:
		b.downloads -= e.Size
	}

	if b.ends == nil {
		b.ends = map[int64]int64{}
	}
	end, isKnown := b.ends[e.Object]
	gap := e.Position - end
	switch {
	case !isKnown, gap > download.MaxGap:
		b.gets++
	case gap > 0:
		b.downloads -= gap
	}
	b.ends[e.Object] = max(end, e.Position+e.Size)
}

// A candidateQueue is a heap of candidates, in the order in which their next extents are to be taken.
type candidateQueue struct {
	candidates []*candidate
	start      *catalog.Extent
}

// rank orders the kinds of extent. Packs and segments have older records than WAL files, though their ids may be higher.
func (q *candidateQueue) rank(e *catalog.Extent) int {
	switch {
	case e.ControlBatch != nil:
		return 0
	case q.start != nil && e.Object == q.start.Object && e.Position >= q.start.Position:
		return 1
	case e.Kind != catalog.WAL:
		return 2
	default:
		return 3
	}
}

func (q *candidateQueue) Len() int { return len(q.candidates) }

func (q *candidateQueue) Less(i, j int) bool {
	a := q.candidates[i].next()
	b := q.candidates[j].next()
	return cmp.Or(cmp.Compare(q.rank(a), q.rank(b)), cmp.Compare(a.Object, b.Object), cmp.Compare(a.Position, b.Position)) < 0
}

func (q *candidateQueue) Swap(i, j int) {
	q.candidates[i], q.candidates[j] = q.candidates[j], q.candidates[i]
}

func (q *candidateQueue) Push(c any) { q.candidates = append(q.candidates, c.(*candidate)) }

func (q *candidateQueue) Pop() any {
	last := q.candidates[len(q.candidates)-1]
	q.candidates = q.candidates[:len(q.candidates)-1]
	return last
}
