package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/tools/admin"
)

func topicCommand() *cobra.Command {
	return parentCommand("topic", "List, describe, create, alter and delete topics",
		topicListCommand(), topicDescribeCommand(), topicCreateCommand(), topicAlterCommand(), topicDeleteCommand(), deleteRecordsCommand())
}

func topicListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the topics",
		Example: `  yarder topic list
  yarder topic list --brokers kafka:9093 --tls --sasl-user admin --sasl-password-file admin.password --json`,
		Args: cobra.NoArgs,
	}
	internal := cmd.Flags().Bool("internal", false, "include Kafka's own topics")
	run := func(ctx context.Context, s *session) error {
		topics, err := s.cluster.ListTopics(ctx, *internal)
		return showTable(s, topics, err, "TOPIC,PARTITIONS,REPLICAS", func(t admin.TopicSummary) []any {
			return []any{t.Name, t.Partitions, t.Replicas}
		})
	}
	return clientCommand{run: run}.bind(cmd)
}

func topicDescribeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "describe TOPIC...",
		Short: "Show topics' partitions, offsets and settings",
		Example: `  yarder topic describe orders
  yarder topic describe orders --json | jq '.[].partitions[].endOffset'`,
		Args: someNames("topic"),
	}
	all := cmd.Flags().Bool("all-settings", false, "show also the settings that the topic does not set itself, as --json does")
	run := func(ctx context.Context, s *session) error {
		topics, err := s.cluster.DescribeTopics(ctx, s.args)
		return show(s, topics, err, func() {
			for i, topic := range topics {
				if i > 0 {
					s.printf("\n")
				}
				s.printTopic(topic, *all)
			}
		})
	}
	return clientCommand{run: run}.bind(cmd)
}

func (s *session) printTopic(topic admin.Topic, allSettings bool) {
	s.printf("Topic %s has %s.\n\n", topic.Name, counted(len(topic.Partitions), "partition"))
	printTable(s, topic.Partitions, "PARTITION,LEADER,REPLICAS,ISR,START,END", func(p admin.Partition) []any {
		leader := numberText(int64(p.Leader))
		return []any{p.Partition, leader, numbersText(p.Replicas), numbersText(p.ISR), numberText(p.StartOffset), numberText(p.EndOffset)}
	})

	settings := topic.Settings
	if !allSettings {
		settings = slices.DeleteFunc(settings, func(setting admin.Setting) bool { return setting.Source != "topic" })
	}
	if len(settings) > 0 {
		s.printf("\n")
		printTable(s, settings, "SETTING,VALUE,SOURCE", func(setting admin.Setting) []any {
			return []any{setting.Name, setting.Value, setting.Source}
		})
	}
}

func topicCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create TOPIC...",
		Short: "Create topics",
		Example: `  yarder topic create orders --partitions 12
  yarder topic create prices --set cleanup.policy=compact --if-not-exists`,
		Args: someNames("topic"),
	}
	var topic admin.NewTopic
	flags := cmd.Flags()
	flags.Int32VarP(&topic.Partitions, "partitions", "p", -1, "how many; -1 for the broker's default")
	flags.Int16VarP(&topic.Replicas, "replicas", "r", -1, "the replication factor; -1 for the broker's default")
	pairs := flags.StringArray("set", nil, "a topic's setting, as `NAME=VALUE`; may be repeated")
	flags.BoolVar(&topic.IfNotExists, "if-not-exists", false, "leave a topic that exists as it is, and succeed")

	check := func() (err error) {
		topic.Settings, err = settingsOf(*pairs)
		return err
	}
	run := func(ctx context.Context, s *session) error {
		outcomes, err := s.cluster.CreateTopics(ctx, s.args, topic)
		if topic.IfNotExists {
			return s.showOutcomes(outcomes, err, "Topic %s exists.")
		}
		return s.showOutcomes(outcomes, err, "Created topic %s.")
	}
	return clientCommand{check: check, run: run}.bind(cmd)
}

func settingsOf(pairs []string) (map[string]string, error) {
	settings := map[string]string{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return nil, errors.New("--set takes NAME=VALUE, such as retention.ms=86400000")
		}
		if earlier, seen := settings[name]; seen && earlier != value {
			return nil, fmt.Errorf("--set gives %s two values", name)
		}
		settings[name] = value
	}
	return settings, nil
}

func topicAlterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "alter TOPIC...",
		Short: "Change topics' settings, or add partitions",
		Long: `Change topics' settings, or add partitions.

Settings that are not named stay as they are. Partitions cannot be taken away,
and adding some changes the partition that a key goes to.`,
		Example: `  yarder topic alter orders --set retention.ms=86400000 --unset retention.bytes
  yarder topic alter orders --partitions 24`,
		Args: someNames("topic"),
	}
	var change admin.TopicChange
	flags := cmd.Flags()
	pairs := flags.StringArray("set", nil, "a topic's setting, as `NAME=VALUE`; may be repeated")
	flags.StringSliceVar(&change.Unset, "unset", nil, "the `names` of settings to put back to their defaults")
	flags.Int32VarP(&change.Partitions, "partitions", "p", 0, "how many to have in all")

	check := func() (err error) {
		switch {
		case flags.Changed("partitions") && change.Partitions < 1:
			return errors.New("--partitions must be at least 1")
		case len(*pairs) == 0 && len(change.Unset) == 0 && change.Partitions == 0:
			return errors.New("say what to change with --set, --unset or --partitions")
		}
		change.Set, err = settingsOf(*pairs)
		return err
	}
	run := func(ctx context.Context, s *session) error {
		outcomes, err := s.cluster.AlterTopics(ctx, s.args, change)
		return s.showOutcomes(outcomes, err, "Altered topic %s.")
	}
	return clientCommand{check: check, run: run}.bind(cmd)
}

func topicDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete TOPIC...",
		Short:   "Delete topics and all their records",
		Example: `  yarder topic delete orders prices`,
		Args:    someNames("topic"),
	}
	run := func(ctx context.Context, s *session) error {
		outcomes, err := s.cluster.DeleteTopics(ctx, s.args)
		return s.showOutcomes(outcomes, err, "Deleted topic %s.")
	}
	return clientCommand{run: run}.bind(cmd)
}

func deleteRecordsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete-records TOPIC",
		Short: "Delete a topic's records before an offset or a time",
		Long: `Delete a topic's records before an offset or a time.

If the offset is past the end of any partition that is chosen, nothing is deleted.`,
		Example: `  yarder topic delete-records orders --partition 3 --before 1200
  yarder topic delete-records orders --before-time 7d --dry-run
  yarder topic delete-records orders --before end`,
		Args: oneName("topic"),
	}
	var before positionFlags
	flags := cmd.Flags()
	flags.Var(&before.offset, "before", "the first record to keep: "+offsetForms)
	flags.Var(&before.time, "before-time", "keep from the first record of this time or later: "+timeForms)
	partitions := flags.Int32SliceP("partition", "p", nil, "only the partitions with these `numbers`")
	dryRun := flags.Bool("dry-run", false, "only show where each partition would start")

	check := func() error {
		if before.given() != 1 {
			return errors.New("give either --before or --before-time")
		}
		return nil
	}
	run := func(ctx context.Context, s *session) error {
		moves, err := s.cluster.DeleteRecords(ctx, admin.Selection{Topic: s.args[0], Partitions: *partitions}, before.position(), *dryRun)
		return s.showMoves(moves, err, "OLD START,NEW START", *dryRun)
	}
	return clientCommand{check: check, run: run}.bind(cmd)
}
