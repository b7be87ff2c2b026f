// Package segment reads and writes Kafka log segments in a bucket, in the layout
// that docs/format.md describes and that Aiven's plugin shares.
//
// A segment is three objects, and exists once the last of them, its manifest,
// does. No byte is returned to a reader before it has passed every check that
// the manifest allows.
//
// The log is stored in chunks, each compressed and encrypted by itself if the
// format says so. It is checked and cached in blocks, which hold whole chunks
// if those are transformed. manifest.go has the stored document, and layout.go
// the checked form of it from which every byte's place is computed.
package segment

import "fmt"

// Meta is what Kafka knows of a segment. Ids are Kafka UUIDs in their text form.
type Meta struct {
	Topic            string          `json:"topic"`
	TopicID          string          `json:"topicId"`
	Partition        int32           `json:"partition"`
	ID               string          `json:"id"`
	StartOffset      int64           `json:"startOffset"`
	EndOffset        int64           `json:"endOffset"`
	MaxTimestampMs   int64           `json:"maxTimestampMs"`
	BrokerID         int32           `json:"brokerId"`
	EventTimestampMs int64           `json:"eventTimestampMs"`
	LeaderEpochs     map[int32]int64 `json:"leaderEpochs"`
	TxnIndexEmpty    *bool           `json:"txnIndexEmpty"` // nil before Kafka 4
}

// A Name places a segment in a bucket.
type Name struct {
	Prefix string
	Key    string // without the prefix and the suffix
}

// Name returns the name of m's segment under prefix.
func (m Meta) Name(prefix string) Name {
	key := fmt.Sprintf("%s-%s/%d/%020d-%s", m.Topic, m.TopicID, m.Partition, m.StartOffset, m.ID)
	return Name{Prefix: prefix, Key: key}
}

// String returns what the keys of the segment's objects begin with.
func (n Name) String() string { return n.Prefix + n.Key }

// Log returns the key of the object that holds the records.
func (n Name) Log() string { return n.String() + ".log" }

// Indexes returns the key of the object that holds the indexes.
func (n Name) Indexes() string { return n.String() + ".indexes" }

// Manifest returns the key of the manifest.
func (n Name) Manifest() string { return n.String() + manifestSuffix }

const manifestSuffix = ".rsm-manifest"

// An Index is one of a segment's indexes.
type Index int

// The indexes, in the order in which they are stored.
const (
	OffsetIndex Index = iota
	TimeIndex
	ProducerSnapshot
	LeaderEpochIndex
	TransactionIndex // the only one that a segment may lack
	IndexCount
)

var indexNames = [IndexCount]string{"offset", "timestamp", "producerSnapshot", "leaderEpoch", "transaction"}

// String returns the index's name in a manifest.
func (i Index) String() string { return indexNames[i] }

// IndexNamed reverses Index.String.
func IndexNamed(name string) (Index, bool) {
	for i := range IndexCount {
		if i.String() == name {
			return i, true
		}
	}
	return 0, false
}

// Limits on what is written, and on what a manifest can make a reader allocate.
const (
	// MaxChunkSize bounds a compressed or encrypted chunk, which is read whole.
	MaxChunkSize = 256 << 20
	// MaxIndexSize bounds each index.
	MaxIndexSize = 256 << 20
	// MaxLogSize is Kafka's own limit.
	MaxLogSize = 1<<31 - 1
	// MaxManifestSize bounds a manifest.
	MaxManifestSize = 16 << 20

	maxCompressedChunks = 1 << 21
)

// DefaultChunkSize is the chunk size unless one is set.
const DefaultChunkSize = 4 << 20

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }
