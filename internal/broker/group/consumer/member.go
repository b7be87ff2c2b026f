package consumer

import (
	"slices"
	"time"
)

// These are the epochs with which a member joins and leaves. A static member that leaves with
// staticLeaveEpoch keeps its partitions for a session timeout, so that its next process can take them over.
const (
	joinEpoch        = 0
	leaveEpoch       = -1
	staticLeaveEpoch = -2
)

// A Member is one consumer.
type Member struct {
	ID               string
	InstanceID, Rack *string
	ClientID, Host   string
	RebalanceTimeout time.Duration
	// Assignor is the one that it asks for, or empty.
	Assignor string
	// Topics are those that it subscribes to by name, in order. Matched are those that its Pattern has matched.
	Topics  []string
	Pattern string
	Matched []string
	// Classic is nil unless it speaks the classic protocol.
	Classic *Classic

	// PreviousEpoch is what a member still believes if the answer that raised its Epoch was lost.
	Epoch, PreviousEpoch int32
	// Assigned are the partitions that it may consume, and Revoking those that it has been told to give up.
	Assigned, Revoking, Target Set

	// The rest is not saved. A deadline that is zero does not apply.
	sessionEnd, rebalanceEnd time.Time
	// mayDescribe has the rights of the client that sent its last heartbeat.
	mayDescribe func(topic string) bool
	// isMatchStale says that its Pattern is to be matched at its next heartbeat, and not before.
	isMatchStale bool
}

// Subscribed returns the names of all topics that the member subscribes to, in order.
func (m *Member) Subscribed() []string {
	if len(m.Matched) == 0 {
		return m.Topics
	}
	return sortedDistinct(slices.Concat(m.Topics, m.Matched))
}

func sortedDistinct(names []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// isAwaitingPartitions reports whether some of its target is still held by other members.
func (m *Member) isAwaitingPartitions() bool {
	return len(m.Revoking) == 0 && len(m.Assigned) < len(m.Target)
}

func (m *Member) isOverdue(now time.Time) bool {
	return now.After(m.sessionEnd) || (!m.rebalanceEnd.IsZero() && now.After(m.rebalanceEnd))
}
