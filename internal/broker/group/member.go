package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A member is guarded by its group's lock.
type member struct {
	id               string
	instanceID       *string // nil unless it is a static member
	clientID, host   string
	sessionTimeout   time.Duration
	rebalanceTimeout time.Duration
	protocols        []kmsg.JoinGroupRequestProtocol // in the order of its preference
	assignment       []byte
	joinOrder        int

	joinBytes, assignmentBytes int64 // as counted against the limits

	awaitingJoin chan<- Joined // set while its JoinGroup request waits for an answer
	awaitingSync chan<- Synced // set while its SyncGroup request waits for an answer
	synced       bool          // it has sent SyncGroup in this generation
	sessionTimer *time.Timer
}

// failWaiting answers any request of m's that is waiting, with err.
func (m *member) failWaiting(err error) {
	m.answerJoin(Joined{Err: err, MemberID: m.id})
	m.answerSync(Synced{Err: err})
}

// answerJoin does nothing unless a JoinGroup request is waiting.
func (m *member) answerJoin(answer Joined) {
	if m.awaitingJoin != nil {
		m.awaitingJoin <- answer
		m.awaitingJoin = nil
	}
}

// answerSync does nothing unless a SyncGroup request is waiting.
func (m *member) answerSync(answer Synced) {
	if m.awaitingSync != nil {
		m.awaitingSync <- answer
		m.awaitingSync = nil
	}
}

// metadata returns what m sent for a protocol, and whether m supports it.
func (m *member) metadata(protocol string) ([]byte, bool) {
	for _, p := range m.protocols {
		if p.Name == protocol {
			return p.Metadata, true
		}
	}
	return nil, false
}
