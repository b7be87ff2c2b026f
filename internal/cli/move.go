package cli

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/recovery"
	"github.com/yarder-project/yarder/internal/storage/store/location"
)

func moveCommand() *cobra.Command {
	var data, store, url, passwordFile string
	var where location.Location
	var database *catalog.Database
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "move-catalog",
		Short: "Move a broker's catalog to PostgreSQL, to make it a cluster",
		Long: `Move a broker's catalog to PostgreSQL, to make it a cluster.

Stop the broker with SIGTERM first. Topics, offsets, transactions, users and ACLs
are copied, and no record is. The bucket then refuses the old data directory.
If the command is interrupted, the directory still works and it can be run again.`,
		Example: `  yarder move-catalog --data /var/lib/yarder --store s3://my-bucket/kafka --catalog postgres://yarder@db/yarder
  yarder serve        --data /var/lib/yarder --store s3://my-bucket/kafka --catalog postgres://yarder@db/yarder`,
		Args:    cobra.NoArgs,
		GroupID: brokerGroup,
		PreRunE: func(*cobra.Command, []string) (err error) {
			database, err = databaseOf(url, passwordFile)
			if err != nil {
				return err
			}
			where, err = storeOf(store, data)
			return err
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&data, "data", defaultData, "the broker's `directory`")
	flags.StringVar(&store, "store", "", storeUsage)
	flags.StringVar(&url, "catalog", "", catalogUsage)
	catalogPasswordFlag(flags, &passwordFile)
	flags.BoolVar(&asJSON, "json", false, "print the result as JSON")
	newLog := logFlags(flags)
	cmd.RunE = action(func(cmd *cobra.Command) error {
		moved, err := recovery.Move(cmd.Context(), data, where, database, newLog(cmd.ErrOrStderr()))
		if err != nil {
			return err
		}
		if asJSON {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(moved)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Moved cluster %s to %s: %s. Start its brokers with --catalog.\n",
			moved.Cluster, moved.Catalog, counted(moved.Rows, "row"))
		return nil
	})
	return cmd
}
