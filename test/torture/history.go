// Package torture runs clients against a cluster under faults, and checks what they saw.
//
// A run has three parts. Clients (clients_test.go) produce, read and copy records, and note all that they do and see in a
// History. Meanwhile a nemesis (faults_test.go) disturbs the brokers, PostgreSQL and the store. When the faults have ended,
// every partition is read once more, and Check (check.go) compares that final log with what the clients were told.
//
// One fault destroys the brokers and the database, and restores them from the bucket (disaster_test.go). That takes back
// some of what clients were told in the last moments, and window.go says exactly what.
package torture

import (
	"slices"
	"sync"
	"time"
)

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
	Producer string
	Number   int
	// Transaction is empty for a write outside a transaction.
	Transaction string
	// MayRepeat says that its producer is not idempotent, so it may be in the log twice, or out of order.
	MayRepeat bool

	AcknowledgedAt time.Time
	// MayHaveMoved says that it was acknowledged, and that a restore may have given it another offset since. Its own is then -1.
	MayHaveMoved bool
}

const unacknowledged = -1

func (w Write) acknowledged() bool { return w.Offset >= 0 }

func (w Write) transactional() bool { return w.Transaction != "" }

// An Outcome is what a producer knows of its transaction.
type Outcome int

// The outcomes. A commit is asked for only once every write has been acknowledged.
const (
	// Aborted means that the producer never asked for a commit.
	Aborted Outcome = iota
	// Unknown means that it asked for a commit and got an error, so either result is correct.
	Unknown
	// Committed means that the commit was acknowledged.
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

	// EndedAt has the time of each of Outcomes, and ReadAt that of each of Reads.
	EndedAt map[string]time.Time
	ReadAt  map[string][]time.Time
	// DoubtfulReads were made just before a restore, which may have taken them back.
	DoubtfulReads map[string][]Record

	// These are Writes, Reads and Final for TableTopic.
	Updates                []Update
	TableReads, FinalTable []TableRecord

	// Rows has those of IcebergTopics, and UpdateRows those of TableTopic, after the faults have ended.
	Rows, UpdateRows []Record

	// Deliveries and Acknowledgements are those of the share group.
	Deliveries       []Delivery
	Acknowledgements []Acknowledgement
	// windows has one entry for each restore.
	windows []window
}

// The readers. A group may repeat records, and the others may not.
const (
	Tail  = "tail"
	Group = "group"
)

// CopyTopic must come to hold each committed record of Sources exactly once. Read-process-write loops put them there.
const CopyTopic = "copy"

// Sources are the topics that are copied.
var Sources = []string{"plain", "transactions"}

// NewHistory returns an empty History.
func NewHistory() *History {
	return &History{
		Outcomes:      map[string]Outcome{},
		Reads:         map[string][]Record{Tail: nil, Group: nil},
		EndedAt:       map[string]time.Time{},
		ReadAt:        map[string][]time.Time{},
		DoubtfulReads: map[string][]Record{},
	}
}

// addReads notes what a reader has just been given.
func (h *History) addReads(reader string, records []Record, now time.Time) {
	h.Reads[reader] = append(h.Reads[reader], records...)
	h.ReadAt[reader] = append(h.ReadAt[reader], slices.Repeat([]time.Time{now}, len(records))...)
}

func (h *History) locked(work func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	work()
}
