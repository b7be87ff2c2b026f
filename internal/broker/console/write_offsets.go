package console

import (
	"errors"
	"net/http"
	"net/url"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/monitor"
)

// OffsetCommit and AlterShareGroupOffsets are served only by a group's coordinator, and brokers do not talk to each
// other. So a reset needs the same ACLs as they do, and then makes the same call of the catalog. That fails if another
// coordinator has saved the group meanwhile or, unless it is a share group, if its generation has changed.

var errGroupHasMembers = refuse(http.StatusConflict, "The group has members, which would overwrite the offsets. Stop them first.")

func (v *visit) resetGroup() error {
	stored, err := v.groupFor(auth.Read)
	if err != nil {
		return err
	}
	if stored.Members != nil {
		return errGroupHasMembers
	}

	ids, err := v.partitionsToReset(stored.ID)
	if err != nil {
		return err
	}
	offsets, err := v.offsetsToResetTo(ids)
	if err != nil {
		return err
	}

	err = v.storeOffsets(stored, offsets)
	if errors.Is(err, kerr.NotCoordinator) || errors.Is(err, kerr.IllegalGeneration) {
		return errGroupHasMembers
	}
	if err != nil {
		return err
	}
	next := "/group?" + url.Values{"id": {stored.ID}, "reset": {"done"}}.Encode()
	return v.finishWrite("reset a group", next, "group", monitor.Name(stored.ID), "to", v.r.PostForm.Get("to"), "partitions", len(offsets))
}

// partitionsToReset returns all partitions of the topic in the form, or of each topic that the group's page shows.
func (v *visit) partitionsToReset(group string) (ids []topic.Partition, err error) {
	progress, err := v.visibleProgress(group)
	if err != nil {
		return nil, err
	}

	chosen := v.r.PostForm.Get("topic")
	seen := map[string]bool{}
	for _, p := range progress {
		if seen[p.Topic] || (chosen != "" && chosen != p.Topic) {
			continue
		}
		seen[p.Topic] = true
		if err := v.authorize(auth.Read, auth.Topic(p.Topic)); err != nil {
			return nil, err
		}
		if t := v.b.Server.TopicOf(p.Partition); t != nil {
			ids = append(ids, partitionsOf(t)...)
		}
	}
	if len(ids) == 0 {
		return nil, refuse(http.StatusBadRequest, "The group has no offsets there.")
	}
	return ids, nil
}

// offsetsToResetTo returns where a search for records would begin. An offset outside a log becomes its nearer end.
func (v *visit) offsetsToResetTo(ids []topic.Partition) (map[topic.Partition]int64, error) {
	s, err := v.newSearch(&query{}, ids)
	if err != nil {
		return nil, err
	}
	to := v.r.PostForm.Get("to")
	if err := v.startAt(s, to, v.r.PostForm.Get("at")); err != nil {
		return nil, err
	}

	offsets := map[topic.Partition]int64{}
	for _, each := range s.scans {
		offsets[each.id] = min(each.low, each.high)
		if to == "newest" {
			offsets[each.id] = each.high
		}
	}
	return offsets, nil
}

// storeOffsets looks for members again, since finding the offsets may have taken a while.
func (v *visit) storeOffsets(group catalog.Group, offsets map[topic.Partition]int64) error {
	lease, hasMembers, err := v.b.Catalog.PeekLease(v.ctx, group.ID)
	if err != nil {
		return err
	}
	if hasMembers {
		return errGroupHasMembers
	}

	if group.Type == catalog.ShareGroup {
		return v.b.Catalog.ResetShares(v.ctx, group.ID, lease, offsets)
	}

	const noEpoch = -1
	commit := catalog.OffsetCommit{Group: group.ID, Generation: group.Generation, Lease: lease}
	for id, offset := range offsets {
		commit.Offsets = append(commit.Offsets, catalog.Offset{Partition: id, Next: offset, LeaderEpoch: noEpoch})
	}
	return v.b.Catalog.CommitOffsets(v.ctx, commit)
}
