package protocol

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Fetch sessions (KIP-227)
//
// With a session, a client names only the partitions whose offsets have changed, and is told only of those that have news.
// A session belongs to its connection, and ends with it. Clients begin a new one after any failure of a connection anyway.
//
// A session's request is first made whole again, and is then served like any other. But if the last one found every partition
// at its end and nothing has happened since, the fetch only waits. So an idle consumer costs the same for any number of partitions.

const (
	// These are the epochs with which a client begins a session, and with which it ends one or asks for none.
	newSessionEpoch = 0
	noSessionEpoch  = -1
	// All sessions together may have a partition for each so many bytes of --buffer-bytes. Past that, clients are given none.
	bufferBytesPerSessionPartition = 128
	// maxQuietTime is how long a session trusts that no news means no change. It then looks at every partition again.
	maxQuietTime = 10 * time.Second
)

type fetchSession struct {
	id int32
	// nextEpoch is the one that the next request must have.
	nextEpoch int32
	byTopicID bool
	// partitions are in the order in which they were added. byKey has the same.
	partitions []*sessionPartition
	byKey      map[sessionKey]*sessionPartition
	// counted is its part of Server.sessionPartitions.
	counted int64

	// woken and stopWatching are the watch of the last fetch that looked at the partitions.
	woken        <-chan struct{}
	stopWatching func()
	// lookedAt is when that fetch began, and cacheChanges what Server.cacheChanges was then.
	lookedAt     time.Time
	cacheChanges int64
	// isQuiet says that it found nothing to tell, and that no request has changed the session since.
	isQuiet bool
}

type sessionKey struct {
	topic   string
	topicID [16]byte
	index   int32
}

type sessionPartition struct {
	sessionKey
	wanted kmsg.FetchRequestTopicPartition
	// told is what the client has been told of the partition's offsets, unless it is nil.
	told *toldOffsets
}

type toldOffsets struct{ highWatermark, lastStableOffset, logStartOffset int64 }

// updateSession applies a request to the connection's session. It returns nil if the request is to be served without one.
func (c *call) updateSession(request *kmsg.FetchRequest) (*fetchSession, error) {
	if c.version < fetchSessionVersion {
		return nil, nil
	}
	isFull := request.SessionEpoch == newSessionEpoch || request.SessionEpoch == noSessionEpoch
	switch {
	case request.SessionEpoch == noSessionEpoch:
		if c.session != nil && c.session.id == request.SessionID {
			c.closeSession()
		}
		return nil, nil
	case isFull:
		c.closeSession()
		c.session = &fetchSession{
			id:           1 + rand.Int32N(math.MaxInt32),
			byTopicID:    c.version >= fetchTopicIDVersion,
			byKey:        map[sessionKey]*sessionPartition{},
			stopWatching: func() {},
		}
	case c.session == nil || c.session.id != request.SessionID:
		return nil, kerr.FetchSessionIDNotFound
	case c.session.nextEpoch != request.SessionEpoch:
		return nil, kerr.InvalidFetchSessionEpoch
	case c.session.byTopicID != (c.version >= fetchTopicIDVersion):
		return nil, kerr.FetchSessionTopicIDError
	}

	s := c.session
	s.apply(request)
	growth := int64(len(s.partitions)) - s.counted
	s.counted += growth
	total := c.sessionPartitions.Add(growth)
	if len(s.partitions) > 0 && (growth <= 0 || total <= c.BufferBytes/bufferBytesPerSessionPartition) {
		return s, nil
	}

	c.closeSession()
	if isFull || s.counted == 0 {
		return nil, nil
	}
	// The client answers with a full request.
	return nil, kerr.FetchSessionIDNotFound
}

func (c *conn) closeSession() {
	if c.session != nil {
		c.session.stopWatching()
		c.sessionPartitions.Add(-c.session.counted)
		c.session = nil
	}
}

// apply takes in the partitions that a request adds, changes and forgets.
func (s *fetchSession) apply(request *kmsg.FetchRequest) {
	s.nextEpoch = s.nextEpoch%math.MaxInt32 + 1
	if len(request.Topics)+len(request.ForgottenTopics) > 0 {
		s.isQuiet = false
	}

	for _, t := range request.Topics {
		// A name that is longer than any topic's is cut, so that it takes no more memory than one.
		name := strings.Clone(truncate(t.Topic, maxLoggedName))
		for _, wanted := range t.Partitions {
			key := sessionKey{topic: name, topicID: t.TopicID, index: wanted.Partition}
			if s.byKey[key] == nil {
				s.byKey[key] = &sessionPartition{sessionKey: key}
				s.partitions = append(s.partitions, s.byKey[key])
			}
			wanted.UnknownTags = kmsg.Tags{}
			s.byKey[key].wanted = wanted
		}
	}

	for _, t := range request.ForgottenTopics {
		for _, index := range t.Partitions {
			delete(s.byKey, sessionKey{topic: t.Topic, topicID: t.TopicID, index: index})
		}
	}
	if len(s.byKey) < len(s.partitions) {
		s.partitions = slices.DeleteFunc(s.partitions, func(p *sessionPartition) bool { return s.byKey[p.sessionKey] == nil })
	}
}

// topicsOf returns partitions as a request names them.
func topicsOf(partitions []*sessionPartition) (topics []kmsg.FetchRequestTopic) {
	for i, p := range partitions {
		if i == 0 || p.topic != partitions[i-1].topic || p.topicID != partitions[i-1].topicID {
			topics = append(topics, kmsg.FetchRequestTopic{Topic: p.topic, TopicID: p.topicID})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, p.wanted)
	}
	return topics
}

// staysQuiet waits out a fetch for as long as nothing happens to a quiet session. It reports whether that was the whole wait.
func (c *call) staysQuiet(s *fetchSession, request *kmsg.FetchRequest, deadline time.Time) bool {
	isUnchanged := s.cacheChanges == c.cacheChanges.Load() && c.Cluster.Metadata().Changed.Before(s.lookedAt)
	isLongPoll := request.MinBytes > 0 && time.Until(deadline) >= minIdleWait/2
	if !s.isQuiet || !isUnchanged || !isLongPoll || deadline.Sub(s.lookedAt) > maxQuietTime {
		return false
	}

	c.releaseRequest()
	defer c.beginWait()()
	timeout := time.NewTimer(time.Until(deadline))
	defer timeout.Stop()
	select {
	case <-s.woken:
		return false
	case <-timeout.C:
	case <-c.closing:
	}
	return true
}

// keepWatch has the session keep a fetch's watch, in the place of the last.
func (s *fetchSession) keepWatch(woken <-chan struct{}, stop func()) {
	s.stopWatching()
	s.woken = woken
	s.stopWatching = stop
}

// withNews returns what a response has to tell of the session's partitions, which have been read in their order.
func (s *fetchSession) withNews(all []*fetchPartition) (topics []kmsg.FetchRequestTopic, partitions []*fetchPartition) {
	var told []*sessionPartition
	s.isQuiet = true
	for i, p := range all {
		known := s.partitions[i]
		offsets := toldOffsets{p.State.HighWatermark, p.State.LastStableOffset, p.State.LogStartOffset}
		hasNews := p.err != nil || p.Size > 0 || p.preferredReplica >= 0 || known.told == nil || *known.told != offsets
		if hasNews || p.More || p.stragglerRunning || p.Offset != p.End() {
			s.isQuiet = false
		}
		if !hasNews {
			continue
		}

		known.told = new(offsets)
		if p.err != nil {
			// The client is told again once the error has passed.
			known.told = nil
		}
		told = append(told, known)
		partitions = append(partitions, p)
	}
	return topicsOf(told), partitions
}
