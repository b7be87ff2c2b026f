package group

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

const (
	// maxProtocols is the most that one member may offer. Clients offer up to five.
	maxProtocols = 100
	// entryBytes is charged for each group, member and pending member, beside the bytes that clients choose.
	entryBytes = 2 << 10
	// protocolBytes is the same for each protocol of a member.
	protocolBytes = 64
	// A new member above largeMember is refused sooner than others when memory is short.
	largeMember = 64 << 10
	// recountInterval is how stale the number of groups may be. Other brokers add groups too, and expiry removes them.
	recountInterval = time.Second

	// Refusals are logged at this rate, each with no more than maxLoggedID bytes of the group's id.
	refusalLogInterval = 10 * time.Second
	refusalLogBurst    = 10
	maxLoggedID        = 300
)

// How many quarters of Limits.Bytes a request may fill. New members leave some
// memory for the groups that are at work, and large ones leave some for small ones.
const (
	quartersForLargeNewMember = 2
	quartersForNewMember      = 3
	quartersForExistingMember = 4
)

// Limits bound what clients can make a Coordinator keep.
//
// They only refuse growth. A group that is in the catalog is always loaded, whatever its size.
type Limits struct {
	// Groups bounds the groups in the catalog, with members or without.
	Groups int64
	// GroupBytes bounds the members of one group, with their protocols and assignments.
	GroupBytes int64
	// Bytes bounds the same for all groups of this broker.
	Bytes int64
}

// usage is what counts against Limits.
type usage struct {
	limits atomic.Pointer[Limits] // nil for none
	bytes  atomic.Int64

	countMu   sync.Mutex
	groups    int64
	countedAt time.Time
}

// SetLimits replaces the limits. A new Coordinator has none.
func (c *Coordinator) SetLimits(limits Limits) { c.usage.limits.Store(&limits) }

// Bytes returns what counts against Limits.Bytes.
func (c *Coordinator) Bytes() int64 { return c.usage.bytes.Load() }

// refuse returns the error for a request that is over a limit. It logs the reason
// too, since the answers of the group APIs have no room for it.
func (g *group) refuse(format string, args ...any) error {
	reason := fmt.Sprintf(format, args...)
	if g.refusalLog.Allow() {
		g.Log.Warn("refusing a request of a group", "group", g.ID[:min(len(g.ID), maxLoggedID)], "cause", reason)
	}
	return kafkaerr.New(kerr.GroupMaxSizeReached, "%s", reason)
}

// admitGroup fails if g would be one group too many.
func (g *group) admitGroup(ctx context.Context) error {
	limits := g.usage.limits.Load()
	if limits == nil || g.exists() {
		return nil
	}

	u := &g.usage
	u.countMu.Lock()
	defer u.countMu.Unlock()
	if time.Since(u.countedAt) >= recountInterval {
		groups, err := g.Catalog.CountGroups(ctx)
		if err != nil {
			return err
		}
		u.groups = groups
		u.countedAt = time.Now()
	}
	if u.groups >= limits.Groups {
		return g.refuse("there are %d groups, and --max-groups is %d", u.groups, limits.Groups)
	}
	u.groups++
	return nil
}

// admitJoin fails unless there is room for what a join adds. m is nil for a new member.
func (g *group) admitJoin(m *member, client Client, req *kmsg.JoinGroupRequest) error {
	if len(req.Protocols) > maxProtocols {
		return g.refuse("a member offers %d protocols, and the limit is %d", len(req.Protocols), maxProtocols)
	}
	size := joinBytes(client.ID, req.InstanceID, req.Protocols)
	if m != nil {
		return g.reserve(size-m.joinBytes, quartersForExistingMember)
	}

	quarters := int64(quartersForNewMember)
	if size > largeMember {
		quarters = quartersForLargeNewMember
	}
	return g.reserve(size+int64(len(req.ProtocolType)), quarters)
}

// admitAssignment fails unless there is room for an assignment in place of the last one.
func (g *group) admitAssignment(assignments map[*member][]byte) error {
	var growth int64
	for _, m := range g.members {
		growth += int64(len(assignments[m])) - m.assignmentBytes
	}
	return g.reserve(growth, quartersForExistingMember)
}

// reserve charges the group for more bytes, if that keeps all groups within so many quarters of Limits.Bytes.
func (g *group) reserve(bytes, quarters int64) error {
	limits := g.usage.limits.Load()
	size := g.size() + bytes
	if limits == nil || bytes <= 0 || size <= g.allowance {
		return nil
	}
	if size > limits.GroupBytes {
		return g.refuse("the group's metadata would have %d bytes, and the limit is %d; a larger --buffer-bytes raises it",
			size, limits.GroupBytes)
	}

	total := g.usage.bytes.Add(size - g.charged)
	g.charged = size
	if limit := limits.Bytes / 4 * quarters; total > limit {
		g.updateUsage()
		return g.refuse("the metadata of this broker's groups would have %d bytes, and the limit for this request is %d; "+
			"a larger --buffer-bytes raises it", total, limit)
	}
	return nil
}

// size returns what the group counts for against the limits.
func (g *group) size() int64 {
	return entryBytes*int64(1+len(g.pendingMembers)) + int64(len(g.ID)+len(g.ProtocolType)) + g.memberBytes
}

// updateUsage makes the broker's total agree with what the group now holds.
func (g *group) updateUsage() {
	size := g.size()
	if g.dropped {
		size = 0
	}
	g.usage.bytes.Add(size - g.charged)
	g.charged = size
}

func joinBytes(clientID string, instanceID *string, protocols []kmsg.JoinGroupRequestProtocol) int64 {
	size := entryBytes + len(clientID)
	if instanceID != nil {
		size += len(*instanceID)
	}
	for _, p := range protocols {
		size += protocolBytes + len(p.Name) + len(p.Metadata)
	}
	return int64(size)
}

// countJoin updates the group's size after a change of what m joined with.
func (g *group) countJoin(m *member) {
	size := joinBytes(m.clientID, m.instanceID, m.protocols)
	g.memberBytes += size - m.joinBytes
	m.joinBytes = size
}

// countAssignment updates the group's size after m has been given an assignment.
// The last one stays counted during a rebalance, so that there is room for the next.
func (g *group) countAssignment(m *member) {
	size := int64(len(m.assignment))
	g.memberBytes += size - m.assignmentBytes
	m.assignmentBytes = size
}
