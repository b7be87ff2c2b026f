package pack

import "github.com/yarder-project/yarder/internal/storage/download"

// MaxWholeRun is the size up to which a reader downloads a run whole, with its table. A larger one is read by its blocks.
const MaxWholeRun = 2 << 20

// RunRange returns the batches of a run, which are the size bytes at position, with the table that follows them.
func RunRange(key string, position, size int64) download.Range {
	return download.Range{Key: key, Position: position, Size: StoredSize(size)}
}

// TableRange returns the table of that run.
func TableRange(key string, position, size int64) download.Range {
	return download.Range{Key: key, Position: position + size, Size: TableSize(size)}
}

// FirstRange returns what must be downloaded first to read that run.
func FirstRange(key string, position, size int64) download.Range {
	if size > MaxWholeRun {
		return TableRange(key, position, size)
	}
	return RunRange(key, position, size)
}

// Ranges returns a range for each block.
func (t Table) Ranges(key string) []download.Range {
	ranges := make([]download.Range, len(t))
	for i, block := range t {
		ranges[i] = download.Range{Key: key, Position: block.Position, Size: block.Size}
	}
	return ranges
}

// First returns as many of the first blocks as it takes to have size bytes. That is at least one, if there is any.
func (t Table) First(size int64) Table {
	for i, block := range t {
		size -= block.Size
		if size <= 0 {
			return t[:i+1]
		}
	}
	return t
}

// OffsetBefore returns an offset below which no record's timestamp is millis or more. It is 0 if the first block may have one.
func (t Table) OffsetBefore(millis int64) (offset int64) {
	for _, block := range t {
		if block.MaxTimestamp >= millis {
			break
		}
		offset = block.End
	}
	return offset
}
