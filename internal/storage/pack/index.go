package pack

import (
	"encoding/json"
	"fmt"
	"hash/crc32"

	"github.com/klauspost/compress/zstd"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// The index is JSON in one zstd frame. The footer, which ends the pack, is
//
//	size of the index (4) | CRC32C of the index (4) | version (1) | "YPAK"
const (
	// Version is that of the format.
	Version = 1
	// FooterSize is how much of a pack's end IndexSize needs.
	FooterSize = 13

	magic           = "YPAK"
	footerCRCAt     = 4
	footerVersionAt = 8
	footerMagicAt   = 9

	// maxIndexBytes bounds an index, both as it is stored and as JSON.
	maxIndexBytes = 128 << 20
)

// An Index says what a pack holds.
type Index struct {
	// WrittenAt is in Unix milliseconds, by the catalog's clock.
	WrittenAt int64 `json:"writtenAt"`
	Runs      []Run `json:"runs"`
}

// A Run is a range of one partition's offsets, and its place in a pack.
type Run struct {
	Topic     string `json:"topic"`
	TopicID   string `json:"topicId"`
	Partition int32  `json:"partition"`
	// Base is its first offset, and End is the offset after its last. Its first batch may begin after Base.
	Base int64 `json:"baseOffset"`
	End  int64 `json:"endOffset"`
	// LogStartOffset is the partition's when the pack was written. Records below it had been deleted.
	LogStartOffset int64 `json:"logStartOffset,omitempty"`
	// CompactedEnd is the offset below which compaction may have removed records of the run, or 0 if it has removed none.
	CompactedEnd int64 `json:"compactedEnd,omitempty"`
	MaxTimestamp int64 `json:"maxTimestamp"`
	// Epochs are the leader epochs that gave its offsets. The first starts at Base.
	Epochs []Epoch `json:"leaderEpochs"`
	// Aborts are the aborted transactions that overlap it, and had ended when it was written.
	Aborts []Abort `json:"abortedTransactions,omitempty"`
	// LastStableOffset is nil if all its transactions had ended by then, which is so unless it was migrated from another cluster.
	// Otherwise it is the first offset of the oldest that had not. Those that were aborted later are listed by later runs.
	LastStableOffset *int64 `json:"lastStableOffset,omitempty"`

	// Position is where its batches begin, and Size is their bytes. Its table follows them.
	Position int64 `json:"position"`
	Size     int64 `json:"size"`
}

// An Epoch is a batch.Epoch as it is stored. Each converts to the other.
type Epoch struct {
	Number int32 `json:"epoch"`
	Start  int64 `json:"startOffset"`
}

// An Abort is a batch.AbortedTransaction as it is stored. Each converts to the other.
type Abort struct {
	Producer         int64 `json:"producerId"`
	First            int64 `json:"firstOffset"`
	Last             int64 `json:"lastOffset"`
	LastStableOffset int64 `json:"lastStableOffset"`
}

// Encode returns the end of a pack: the index and the footer.
func (x Index) Encode() ([]byte, error) {
	text, err := json.Marshal(x)
	if err != nil {
		return nil, err
	}
	if len(text) > maxIndexBytes {
		return nil, fmt.Errorf("the index of %d runs has %d bytes, and a pack's may have %d", len(x.Runs), len(text), maxIndexBytes)
	}

	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return nil, err
	}
	data := encoder.EncodeAll(text, nil)
	crc := crc32.Checksum(data, store.Castagnoli)
	data = be.AppendUint32(data, uint32(len(data)))
	data = be.AppendUint32(data, crc)
	data = append(data, Version)
	return append(data, magic...), nil
}

// IndexSize returns how much of a pack's end ParseIndex needs. tail is at least the pack's last FooterSize bytes.
func IndexSize(tail []byte) (int64, error) {
	if len(tail) < FooterSize {
		return 0, store.Errorf(store.Corrupt, "%d bytes are too few for a pack", len(tail))
	}
	footer := tail[len(tail)-FooterSize:]
	size := int64(be.Uint32(footer))
	switch {
	case string(footer[footerMagicAt:]) != magic:
		return 0, store.Errorf(store.Corrupt, "it does not end as a pack does, so it may have been cut short")
	case footer[footerVersionAt] != Version:
		return 0, store.Errorf(store.Permanent, "it is a pack of version %d, and this release reads %d", footer[footerVersionAt], Version)
	case size > maxIndexBytes:
		return 0, store.Errorf(store.Corrupt, "its index claims %d bytes, and a pack's may have %d", size, maxIndexBytes)
	}
	return size + FooterSize, nil
}

// ParseIndex decodes the index of a pack of packSize bytes, from at least its last IndexSize bytes.
func ParseIndex(tail []byte, packSize int64) (Index, error) {
	size, err := IndexSize(tail)
	if err != nil {
		return Index{}, err
	}
	if size > int64(len(tail)) {
		return Index{}, store.Errorf(store.Corrupt, "its index claims %d bytes where there are %d", size, len(tail))
	}
	footer := tail[len(tail)-FooterSize:]
	data := tail[int64(len(tail))-size : len(tail)-FooterSize]
	if crc32.Checksum(data, store.Castagnoli) != be.Uint32(footer[footerCRCAt:]) {
		return Index{}, store.Errorf(store.Corrupt, "its index does not match its checksum")
	}

	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxIndexBytes))
	if err != nil {
		return Index{}, err
	}
	defer decoder.Close()

	var index Index
	text, err := decoder.DecodeAll(data, nil)
	if err == nil {
		err = json.Unmarshal(text, &index)
	}
	if err == nil {
		err = index.check(packSize - size)
	}
	if err != nil {
		return Index{}, store.Errorf(store.Corrupt, "its index is malformed: %w", err)
	}
	return index, nil
}

// check makes sure that the runs fill the pack up to the index, so that a reader can trust their positions and sizes.
func (x Index) check(indexPosition int64) error {
	var position int64
	for i, run := range x.Runs {
		hasOffsets := 0 <= run.Base && run.Base < run.End && len(run.Epochs) > 0
		isInPlace := run.Position == position && 0 < run.Size && run.Size < indexPosition-position
		if !hasOffsets || !isInPlace {
			return fmt.Errorf("run %d has impossible offsets or an impossible place", i+1)
		}
		position += StoredSize(run.Size)
	}
	if position != indexPosition {
		return fmt.Errorf("the runs end at byte %d, and the index begins at %d", position, indexPosition)
	}
	return nil
}
