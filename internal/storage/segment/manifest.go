package segment

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	manifestVersion  = "1"
	checksumsVersion = 1
	fixedChunks      = "fixed"
	variableChunks   = "variable"
)

// manifest is the JSON document. Aiven's plugin refuses a field that it does not
// know anywhere but inside Metadata.
type manifest struct {
	Version     string           `json:"version"`
	Chunks      chunkIndex       `json:"chunkIndex"`
	Indexes     map[string]*span `json:"segmentIndexes"`
	Compression bool             `json:"compression"`
	Encryption  *encryption      `json:"encryption,omitempty"`
	Metadata    metadata         `json:"remoteLogSegmentMetadata"`
}

func parseManifest(data []byte) (*manifest, error) {
	var m manifest
	if err := json.Unmarshal(data, &m); err != nil {
		return nil, damaged("it is not a manifest: %.200s", err)
	}
	if !utf8.Valid(data) {
		return nil, damaged("it is not UTF-8")
	}
	if m.Version != manifestVersion {
		return nil, fmt.Errorf("it has version %.20q, and this release reads version %q", m.Version, manifestVersion)
	}
	sums := m.Metadata.Checksums
	switch {
	case sums == nil: // Aiven's plugin writes none.
	case sums.Version != checksumsVersion:
		return nil, fmt.Errorf("its checksums have version %d, and this release reads version %d", sums.Version, checksumsVersion)
	case sums.Manifest != m.sum():
		return nil, damaged("its fields do not match their checksum")
	}
	return &m, nil
}

type chunkIndex struct {
	Type            string `json:"type"`
	ChunkSize       int64  `json:"originalChunkSize"`
	FileSize        int64  `json:"originalFileSize"`
	StoredSize      *int64 `json:"transformedChunkSize,omitempty"`
	FinalStoredSize *int64 `json:"finalTransformedChunkSize,omitempty"`
	StoredSizes     []byte `json:"transformedChunks,omitempty"`
}

// A span is a range of bytes in an object.
type span struct {
	Position int64 `json:"position"`
	Size     int64 `json:"size"`
}

func (s span) end() int64 { return s.Position + s.Size }

type encryption struct {
	DataKey string `json:"dataKey"`
	AAD     []byte `json:"aad"`
}

type metadata struct {
	Segment struct {
		Where struct {
			TopicID string `json:"topicId"`
			Named   struct {
				Topic     string `json:"topic"`
				Partition int32  `json:"partition"`
			} `json:"topicPartition"`
		} `json:"topicIdPartition"`
		ID string `json:"id"`
	} `json:"remoteLogSegmentId"`
	StartOffset      int64           `json:"startOffset"`
	EndOffset        int64           `json:"endOffset"`
	MaxTimestampMs   int64           `json:"maxTimestampMs"`
	BrokerID         int32           `json:"brokerId"`
	EventTimestampMs int64           `json:"eventTimestampMs"`
	LeaderEpochs     map[int32]int64 `json:"segmentLeaderEpochs"`
	TxnIndexEmpty    *bool           `json:"txnIdxEmpty,omitempty"`
	Checksums        *checksums      `json:"yarder,omitempty"`
}

func metadataOf(m Meta) metadata {
	out := metadata{
		StartOffset:      m.StartOffset,
		EndOffset:        m.EndOffset,
		MaxTimestampMs:   m.MaxTimestampMs,
		BrokerID:         m.BrokerID,
		EventTimestampMs: m.EventTimestampMs,
		LeaderEpochs:     map[int32]int64{},
		TxnIndexEmpty:    m.TxnIndexEmpty,
	}
	maps.Copy(out.LeaderEpochs, m.LeaderEpochs)
	out.Segment.ID = m.ID
	out.Segment.Where.TopicID = m.TopicID
	out.Segment.Where.Named.Topic = m.Topic
	out.Segment.Where.Named.Partition = m.Partition
	return out
}

// checksums is all that Yarder adds to the format. An encrypted segment has only
// the one over the manifest: its tags do the work, and a CRC would leak plaintext.
type checksums struct {
	Version   int    `json:"version"`
	BlockSize int64  `json:"blockSize"`
	Log       []byte `json:"log,omitempty"`     // a CRC32C for each block of the segment file
	Indexes   []byte `json:"indexes,omitempty"` // a CRC32C for each of the five indexes
	Manifest  uint32 `json:"manifest"`
}

// sum returns the CRC32C of the manifest's fields, as docs/format.md defines it.
// It covers values, not their spelling, and leaves out the data key, which checks
// itself and may be wrapped anew.
func (m *manifest) sum() uint32 {
	var data []byte
	numbers := func(values ...int64) {
		for _, v := range values {
			data = binary.BigEndian.AppendUint64(data, uint64(v))
		}
	}
	texts := func(values ...string) {
		for _, v := range values {
			numbers(int64(len(v)))
			data = append(data, v...)
		}
	}
	optional := func(v *int64) int64 {
		if v == nil {
			return -1
		}
		return *v
	}
	flag := func(set bool) int64 {
		if set {
			return 1
		}
		return 0
	}

	c := m.Chunks
	texts(c.Type, string(c.StoredSizes))
	numbers(c.ChunkSize, c.FileSize, optional(c.StoredSize), optional(c.FinalStoredSize))
	for _, name := range indexNames {
		if s := m.Indexes[name]; s != nil {
			numbers(s.Position, s.Size)
		} else {
			numbers(-1, -1)
		}
	}
	numbers(flag(m.Compression), flag(m.Encryption != nil))
	if m.Encryption != nil {
		texts(string(m.Encryption.AAD))
	}
	meta := m.Metadata
	where := meta.Segment.Where
	texts(where.TopicID, where.Named.Topic, meta.Segment.ID)
	numbers(int64(where.Named.Partition), meta.StartOffset, meta.EndOffset)
	numbers(meta.MaxTimestampMs, int64(meta.BrokerID), meta.EventTimestampMs)
	numbers(int64(len(meta.LeaderEpochs)))
	for _, epoch := range slices.Sorted(maps.Keys(meta.LeaderEpochs)) {
		numbers(int64(epoch), meta.LeaderEpochs[epoch])
	}
	numbers(meta.Checksums.BlockSize)
	texts(string(meta.Checksums.Log), string(meta.Checksums.Indexes))
	return crc32.Checksum(data, store.Castagnoli)
}
