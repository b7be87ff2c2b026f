package pack

// A writer that gets a run's batches out of order can still checksum each only once. It gathers every stretch of
// batches into shares of blocks (AppendToBlocks), and later adds the shares to the table in order (AddBlock).

import (
	"hash/crc32"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// AppendToBlocks adds the batch that begins at position in its run to the shares of the batches right before it.
// The positions of shares are counted from the start of the run.
func AppendToBlocks(shares []Block, position int64, b batch.Batch) []Block {
	if len(shares) == 0 || shares[len(shares)-1].Position/BlockSize != position/BlockSize {
		shares = append(shares, Block{Position: position, MaxTimestamp: noTimestamp})
	}
	last := &shares[len(shares)-1]
	last.Size += int64(len(b))
	last.CRC = crc32.Update(last.CRC, store.Castagnoli, b)
	last.End = b.EndOffset()
	last.MaxTimestamp = max(last.MaxTimestamp, b.MaxTimestamp())
	return shares
}

// AddBlock takes the run's next batches, as a share that AppendToBlocks has made.
func (t *TableBuilder) AddBlock(share Block) {
	index := t.size / BlockSize
	t.growTo(index + 1)
	block := &t.blocks[index]
	block.Size += share.Size
	block.CRC = store.JoinCRC(block.CRC, share.CRC, share.Size)
	block.End = share.End
	block.MaxTimestamp = max(block.MaxTimestamp, share.MaxTimestamp)
	t.size += share.Size
}

// CRC returns the CRC32C of all the batches that have been added.
func (t *TableBuilder) CRC() (crc uint32) {
	for _, block := range t.blocks {
		crc = store.JoinCRC(crc, block.CRC, block.Size)
	}
	return crc
}
