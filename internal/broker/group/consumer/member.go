package consumer

import (
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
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
	// matchedAt is the version of the topics that Matched is of, unless isMatchStale.
	matchedAt    int64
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

// compilePattern returns an expression that must match a whole name. Go's syntax is RE2, as Kafka's is.
func compilePattern(pattern string) (*regexp.Regexp, error) {
	const maxPattern = 64 << 10
	if len(pattern) > maxPattern {
		return nil, kafkaerr.New(kerr.InvalidRegularExpression, "the regular expression has more than %d bytes", maxPattern)
	}
	// It is compiled alone first, since the parentheses around it could make a wrong one right.
	_, err := regexp.Compile(pattern)
	var whole *regexp.Regexp
	if err == nil {
		whole, err = regexp.Compile("^(?:" + pattern + ")$")
	}
	if err != nil {
		return nil, kafkaerr.New(kerr.InvalidRegularExpression, "%v", err)
	}
	return whole, nil
}

// match returns the topics that match the member's pattern, and that it may see.
func (m *Member) match(topics Topics, mayDescribe func(name string) bool) (names []string) {
	if m.Pattern == "" {
		return nil
	}
	pattern, err := compilePattern(m.Pattern)
	if err != nil {
		// It was checked when the member sent it.
		return nil
	}
	for _, t := range topics.All() {
		if pattern.MatchString(t.Name) && mayDescribe(t.Name) {
			names = append(names, t.Name)
		}
	}
	return names
}
