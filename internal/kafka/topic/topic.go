// Package topic says what a topic is: its name, its id and its settings. Names and settings are checked
// by Kafka's rules, so that a client is refused here what Kafka would refuse it.
package topic

import (
	"crypto/rand"
	"encoding/base64"
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// MaxPartitions is the most that one topic may have.
const MaxPartitions = 100_000

// An ID is a Kafka UUID.
type ID [16]byte

// NewID returns a random ID. As in Kafka, it is never zero, and its text never begins with '-' as a flag does.
func NewID() ID {
	for {
		var id ID
		rand.Read(id[:])
		if id != (ID{}) && id.String()[0] != '-' {
			return id
		}
	}
}

func (id ID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// ParseID reverses ID.String. It refuses the zero ID, which Kafka uses for no topic.
func ParseID(text string) (id ID, ok bool) {
	data, err := base64.RawURLEncoding.DecodeString(text)
	copy(id[:], data)
	// Encoding it again shows whether the text had the right length.
	return id, err == nil && id.String() == text && id != ID{}
}

// A Topic describes one topic. It is never changed once other goroutines can see it.
type Topic struct {
	ID   ID
	Name string
	// Number stands for the ID in the catalog's keys. No other topic ever gets it.
	Number     int64
	Partitions int32
	Settings   Settings
	// EpochBase is 0 unless the topic has been migrated from another cluster. It is then above all leader epochs
	// of that cluster, and is added to those that the topic has here.
	EpochBase int32
	// Following says that it is still being copied from there, and takes no producer's records.
	Following bool
}

// GroupOffsets is where Kafka keeps groups' offsets. Here the catalog does, and the
// topic is there only because clients look for it: it is always empty.
const GroupOffsets = "__consumer_offsets"

// Internal reports whether the topic is the broker's own.
func (t *Topic) Internal() bool { return t.Name == GroupOffsets }

// A Partition is a topic's Number and a partition's index, in one key.
type Partition int64

// indexBits is how many of a Partition's low bits hold the index. The catalog stores these keys, so it must not change.
const indexBits = 20

// Partition returns the key of one of t's partitions.
func (t *Topic) Partition(index int32) Partition {
	return Partition(t.Number<<indexBits | int64(index))
}

// Topic returns the topic's Number.
func (p Partition) Topic() int64 { return int64(p) >> indexBits }

// Index returns the number that clients know the partition by.
func (p Partition) Index() int32 { return int32(p & (1<<indexBits - 1)) }

var legalName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// CheckName fails for a name that Kafka refuses.
func CheckName(name string) error {
	if !legalName.MatchString(name) || name == "." || name == ".." {
		return kafkaerr.New(kerr.InvalidTopicException,
			"a topic's name has 1 to 249 letters, digits, '.', '_' or '-', and is not '.' or '..'; this one is %.300q", name)
	}
	return nil
}
