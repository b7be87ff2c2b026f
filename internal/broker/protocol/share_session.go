package protocol

// Share sessions
//
// A member of a share group has a session at each broker that it fetches from. The session remembers the member's partitions,
// so that a request names only those that have changed, and it numbers the requests by an epoch. It ends when the member closes
// it, or with the connection that opened it. The records that the member still holds are then released.

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/delivery"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// These are the epochs with which a member opens and closes its session.
	openShareEpoch  = 0
	closeShareEpoch = -1
	// maxShareMemberID is the length of a UUID, as in Kafka. A member's id is stored with each of its locks.
	maxShareMemberID = 36
	// shareSessionWeight is for how many partitions a session itself counts, with a further one for each shareIDBytes of its group's id.
	shareSessionWeight = 4
	shareIDBytes       = 256
	// shareReleaseTimeout bounds how long the end of a session waits for the catalog.
	shareReleaseTimeout = 2 * time.Second
)

type shareSessionKey struct{ group, member string }

// A namedPartition is a partition as a request names it. It need not exist.
type namedPartition struct {
	topic topic.ID
	index int32
}

// A shareSession serves one request at a time, which holds mu.
type shareSession struct {
	key      shareSessionKey
	consumer *delivery.Consumer
	// queued counts those who wait for mu. A long poll ends for them.
	queued atomic.Int32

	mu       sync.Mutex
	isClosed bool
	owner    *conn
	// epoch is the one that the next request must have.
	epoch      int32
	partitions []namedPartition
	// counted is its part of Server.sessionPartitions.
	counted int64
	// fetches makes each fetch begin at another partition.
	fetches int
}

// shareSessions has all of a broker's.
type shareSessions struct {
	mu    sync.Mutex // may be taken while a session's lock is held
	byKey map[shareSessionKey]*shareSession
	// byOwner has the sessions that each connection has opened.
	byOwner map[*conn]map[*shareSession]bool
}

func (s *shareSession) lock() {
	if s.mu.TryLock() {
		return
	}
	s.queued.Add(1)
	defer s.queued.Add(-1)
	s.consumer.Wake()
	s.mu.Lock()
}

func (s *Server) shareSettings(session *shareSession) group.Settings {
	return groupsView{s}.SettingsOf(session.key.group)
}

// checkShareRequest authorizes a request of a share session, and returns the session's key.
func (c *call) checkShareRequest(groupID, memberID *string) (shareSessionKey, error) {
	key := shareSessionKey{group: stringOrEmpty(groupID), member: stringOrEmpty(memberID)}
	if err := c.authorize(auth.Read, auth.Group(key.group)); err != nil {
		return key, err
	}
	if key.group == "" || key.member == "" || len(key.member) > maxShareMemberID {
		return key, kafkaerr.New(kerr.InvalidRequest, "a request needs a group's id, and a member's id of up to %d bytes", maxShareMemberID)
	}
	return key, nil
}

// enterShareSession locks the session that a request belongs to, and moves its epoch on. The caller must call leaveShareSession.
func (c *call) enterShareSession(key shareSessionKey, epoch int32) (*shareSession, error) {
	s := c.lockShareSession(key, epoch == openShareEpoch)
	switch {
	case s == nil:
		return nil, kafkaerr.New(kerr.ShareSessionNotFound, "this broker has no share session of the member")
	case epoch == openShareEpoch:
		// A member that opens its session anew keeps the records that it holds.
		s.partitions = nil
		c.shares.setOwner(s, c.conn)
	case epoch != s.epoch && epoch != closeShareEpoch:
		defer s.mu.Unlock()
		return nil, kafkaerr.New(kerr.InvalidShareSessionEpoch, "the share session expects epoch %d, not %d", s.epoch, epoch)
	}
	s.epoch = epoch%math.MaxInt32 + 1
	return s, nil
}

func (c *call) leaveShareSession(s *shareSession, epoch int32) {
	defer s.mu.Unlock()
	if epoch == closeShareEpoch {
		c.closeShareSession(s)
	}
}

// lockShareSession returns nil if there is no such session, unless it may create one.
func (c *call) lockShareSession(key shareSessionKey, mayCreate bool) *shareSession {
	for {
		c.shares.mu.Lock()
		s := c.shares.byKey[key]
		if s == nil && mayCreate {
			s = &shareSession{key: key, consumer: c.queues.NewConsumer(key.group, key.member)}
			c.shares.byKey[key] = s
		}
		c.shares.mu.Unlock()
		if s == nil {
			return nil
		}

		s.lock()
		if !s.isClosed {
			return s
		}
		s.mu.Unlock()
	}
}

// setOwner moves a locked session to a connection. With nil, it removes the session.
func (all *shareSessions) setOwner(s *shareSession, owner *conn) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byOwner[s.owner], s)
	if len(all.byOwner[s.owner]) == 0 {
		delete(all.byOwner, s.owner)
	}

	s.owner = owner
	switch {
	case owner == nil:
		delete(all.byKey, s.key)
	case all.byOwner[owner] == nil:
		all.byOwner[owner] = map[*shareSession]bool{s: true}
	default:
		all.byOwner[owner][s] = true
	}
}

// updateSharePartitions adds partitions to a locked session and removes others. It closes a session for which there is no room.
func (c *call) updateSharePartitions(s *shareSession, added, forgotten []namedPartition) error {
	isForgotten := map[namedPartition]bool{}
	for _, p := range forgotten {
		isForgotten[p] = true
	}
	s.partitions = distinct(append(s.partitions, added...))
	s.partitions = slices.DeleteFunc(s.partitions, func(p namedPartition) bool { return isForgotten[p] })

	weight := int64(shareSessionWeight + len(s.key.group)/shareIDBytes + len(s.partitions))
	growth := weight - s.counted
	s.counted = weight
	total := c.sessionPartitions.Add(growth)
	if limit := c.BufferBytes / bufferBytesPerSessionPartition; growth > 0 && total > limit {
		c.closeShareSession(s)
		if c.limitLog.Allow() {
			c.Log.Warn("refusing a share session, since sessions have too many partitions; raise --buffer-bytes",
				"client", c.clientID, "limit", limit)
		}
		return kafkaerr.New(kerr.ShareSessionLimitReached, "this broker's sessions have %d partitions, which is the limit", limit)
	}
	return nil
}

// closeShareSession ends a locked session.
func (s *Server) closeShareSession(session *shareSession) {
	if session.isClosed {
		return
	}
	session.isClosed = true
	s.shares.setOwner(session, nil)
	s.sessionPartitions.Add(-session.counted)

	ctx, cancel := context.WithTimeout(s.ctx, shareReleaseTimeout)
	defer cancel()
	if err := session.consumer.Close(ctx, s.shareSettings(session).ShareRules()); err != nil && s.limitLog.Allow() {
		s.Log.Warn("cannot release the records of a share session that has ended; their locks will run out",
			"group", truncate(session.key.group, maxLoggedName), "cause", err)
	}
}

// closeShareSessions ends the sessions that the connection has opened.
func (c *conn) closeShareSessions() {
	c.shares.mu.Lock()
	var owned []*shareSession
	for s := range c.shares.byOwner[c] {
		owned = append(owned, s)
	}
	c.shares.mu.Unlock()

	inParallel(len(owned), catalogWritesAtOnce, func(i int) {
		s := owned[i]
		s.lock()
		defer s.mu.Unlock()
		if s.owner == c {
			c.closeShareSession(s)
		}
	})
}
