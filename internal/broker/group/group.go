package group

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/panics"
)

// A State is where a group stands, by Kafka's name for it.
type State string

// The states.
const (
	Empty      State = "Empty"
	Preparing  State = "PreparingRebalance"  // waiting for members to join
	Completing State = "CompletingRebalance" // waiting for the leader's assignment
	Stable     State = "Stable"
	Dead       State = "Dead" // how a group that does not exist is described
)

type group struct {
	*Coordinator
	term            int64
	mu              sync.Mutex // guards all that follows, and the members
	lease           catalog.Lease
	loaded, dropped bool
	exists          bool
	catalog.Group

	state    State
	protocol string
	leader   *member
	members  map[string]*member
	static   map[string]*member     // by instance id
	invited  map[string]*time.Timer // ids given out, and not yet joined with
	arrivals int

	memberBytes int64 // the sum of the members' joinBytes and assignmentBytes
	charged     int64 // its part of the broker's total
	allowance   int64 // the size that it may have whatever the limits, if it was loaded with members

	phase     *time.Timer // ends the present phase of a rebalance
	gathering time.Time   // until when a first rebalance may be put off; zero for any other
}

type member struct {
	id                 string
	instance           *string
	clientID, host     string
	session, rebalance time.Duration
	protocols          []kmsg.JoinGroupRequestProtocol
	assignment         []byte
	arrival            int

	joinBytes, assignmentBytes int64 // as counted against the limits

	joining chan<- Joined // set while its JoinGroup waits
	syncing chan<- Synced // and its SyncGroup
	synced  bool          // in this generation
	expiry  *time.Timer
}

// after runs work under the group's lock once d has passed, if *slot still holds its timer.
func (g *group) after(slot **time.Timer, d time.Duration, work func()) {
	stop(slot)
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		_, err := g.locked(func() error {
			return panics.Catch(func() error {
				if *slot == timer && g.ctx.Err() == nil {
					work()
				}
				return nil
			})
		})
		if err != nil {
			g.Log.Error("a group's timer failed", "group", g.ID, "cause", err)
		}
	})
	*slot = timer
}

func stop(slot **time.Timer) {
	if *slot != nil {
		(*slot).Stop()
		*slot = nil
	}
}

// find returns the member that a request comes from.
func (g *group) find(id string, instance *string) (*member, error) {
	m := g.members[id]
	if instance != nil {
		if holder := g.static[*instance]; holder == nil {
			return nil, kerr.UnknownMemberID
		} else if holder != m {
			return nil, kerr.FencedInstanceID
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, nil
}

// current is find for a request that names a generation.
func (g *group) current(id string, instance *string, generation int32) (*member, error) {
	m, err := g.find(id, instance)
	if err == nil && generation != g.Generation {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

// inOrder returns the members, the oldest first.
func (g *group) inOrder() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return cmp.Compare(a.arrival, b.arrival) })
}

// heard renews m's session. It does not run out while m waits for the group.
func (g *group) heard(m *member) {
	g.after(&m.expiry, m.session, func() {
		if m.joining != nil || m.syncing != nil {
			g.heard(m)
			return
		}
		g.remove(m)
		g.departed("the session of " + m.id + " ran out")
	})
}

func (g *group) remove(m *member) {
	m.release(kerr.UnknownMemberID)
	stop(&m.expiry)
	delete(g.members, m.id)
	g.memberBytes -= m.joinBytes + m.assignmentBytes
	if m.instance != nil {
		delete(g.static, *m.instance)
	}
	if g.leader == m {
		g.leader = nil
	}
}

// release fails any request of m's that is waiting.
func (m *member) release(err error) {
	m.answerJoin(Joined{Err: err, MemberID: m.id})
	m.answerSync(Synced{Err: err})
}

func (m *member) answerJoin(answer Joined) {
	if m.joining != nil {
		m.joining <- answer
		m.joining = nil
	}
}

func (m *member) answerSync(answer Synced) {
	if m.syncing != nil {
		m.syncing <- answer
		m.syncing = nil
	}
}

func (m *member) metadata(protocol string) ([]byte, bool) {
	for _, p := range m.protocols {
		if p.Name == protocol {
			return p.Metadata, true
		}
	}
	return nil, false
}
