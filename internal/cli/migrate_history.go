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
status' shows no adopted bytes.

With --kafka-config the brokers take the credentials and the keys in that file for its
bucket, if they work. Give it after a key has been rotated, and after a restore.`,
		Example: `  yarder migrate history --brokers yarder:9092 --copy
  yarder migrate history --brokers yarder:9092 --kafka-config server.properties`,
		Args: cobra.NoArgs,
	}
	var change migration.History
	kafkaConfig := cmd.Flags().String("kafka-config", "", "a Kafka broker's server.properties `file`, with new credentials or keys")
	cmd.Flags().BoolVar(&change.Copy, "copy", false, "begin to copy the adopted segments into Yarder's own bucket")

	check := func() (err error) {
		if *kafkaConfig == "" && !change.Copy {
			return errors.New("give --kafka-config, --copy, or both")
		}
		if *kafkaConfig != "" {
			change.Tiered, err = loadTiered(*kafkaConfig)
		}
		if err != nil {
			return failure{err}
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
