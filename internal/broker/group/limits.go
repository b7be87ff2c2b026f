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
	// entryBytes is charged for each group, member and member id given out, beside the bytes that clients choose.
	entryBytes = 2 << 10
	// protocolBytes is the same for each protocol of a member.
	protocolBytes = 64
	// A new member above largeMember is refused sooner than others when memory is short.
	largeMember = 64 << 10
	// recountEvery is how stale the number of groups may be. Other brokers add groups too, and expiry removes them.
	recountEvery = time.Second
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

	countMu sync.Mutex
	groups  int64
	counted time.Time
}

// SetLimits replaces the limits. A new Coordinator has none.
func (c *Coordinator) SetLimits(limits Limits) { c.usage.limits.Store(&limits) }

// Bytes returns what counts against Limits.Bytes.
func (c *Coordinator) Bytes() int64 { return c.usage.bytes.Load() }

// refuse logs the reason too, since the answers of the group APIs have no room for it.
func (g *group) refuse(format string, args ...any) error {
	reason := fmt.Sprintf(format, args...)
	if g.limitLog.Allow() {
		g.Log.Warn("refusing a request of a group", "group", g.ID[:min(len(g.ID), 300)], "cause", reason)
	}
	return kafkaerr.New(kerr.GroupMaxSizeReached, "%s", reason)
}

// admitGroup fails if g would be one group too many.
func (g *group) admitGroup(ctx context.Context) error {
	limits := g.usage.limits.Load()
	if limits == nil || g.known() {
		return nil
	}
	u := &g.usage
	u.countMu.Lock()
	defer u.countMu.Unlock()
	if time.Since(u.counted) >= recountEvery {
		groups, err := g.Catalog.CountGroups(ctx)
		if err != nil {
			return err
		}
		u.groups, u.counted = groups, time.Now()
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
	// New members leave memory for the groups that are at work, and large ones leave some for small ones.
	switch {
	case m != nil:
		return g.grow(size-m.joinBytes, 4)
	case size > largeMember:
		return g.grow(size+int64(len(req.ProtocolType)), 2)
	}
	return g.grow(size+int64(len(req.ProtocolType)), 3)
}

// admitAssignment fails unless there is room for an assignment in place of the last one.
func (g *group) admitAssignment(assignments map[*member][]byte) error {
	var growth int64
	for _, m := range g.members {
		growth += int64(len(assignments[m])) - m.assignmentBytes
	}
	return g.grow(growth, 4)
}

// grow reserves bytes for the group, if that keeps all groups within so many quarters of their limit.
func (g *group) grow(bytes, quarters int64) error {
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
		g.settleCharge()
		return g.refuse("the metadata of this broker's groups would have %d bytes, and the limit for this request is %d; "+
			"a larger --buffer-bytes raises it", total, limit)
	}
	return nil
}

func (g *group) size() int64 {
	return entryBytes*int64(1+len(g.invited)) + int64(len(g.ID)+len(g.ProtocolType)) + g.memberBytes
}

// settleCharge makes the broker's total agree with what the group now holds.
func (g *group) settleCharge() {
	size := g.size()
	if g.dropped {
		size = 0
	}
	g.usage.bytes.Add(size - g.charged)
	g.charged = size
}

func joinBytes(clientID string, instance *string, protocols []kmsg.JoinGroupRequestProtocol) int64 {
	size := entryBytes + len(clientID)
	if instance != nil {
		size += len(*instance)
	}
	for _, p := range protocols {
		size += protocolBytes + len(p.Name) + len(p.Metadata)
	}
	return int64(size)
}

// countJoin follows a change of what m joined with.
func (g *group) countJoin(m *member) {
	size := joinBytes(m.clientID, m.instance, m.protocols)
	g.memberBytes += size - m.joinBytes
	m.joinBytes = size
}

// countAssignment follows a new assignment. The last one stays counted during a rebalance, so that there is room for the next.
func (g *group) countAssignment(m *member) {
	size := int64(len(m.assignment))
	g.memberBytes += size - m.assignmentBytes
	m.assignmentBytes = size
}
