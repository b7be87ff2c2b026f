package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
)

// A Move is a change of a partition's start or of a group's offset in it. From is -1 if the group had none.
type Move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      int64  `json:"from"`
	To        int64  `json:"to"`
	Error     string `json:"error,omitempty"`
}

func offsetsOf(moves []Move) kadm.Offsets {
	offsets := kadm.Offsets{}
	for _, move := range moves {
		offsets.AddOffset(move.Topic, move.Partition, move.To, -1)
	}
	return offsets
}

// noteFailures gives each move that failed its error, and returns them all.
func noteFailures(moves []Move, errorOf func(Move) error) error {
	var failures []error
	for i, move := range moves {
		if err := Explain(errorOf(move)); err != nil {
			moves[i].Error = err.Error()
			failures = append(failures, fmt.Errorf("partition %d of %s: %w", move.Partition, move.Topic, err))
		}
	}
	return errors.Join(failures...)
}

var errNoAnswer = errors.New("the broker's answer leaves it out")

// DeleteRecords moves the start of each selected partition up to a position. If that is past the end of any, it deletes nothing.
func (c *Client) DeleteRecords(ctx context.Context, selection Selection, before Position, dryRun bool) ([]Move, error) {
	spans, err := c.Locate(ctx, selection, before)
	if err != nil {
		return nil, fmt.Errorf("topic %s: %w", selection.Topic, err)
	}
	var moves []Move
	for _, span := range spans {
		if span.Wanted > span.End {
			return nil, fmt.Errorf("partition %d of %s ends at offset %d, so nothing was deleted; choose partitions with --partition, "+
				"or delete all records with --before end", span.Partition, span.Topic, span.End)
		}
		moves = append(moves, Move{Topic: span.Topic, Partition: span.Partition, From: span.Start, To: span.Nearest(span.Wanted)})
	}
	if dryRun {
		return moves, nil
	}

	responses, err := c.admin.DeleteRecords(ctx, offsetsOf(moves))
	return moves, noteFailures(moves, func(move Move) error {
		response, ok := responses.Lookup(move.Topic, move.Partition)
		if !ok {
			return cmp.Or(err, errNoAnswer)
		}
		return response.Err
	})
}

// A Reset says where a group's offsets go.
type Reset struct {
	// Topics is empty for the partitions in which the group has offsets.
	Topics []string
	// Partitions is empty for all.
	Partitions []int32
	To         Position
	DryRun     bool
}

// ResetGroup moves the offsets of a group that has no members, to no further than a partition's start or end.
// A group that does not exist is made, if the Reset names topics.
func (c *Client) ResetGroup(ctx context.Context, name string, reset Reset) ([]Move, error) {
	group, err := c.FindGroup(ctx, name)
	switch {
	case err != nil:
		return nil, fmt.Errorf("group %s: %w", name, err)
	case !group.Exists() && len(reset.Topics) == 0:
		return nil, fmt.Errorf("group %s does not exist; name a --topic to make it", name)
	case len(group.Members) > 0 && !reset.DryRun:
		return nil, fmt.Errorf("group %s has members, such as %s; stop its consumers first", name, group.Members[0].ID)
	}

	moves, err := c.planReset(ctx, group, reset)
	if err != nil || reset.DryRun {
		return moves, err
	}
	if group.Type == shareGroup {
		responses, err := c.admin.AlterShareGroupOffsets(ctx, name, offsetsOf(moves))
		return moves, noteFailures(moves, func(move Move) error {
			partitionErr, ok := responses[move.Topic][move.Partition]
			if !ok {
				return cmp.Or(err, errNoAnswer)
			}
			return partitionErr
		})
	}
	responses, err := c.admin.CommitOffsets(ctx, name, offsetsOf(moves))
	return moves, noteFailures(moves, func(move Move) error { return cmp.Or(err, responses[move.Topic][move.Partition].Err) })
}

func (c *Client) planReset(ctx context.Context, group Group, reset Reset) (moves []Move, err error) {
	selected := map[string][]int32{}
	for _, topic := range reset.Topics {
		selected[topic] = reset.Partitions
	}
	for _, offset := range group.Offsets {
		if len(reset.Topics) == 0 && offset.Offset >= 0 {
			selected[offset.Topic] = append(selected[offset.Topic], offset.Partition)
		}
	}
	if len(selected) == 0 {
		return nil, fmt.Errorf("group %s has no offsets; name a --topic", group.Name)
	}

	for _, topic := range slices.Sorted(maps.Keys(selected)) {
		spans, err := c.Locate(ctx, Selection{Topic: topic, Partitions: selected[topic]}, reset.To)
		if err != nil {
			return nil, fmt.Errorf("topic %s: %w", topic, err)
		}
		for _, span := range spans {
			from := group.OffsetIn(topic, span.Partition)
			if reset.To.Place == Shifted {
				if from < 0 {
					return nil, fmt.Errorf("group %s has no offset to shift in partition %d of %s", group.Name, span.Partition, topic)
				}
				// The shift is bounded first, so that the sum cannot overflow.
				span.Wanted = from + min(reset.To.Offset, span.End-from)
			}
			moves = append(moves, Move{Topic: topic, Partition: span.Partition, From: from, To: span.Nearest(span.Wanted)})
		}
	}
	return moves, nil
}
