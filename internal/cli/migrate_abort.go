package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/tools/admin"
)

func migrateAbortCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "abort --topics REGEX",
		Short: "Stop following topics, and remove Yarder's copies of them",
		Long: `Stop following topics, and remove Yarder's copies of them.

Topics that have been cut over stay, and nothing in the source is changed. Move consumers
back first: the offsets that they have committed in Yarder go with the copies.`,
		Example: `  yarder migrate abort --brokers yarder:9092 --topics 'orders|payments'`,
		Args:    cobra.NoArgs,
	}
	var topics migration.Selection
	check := topicsFlag(cmd.Flags(), &topics, "")

	run := func(ctx context.Context, s *session, migrator *admin.Migrator) error {
		removed, err := migrator.Abort(ctx, topics)
		return show(s, removed, err, func() {
			if len(removed) == 0 {
				s.printf("No topic that is being followed matches, so nothing was removed.\n")
			}
			for _, name := range removed {
				s.printf("Removed Yarder's copy of topic %s.\n", name)
			}
		})
	}
	return migrationCommand{check: check, run: run}.bind(cmd)
}
