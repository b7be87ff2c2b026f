package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/tools/admin"
)

func migrateForgetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forget",
		Short: "Stop watching a source, and erase its secrets",
		Long: `Stop watching a source, and erase its secrets.

Each of its topics must have been cut over or aborted. Afterwards Yarder no longer connects
to the source: it copies no groups' offsets and no new topics, and does not notice writes
there. The topics stay as they are. The credentials for adopted segments are kept for as
long as any are read.`,
		Example: `  yarder migrate forget --brokers yarder:9092`,
		Args:    cobra.NoArgs,
	}
	var forget migration.Forget
	cmd.Flags().StringVar(&forget.Source, "source-id", "", "the source's cluster `id`, as 'status' shows it; needed only if there are several")

	run := func(ctx context.Context, s *session, migrator *admin.Migrator) error {
		if err := migrator.Forget(ctx, forget); err != nil {
			return err
		}
		return s.showDone("Yarder has forgotten the source, and no longer connects to it.")
	}
	return migrationCommand{run: run}.bind(cmd)
}
