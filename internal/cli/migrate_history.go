package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/tools/admin"
)

func migrateHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history",
		Short: "Copy adopted segments, or give new credentials for their bucket",
		Long: `Copy adopted segments, or give new credentials for their bucket.

Segments that Kafka had tiered are read where they lie. With --copy the brokers copy them
into Yarder's own bucket, in the background. The old bucket can go once 'yarder migrate
status' shows no adopted bytes.`,
		Example: `  yarder migrate history --brokers yarder:9092 --copy`,
		Args:    cobra.NoArgs,
	}
	var change migration.History
	cmd.Flags().BoolVar(&change.Copy, "copy", false, "begin to copy the adopted segments into Yarder's own bucket")

	check := func() error {
		if !change.Copy {
			return errors.New("give --copy")
		}
		return nil
	}
	run := func(ctx context.Context, s *session, migrator *admin.Migrator) error {
		if change.Tiered != nil {
			warnOfSecretsInTheClear(s, migrator)
		}
		if err := migrator.ChangeHistory(ctx, change); err != nil {
			return err
		}
		if change.Copy {
			return s.showDone("The brokers copy the adopted segments. 'yarder migrate status' shows how much is left.")
		}
		return s.showDone("The brokers read the adopted segments with the new settings.")
	}
	return migrationCommand{check: check, run: run}.bind(cmd)
}
