package protocol

import (
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/delivery"
	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// This file serves ShareFetch (KIP-932). A request updates its session (share_session.go), and then makes attempts until one has
// acquired records or the time is up. An attempt (api_share_fetch_attempt.go) reads the log as a Fetch does, and commits
// the acquisition of what it has read. The first attempt commits the request's acknowledgements with that.

// recordLimitMode is share.acquire.mode=record_limit.
const recordLimitMode = 1

// A shareFetch is a ShareFetch request under way.
type shareFetch struct {
	*call
	request  *kmsg.ShareFetchRequest
	session  *shareSession
	settings group.Settings
	rules    inflight.Rules
	memory   *reservation

	acknowledgements acknowledgements
	// partitions are those of the session, beginning with the one whose turn it is. fetchable has those that have no error.
	partitions []*sharePartition
	fetchable  []topic.Partition
}

// A sharePartition is one partition of a ShareFetch.
type sharePartition struct {
	fetchPartition
	topic      topic.ID
	deliveries []inflight.Delivery
	// acknowledgeErr is the outcome of the request's acknowledgements for it.
	acknowledgeErr error
}

// handleShareFetch returns the encoded response without its records, which it leaves in c.records.
func (c *call) handleShareFetch(request *kmsg.ShareFetchRequest) net.Buffers {
	f := &shareFetch{call: c, request: request, memory: c.memory.records.newReservation()}
	defer f.memory.release()

	err := f.serve()
	if kafkaerr.CodeOf(err) == kerr.ShareSessionLimitReached {
		// The client would ask again at once.
		c.pauseAfterResponse = failedFetchBackoff
	}
	return f.encode(err)
}

func (f *shareFetch) serve() error {
	key, err := f.checkShareRequest(f.request.GroupID, f.request.MemberID)
	if err != nil {
		return err
	}
	added, forgotten := f.readTopics()
	if err := f.check(); err != nil {
		return err
	}

	epoch := f.request.ShareSessionEpoch
	if epoch == openShareEpoch {
		// The group's settings may just have been altered through another broker. They say where it begins its partitions.
		_ = f.ReloadIfChanged(f.ctx, f.Cluster.FreshMetadata(f.ctx))
	}
	f.session, err = f.enterShareSession(key, epoch)
	if err != nil {
		return err
	}
	defer f.leaveShareSession(f.session, epoch)
	if err := f.updateSharePartitions(f.session, added, forgotten); err != nil {
		return err
	}

	f.settings = f.shareSettings(f.session)
	f.rules = f.settings.ShareRules()
	if epoch == closeShareEpoch || f.request.IsRenewAck || f.request.MaxRecords <= 0 {
		f.acknowledge(f.session, &f.acknowledgements, f.request.IsRenewAck)
		return nil
	}
	if f.request.MaxBytes <= 0 {
		// As in Kafka, and unlike a Fetch, this gets no first batch. The client would ask again at once.
		f.acknowledge(f.session, &f.acknowledgements, false)
		f.pauseAfterResponse = min(f.maxWait(), skippedPollBackoff)
		return nil
	}
	f.resolvePartitions()
	f.fetch()
	return nil
}

// readTopics takes in the request's acknowledgements, and returns its changes to the session.
func (f *shareFetch) readTopics() (added, forgotten []namedPartition) {
	for _, t := range f.request.Topics {
		for _, p := range t.Partitions {
			name := namedPartition{topic: t.TopicID, index: p.Partition}
			added = append(added, name)
			for _, b := range p.AcknowledgementBatches {
				f.acknowledgements.of(name).add(b.FirstOffset, b.LastOffset, b.AcknowledgeTypes)
			}
		}
	}
	for _, t := range f.request.ForgottenTopicsData {
		for _, index := range t.Partitions {
			forgotten = append(forgotten, namedPartition{topic: t.TopicID, index: index})
		}
	}
	return added, forgotten
}

func (f *shareFetch) check() error {
	r := f.request
	wantsRecords := r.MaxBytes != 0 || r.MinBytes != 0 || r.MaxRecords != 0 || r.MaxWaitMillis != 0
	switch {
	case r.IsRenewAck && wantsRecords:
		return kafkaerr.New(kerr.InvalidRequest, "a request that renews locks cannot ask for records")
	case r.ShareSessionEpoch == openShareEpoch && len(f.acknowledgements.inOrder) > 0:
		return kafkaerr.New(kerr.InvalidRequest, "a request that opens a share session cannot acknowledge records")
	default:
		return nil
	}
}

// resolvePartitions finds and authorizes the session's partitions.
func (f *shareFetch) resolvePartitions() {
	s := f.session
	s.fetches++
	first := s.fetches % max(1, len(s.partitions))
	rack := f.clientRack()
	for _, name := range slices.Concat(s.partitions[first:], s.partitions[:first]) {
		p := &sharePartition{topic: name.topic}
		p.index = name.index
		p.preferredReplica = noPreferredReplica
		p.Committed = f.settings.ShareReadsCommitted()
		f.partitions = append(f.partitions, p)

		_, p.Partition, p.err = f.partitionFor(auth.Read, "", name.topic, name.index)
		if p.err == nil {
			p.err = f.checkLeaderMoved(p.Partition, rack)
		}
		if p.err == nil {
			f.fetchable = append(f.fetchable, p.Partition)
		}
	}
	s.consumer.SetPartitions(f.fetchable)
}

func (f *shareFetch) maxWait() time.Duration {
	return min(time.Duration(f.request.MaxWaitMillis)*time.Millisecond, idleTimeout)
}

// fetch makes attempts until there is reason to respond. MinBytes is not waited for, since records that wait are locked.
func (f *shareFetch) fetch() {
	maxWait := f.maxWait()
	timeout := time.NewTimer(maxWait)
	defer timeout.Stop()
	waiting := f.call.memory.waitingFetches.newReservation()
	defer waiting.release()
	mayWait := f.admitLongPoll(waiting)

	// The watch begins before the first attempt, so that no append can slip in between.
	appended, stopWatching := f.Logs.Watch(f.fetchable)
	defer stopWatching()
	if !mayWait || maxWait < minIdleWait || f.OwnLogs == nil || !f.OwnLogs.IsFollowing(f.fetchable) {
		// If the refresh fails, the cached offsets are merely behind, and the member gets the rest later.
		_ = f.Logs.RefreshOffsets(f.ctx, f.fetchable)
	}
	defer f.beginWait()()

	result := f.attempt(&f.acknowledgements)
	// As in Kafka, a request that has acknowledgements may wait for records too. It has committed them before it does.
	for result == nothingAvailable && maxWait > 0 && len(f.fetchable) > 0 {
		if !mayWait {
			f.skipLongPoll(maxWait)
			return
		}
		if !f.await(appended, timeout.C) {
			return
		}
		result = f.attempt(&acknowledgements{})
	}
	if result == failed {
		// The client would ask again at once, and fail again.
		f.pauseAfterResponse = min(maxWait, failedFetchBackoff)
	}
}

// await reports whether another attempt is worth making, or else the response is due.
func (f *shareFetch) await(appended <-chan struct{}, timeout <-chan time.Time) bool {
	var refresh <-chan time.Time
	if f.session.consumer.HasRecordsInFlight() {
		refresh = time.After(delivery.RefreshInterval)
	}
	select {
	case <-appended:
	case <-f.session.consumer.Woken():
	case <-refresh:
	case <-timeout:
		return false
	case <-f.closing:
		return false
	}

	select {
	case <-f.closing:
		// Records that were acquired now would only use up a delivery.
		return false
	default:
		return f.session.queued.Load() == 0
	}
}
