package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/node"
	"github.com/yarder-project/yarder/internal/store/location"
)

func restoreCommand() *cobra.Command {
	var data, store, snapshot string
	var from location.Location
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "restore",
		Short: "Make a broker's data directory again from its bucket",
		Long: `Make a broker's data directory again from its bucket.

Topics, records, group offsets and transactions come back as they were at the
catalog's last snapshot, whose time is printed. The new directory takes the bucket
over: stop the old broker first, since its directory is refused from then on.`,
		Example: `  yarder restore --store s3://my-bucket/kafka --data /var/lib/yarder
  yarder serve   --store s3://my-bucket/kafka --data /var/lib/yarder`,
		Args:    cobra.NoArgs,
		GroupID: brokerGroup,
		PreRunE: func(*cobra.Command, []string) (err error) {
			from, err = storeOf(store, data)
			return err
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&store, "store", "", storeUsage)
	flags.StringVar(&data, "data", defaultData, "the `directory` to make")
	flags.StringVar(&snapshot, "snapshot", "", "the `key` of a snapshot to use instead of the newest")
	flags.BoolVar(&asJSON, "json", false, "print the report as JSON")
	newLog := logFlags(flags)
	cmd.RunE = action(func(cmd *cobra.Command) error {
		report, err := node.Restore(cmd.Context(), data, from, snapshot, newLog(cmd.ErrOrStderr()))
		if err != nil {
			return err
		}
		if asJSON {
			err = json.NewEncoder(cmd.OutOrStdout()).Encode(report)
		} else {
			printReport(cmd.OutOrStdout(), report, data)
		}
		if n := len(report.Missing); n > 0 {
			return fmt.Errorf("restored, but %d objects are missing or cut short in the bucket, and their records cannot be read", n)
		}
		return err
	})
	return cmd
}

func printReport(out io.Writer, r *node.Report, data string) {
	fmt.Fprintf(out, "Restored cluster %s into %s: %d topics, %d partitions, %d offsets, %d groups.\n", r.Cluster, data, r.Topics, r.Partitions, r.Offsets, r.Groups)
	if r.Snapshot == "" {
		fmt.Fprintln(out, "The bucket has no snapshot, so the catalog is empty.")
	} else {
		fmt.Fprintf(out, "Everything acknowledged up to %s is back (%s ago; snapshot %s).\n", r.AsOf.Format(time.RFC3339Nano), time.Since(r.AsOf).Round(time.Second), r.Snapshot)
		fmt.Fprintln(out, "The window of loss runs from then until the old broker stopped. Offsets from that window will be used again.")
	}
	if r.LaterWALFiles > 0 {
		fmt.Fprintf(out, "%d WAL files hold %d bytes from that window. They are not restored, and stay in the bucket for %d days.\n", r.LaterWALFiles, r.LaterWALBytes, node.StrayKeep/day)
	}
	for _, key := range r.Missing {
		fmt.Fprintln(out, "Missing:", key)
	}
}
