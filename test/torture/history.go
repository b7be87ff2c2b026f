// Package torture runs clients against a cluster under faults, and checks what they saw.
package torture

import "sync"

// A Partition is a topic and an index.
type Partition struct {
	Topic string
	Index int32
}

// A Place is where a record is.
type Place struct {
	Partition
	Offset int64
}

// A Record is a value at a place.
type Record struct {
	Place
	Value string
}

// A Write is a record that a producer sent. Its value is unique, and its offset is -1 unless it was acknowledged.
type Write struct {
	Record
	// Producer sent its records in the order of their Numbers.
	Producer    string
	Number      int
	Transaction string // "" for none
}

// An Outcome is what a producer knows of its transaction.
type Outcome int

// The outcomes. A commit is asked for only once every write has been acknowledged.
const (
	Aborted Outcome = iota // no commit was asked for
	Unknown
	Committed
)

// A History is all that clients did and saw, at read_committed.
type History struct {
	mu       sync.Mutex
	Writes   []Write
	Outcomes map[string]Outcome
	// Reads has what each reader saw, in order. The members of a group count as one.
	Reads map[string][]Record
	// Final is every partition, read from its start after the faults have ended.
	Final []Record
}

// The readers. A group may repeat records, and the others may not.
const (
	Tail  = "tail"
	Group = "group"
)

// CopyTopic has each committed record of Sources once, put there by read-process-write loops.
const CopyTopic = "copy"

// Sources are the topics that are copied.
var Sources = []string{"plain", "transactions"}

// NewHistory returns an empty History.
func NewHistory() *History {
	return &History{Outcomes: map[string]Outcome{}, Reads: map[string][]Record{Tail: nil, Group: nil}}
}

func (h *History) with(work func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	work()
}
