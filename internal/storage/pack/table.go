package pack

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"sort"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// BlockSize divides a run into blocks. Block i is the batches that begin in the run's i-th BlockSize bytes.
// So a block holds whole batches, and the size of a run tells how long its table is.
const BlockSize = 256 << 10

// A table is an entry for each block, and then a CRC32C of the run's position and the entries. An entry is
//
//	size (4) | CRC32C (4) | offset after the last batch (8) | greatest timestamp (8)
const (
	entryCRCAt       = 4
	entryEndAt       = 8
	entryTimestampAt = 16
	entrySize        = 24
	crcSize          = 4
)

const noTimestamp = -1

var be = binary.BigEndian

// A Block is consecutive batches of a run, under one checksum.
type Block struct {
	// Position is where it begins in the pack.
	Position, Size int64
	// End is the offset after its last batch.
	End          int64
	MaxTimestamp int64
	CRC          uint32
}

// Verify checks the bytes that were read for the block.
func (b Block) Verify(data []byte) error {
	if int64(len(data)) != b.Size || crc32.Checksum(data, store.Castagnoli) != b.CRC {
		return store.Errorf(store.Corrupt, "the block of %d bytes at %d does not match its checksum", b.Size, b.Position)
	}
	return nil
}

// A Table is the blocks of a run that have batches, in order. It is never empty.
type Table []Block

// From returns the blocks from the first that has a batch which ends after offset.
func (t Table) From(offset int64) Table {
	return t[sort.Search(len(t), func(i int) bool { return t[i].End > offset }):]
}

func blockCount(runSize int64) int64 { return (runSize + BlockSize - 1) / BlockSize }

// TableSize returns the size of the table that follows runSize bytes of batches.
func TableSize(runSize int64) int64 { return blockCount(runSize)*entrySize + crcSize }

// StoredSize returns how much of a pack a run takes, with its table.
func StoredSize(runSize int64) int64 { return runSize + TableSize(runSize) }

// tableCRC includes the position, so that a table which was read from the wrong place fails too.
func tableCRC(position int64, entries []byte) uint32 {
	crc := crc32.Checksum(be.AppendUint64(nil, uint64(position)), store.Castagnoli)
	return crc32.Update(crc, store.Castagnoli, entries)
}

// ParseTable decodes the table of the run whose batches are the runSize bytes at position.
func ParseTable(data []byte, position, runSize int64) (Table, error) {
	damaged := func(why string) error {
		return store.Errorf(store.Corrupt, "the table of the run of %d bytes at %d %s", runSize, position, why)
	}
	if runSize <= 0 || int64(len(data)) != TableSize(runSize) {
		return nil, damaged("has the wrong length")
	}
	entries := data[:len(data)-crcSize]
	if be.Uint32(data[len(entries):]) != tableCRC(position, entries) {
		return nil, damaged("does not match its checksum")
	}

	table := make(Table, 0, blockCount(runSize))
	next := position
	for entry := range slices.Chunk(entries, entrySize) {
		block := Block{
			Position:     next,
			Size:         int64(be.Uint32(entry)),
			CRC:          be.Uint32(entry[entryCRCAt:]),
			End:          int64(be.Uint64(entry[entryEndAt:])),
			MaxTimestamp: int64(be.Uint64(entry[entryTimestampAt:])),
		}
		next += block.Size
		// No batch begins in a block that a large batch covers.
		if block.Size > 0 {
			table = append(table, block)
		}
	}
	if next != position+runSize {
		return nil, damaged("does not add up to that size")
	}
	return table, nil
}

// VerifyRun checks a whole run, given the StoredSize bytes at position, and returns its batches.
func VerifyRun(stored []byte, position, runSize int64) (batches []byte, err error) {
	if runSize <= 0 || int64(len(stored)) != StoredSize(runSize) {
		return nil, store.Errorf(store.Corrupt, "the run of %d bytes at %d is cut short", runSize, position)
	}
	table, err := ParseTable(stored[runSize:], position, runSize)
	if err != nil {
		return nil, err
	}
	for _, block := range table {
		from := block.Position - position
		if err := block.Verify(stored[from : from+block.Size]); err != nil {
			return nil, err
		}
	}
	return stored[:runSize], nil
}

// A TableBuilder makes the table of a run from its batches. The zero value is ready for the first.
type TableBuilder struct {
	blocks []Block
	size   int64
}

// Add takes the run's next batch.
func (t *TableBuilder) Add(b batch.Batch) {
	index := t.size / BlockSize
	t.growTo(index + 1)
	block := &t.blocks[index]
	block.Size += int64(len(b))
	block.CRC = crc32.Update(block.CRC, store.Castagnoli, b)
	block.End = b.EndOffset()
	block.MaxTimestamp = max(block.MaxTimestamp, b.MaxTimestamp())
	t.size += int64(len(b))
}

func (t *TableBuilder) growTo(blocks int64) {
	for int64(len(t.blocks)) < blocks {
		t.blocks = append(t.blocks, Block{MaxTimestamp: noTimestamp})
	}
}

// Size returns the bytes of the batches that have been added.
func (t *TableBuilder) Size() int64 { return t.size }

// MaxTimestamp returns the greatest timestamp of those batches, or -1.
func (t *TableBuilder) MaxTimestamp() int64 {
	greatest := int64(noTimestamp)
	for _, block := range t.blocks {
		greatest = max(greatest, block.MaxTimestamp)
	}
	return greatest
}

// Encode returns the table, for a run that begins at position in its pack.
func (t *TableBuilder) Encode(position int64) []byte {
	t.growTo(blockCount(t.size))
	data := make([]byte, 0, TableSize(t.size))
	for _, block := range t.blocks {
		data = be.AppendUint32(data, uint32(block.Size))
		data = be.AppendUint32(data, block.CRC)
		data = be.AppendUint64(data, uint64(block.End))
		data = be.AppendUint64(data, uint64(block.MaxTimestamp))
	}
	return be.AppendUint32(data, tableCRC(position, data))
}
