package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/tools/admin"
)

func migrateStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each topic's state, lag and time left",
		Long: `Show each topic's state, lag and time left, and whatever needs attention.

  adopting   Its tiered history is being taken over.
  following  It is being copied. Consumers can read it, and producers are told to retry.
  finished   It has been cut over, and takes writes.
  stopped    The source's log is no longer the one that was copied. Abort it and start
             again, or keep the copy with 'finish --force'.

The lag is the number of the source's offsets that are still to be copied. A dash for
the time left says that the lag is not falling.`,
		Example: `  yarder migrate status --brokers yarder:9092
  yarder migrate status --json | jq -r '.[].topics[] | select(.lag > 1000) | .name'`,
		Args: cobra.NoArgs,
	}
	var topics migration.Selection
	check := topicsFlag(cmd.Flags(), &topics, ".*")

	run := func(ctx context.Context, s *session, migrator *admin.Migrator) error {
		migrations, err := migrator.Status(ctx, topics)
		return show(s, migrations, err, func() {
			if len(migrations) == 0 {
				s.printf("There is no migration.\n")
			}
			for i, status := range migrations {
				if i > 0 {
					s.printf("\n")
				}
				s.printMigration(status)
			}
		})
	}
	return migrationCommand{check: check, run: run}.bind(cmd)
}

func (s *session) printMigration(m migration.Status) {
	switch {
	case len(m.Brokers) == 0:
		s.printf("Source %s is a bucket, with no Kafka.\n", m.Source)
	case m.CheckedAt.IsZero():
		s.printf("Source %s at %s has not answered yet.\n", m.Source, strings.Join(m.Brokers, ","))
	default:
		s.printf("Source %s at %s last answered %s ago.\n", m.Source, strings.Join(m.Brokers, ","), monitor.Duration(time.Since(m.CheckedAt)))
	}
	if m.BytesPerSecond > 0 {
		s.printf("Copying is limited to %s a second.\n", bytesText(m.BytesPerSecond))
	}
	s.printf("Copied: the offsets of %s (%d now in use here)", counted(m.Groups, "group"), m.MovedGroups)
	if m.ACLs != nil {
		s.printf(", %s", counted(*m.ACLs, "ACL"))
	}
	if m.Schemas != nil {
		s.printf(", %s", counted(*m.Schemas, "schema"))
	}
	s.printf(".\n")

	if len(m.Topics) > 0 {
		s.printf("\n")
		s.printMigratedTopics(m.Topics)
	}
	if notes := migrationNotes(m); len(notes) > 0 {
		s.printf("\n")
		for _, note := range notes {
			s.printf("%s\n", note)
		}
	}
}

func (s *session) printMigratedTopics(topics []migration.TopicStatus) {
	headings := "TOPIC,STATE,PARTITIONS,LAG,TIME LEFT"
	adopted := slices.ContainsFunc(topics, func(t migration.TopicStatus) bool { return t.AdoptedBytes > 0 })
	if adopted {
		headings += ",ADOPTED"
	}
	printTable(s, topics, headings, func(t migration.TopicStatus) []any {
		row := []any{t.Name, string(t.State), t.Partitions, t.Lag, timeLeftText(t)}
		if adopted {
			row = append(row, bytesText(t.AdoptedBytes))
		}
		return row
	})
}

func timeLeftText(t migration.TopicStatus) string {
	if t.SecondsLeft == nil || t.State == migration.CutOver {
		return "-"
	}
	return monitor.Duration(time.Duration(*t.SecondsLeft) * time.Second)
}

// migrationNotes returns a line for each problem and warning.
func migrationNotes(m migration.Status) (notes []string) {
	for _, problem := range m.Problems {
		notes = append(notes, "Problem: "+problem)
	}
	for _, t := range m.Topics {
		if t.Problem != "" {
			notes = append(notes, "Problem with "+t.Name+": "+t.Problem)
		}
		if t.StrayOffsets > 0 {
			notes = append(notes, "Written to "+t.Name+" in the source after the cut-over, and missing here: "+counted(t.StrayOffsets, "offset"))
		}
		if t.Warning != "" {
			notes = append(notes, "Warning for "+t.Name+": "+t.Warning)
		}
	}
	return notes
}
