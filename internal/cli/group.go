package cli

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/tools/admin"
)

func groupCommand() *cobra.Command {
	return parentCommand("group", "List, describe, reset and delete classic, consumer and share groups",
		groupListCommand(), groupDescribeCommand(), groupResetCommand(), groupDeleteCommand())
}

func groupListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the groups",
		Example: `  yarder group list`,
		Args:    cobra.NoArgs,
	}
	run := func(ctx context.Context, s *session) error {
		groups, err := s.cluster.ListGroups(ctx)
		return showTable(s, groups, err, "GROUP,TYPE,STATE", func(g admin.GroupSummary) []any { return []any{g.Name, g.Type, g.State} })
	}
	return clientCommand{run: run}.bind(cmd)
}

func groupDescribeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "describe [GROUP...]",
		Short: "Show groups' members, offsets and lag",
		Long: `Show the members, offsets and lag of some groups, or of all.

The lag is the number of offsets that a partition has after the group's own. A dash
says that the group has no offset there yet.`,
		Example: `  yarder group describe billing
  yarder group describe --json | jq -r '.[] | select(.lag > 1000) | .name'`,
	}
	run := func(ctx context.Context, s *session) error {
		groups, err := s.cluster.DescribeGroups(ctx, s.args)
		return show(s, groups, err, func() {
			for i, group := range groups {
				if i > 0 {
					s.printf("\n")
				}
				s.printGroup(group)
			}
		})
	}
	return clientCommand{run: run}.bind(cmd)
}

func (s *session) printGroup(g admin.Group) {
	s.printf("Group %s (%s) is %s, with %s and a lag of %d.\n", g.Name, g.Type, g.State, counted(len(g.Members), "member"), g.Lag)
	if len(g.Offsets) > 0 {
		s.printf("\n")
		printTable(s, g.Offsets, "TOPIC,PARTITION,OFFSET,END,LAG", func(o admin.GroupOffset) []any {
			return []any{o.Topic, o.Partition, numberText(o.Offset), numberText(o.EndOffset), numberText(o.Lag)}
		})
	}
	if len(g.Members) > 0 {
		s.printf("\n")
		printTable(s, g.Members, "MEMBER,CLIENT,HOST,PARTITIONS", func(m admin.Member) []any {
			return []any{m.ID, m.ClientID, m.Host, assignmentText(m.Assignment)}
		})
	}
}

func assignmentText(assignment map[string][]int32) string {
	var topics []string
	for _, topic := range slices.Sorted(maps.Keys(assignment)) {
		topics = append(topics, topic+":"+numbersText(assignment[topic]))
	}
	return cmp.Or(strings.Join(topics, " "), "-")
}

func groupResetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "reset GROUP",
		Aliases: []string{"reset-offsets", "seek"},
		Short:   "Move the offsets of a group that has no members",
		Long: `Move the offsets of a group that has no members.

Without --topic it moves every offset that the group has. With --topic it also gives
the group offsets that it lacks, and makes the group if there is none. No offset goes
before its partition's start or past its end.`,
		Example: `  yarder group reset billing --to start --dry-run
  yarder group reset billing --to-time 2026-03-01T09:00:00Z
  yarder group reset billing --topic orders --partition 3 --shift-by 1`,
		Args: oneName("group"),
	}
	var reset admin.Reset
	var to positionFlags
	flags := cmd.Flags()
	flags.Var(&to.offset, "to", offsetForms)
	flags.Var(&to.time, "to-time", "the first record of this time or later: "+timeForms)
	shift := flags.Int64("shift-by", 0, "a `number` to add to each offset, which may be negative")
	flags.StringArrayVarP(&reset.Topics, "topic", "t", nil, "only the topic with this `name`; may be repeated")
	flags.Int32SliceVarP(&reset.Partitions, "partition", "p", nil, "only the partitions with these `numbers`")
	flags.BoolVar(&reset.DryRun, "dry-run", false, "only show where each offset would go")

	check := func() error {
		targets := to.given()
		reset.To = to.position()
		if flags.Changed("shift-by") {
			targets++
			reset.To = admin.Position{Place: admin.Shifted, Offset: *shift}
		}
		switch {
		case targets != 1:
			return errors.New("give one of --to, --to-time and --shift-by")
		case slices.Contains(reset.Topics, ""):
			return errors.New("--topic cannot be empty")
		case len(reset.Partitions) > 0 && len(reset.Topics) == 0:
			return errors.New("--partition goes with --topic")
		}
		return nil
	}
	run := func(ctx context.Context, s *session) error {
		moves, err := s.cluster.ResetGroup(ctx, s.args[0], reset)
		return s.showMoves(moves, err, "OLD OFFSET,NEW OFFSET", reset.DryRun)
	}
	return clientCommand{check: check, run: run}.bind(cmd)
}

func groupDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete GROUP...",
		Short:   "Delete groups that have no members, with their offsets",
		Example: `  yarder group delete billing`,
		Args:    someNames("group"),
	}
	run := func(ctx context.Context, s *session) error {
		outcomes, err := s.cluster.DeleteGroups(ctx, s.args)
		return s.showOutcomes(outcomes, err, "Deleted group %s.")
	}
	return clientCommand{run: run}.bind(cmd)
}
