package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/recovery"
)

type restoreFlags struct {
	recovery.RestoreOptions
	store, catalog string
	asJSON         bool
}

func restoreCommand() *cobra.Command {
	var f restoreFlags
	cmd := &cobra.Command{
		Use:   "restore",
		Short: "Make a broker's data directory again, or give a bucket to a cluster's restored catalog",
		Long: `Make a broker's data directory again, or give a bucket to a cluster's restored catalog.

With --data, topics, records and group offsets come back as they were at the last
snapshot in the bucket. With --catalog, they come back as they are in that database:
load a backup into it first. A catalog that was moved or upgraded needs this too.

The restored catalog takes the bucket over, and every other is refused from then on.
Stop the brokers first; it takes ten seconds to see that none is running. The report
says what is lost. If anything may be, open transactions are aborted, transactional
producers are fenced, and consumers that had read further are told to go back.`,
		Example: `  yarder restore --store s3://my-bucket/kafka --data /var/lib/yarder
  yarder restore --store s3://my-bucket/kafka --catalog postgres://yarder@db/yarder
  yarder restore --store s3://my-bucket/kafka --catalog postgres://yarder@db/drill --dry-run`,
		Args:    cobra.NoArgs,
		GroupID: brokerGroup,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return f.check(cmd.Flags()) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.store, "store", "", storeUsage)
	flags.StringVar(&f.Data, "data", defaultData, "the `directory` to make")
	flags.StringVar(&f.Snapshot, "snapshot", "", "the `key` of a snapshot to use instead of the newest")
	flags.StringVar(&f.catalog, "catalog", "",
		catalogUsage+", which holds a backup or a copy of the cluster's catalog")
	flags.BoolVar(&f.DryRun, "dry-run", false,
		"only report; the bucket is not changed, and its brokers may be running")
	flags.BoolVar(&f.Force, "force", false,
		"take the bucket from brokers that are still running on another catalog")
	flags.BoolVar(&f.asJSON, "json", false, "print the report as JSON")
	newLog := logFlags(flags)
	cmd.RunE = action(func(cmd *cobra.Command) error {
		report, err := recovery.Restore(cmd.Context(), f.RestoreOptions, newLog(cmd.ErrOrStderr()))
		if err != nil {
			return err
		}
		if f.asJSON {
			err = json.NewEncoder(cmd.OutOrStdout()).Encode(report)
		} else {
			printReport(cmd.OutOrStdout(), report, f.Data)
		}
		if len(report.Missing) > 0 {
			return missingObjectsError(report)
		}
		return err
	})
	return cmd
}

func missingObjectsError(report *recovery.Report) error {
	count := len(report.Missing)
	if report.DryRun {
		return fmt.Errorf("%d objects are missing or cut short in the bucket, "+
			"and their records could not be read after a restore", count)
	}
	return fmt.Errorf("restored, but %d objects are missing or cut short in the bucket, "+
		"and their records cannot be read", count)
}

func (f *restoreFlags) check(flags *pflag.FlagSet) (err error) {
	if f.catalog != "" {
		if f.store == "" {
			return errors.New("--catalog needs the cluster's --store")
		}
		if flags.Changed("snapshot") {
			return errors.New("--snapshot goes with --data; a cluster's bucket has no snapshots")
		}
		f.Database, err = catalog.ParseDatabase(f.catalog)
		if err != nil {
			return fmt.Errorf("--catalog: %w", err)
		}
	}
	f.Store, err = storeOf(f.store, f.Data)
	return err
}

func printReport(out io.Writer, r *recovery.Report, data string) {
	verb := "Restored"
	if r.DryRun {
		fmt.Fprintln(out, "This is a dry run, and has changed nothing.")
		verb = "Would restore"
	}
	into := data
	if r.Catalog != "" {
		into = r.Catalog
	}
	fmt.Fprintf(out, "%s cluster %s into %s: %d topics, %d partitions, %d offsets, %d groups.\n",
		verb, r.Cluster, into, r.Topics, r.Partitions, r.Offsets, r.Groups)

	if r.NothingLost {
		fmt.Fprintln(out, "Nothing is lost: the catalog is as its brokers left it. Clients go on where they were.")
	} else {
		printLoss(out, r)
	}
	for _, key := range r.Missing {
		fmt.Fprintln(out, "Missing:", key)
	}
	for _, offsets := range r.Unreadable {
		fmt.Fprintf(out, "Unreadable: %s partition %d, offsets %d to %d\n",
			offsets.Topic, offsets.Partition, offsets.First, offsets.Last)
	}
}

func printLoss(out io.Writer, r *recovery.Report) {
	source := "snapshot " + r.Snapshot
	if r.Catalog != "" {
		source = "the last heartbeat in the database"
	}
	switch {
	case !r.AsOf.IsZero():
		fmt.Fprintf(out, "Everything acknowledged up to %s is back (%s ago; %s).\n",
			r.AsOf.Format(time.RFC3339Nano), time.Since(r.AsOf).Round(time.Second), source)
		fmt.Fprintln(out, "The window of loss runs from then until the old broker stopped. Offsets from that window will be used again.")
	case r.Catalog == "":
		fmt.Fprintln(out, "The bucket has no snapshot, so the catalog is empty.")
	}
	fmt.Fprintf(out, "Leader epoch %d begins, so consumers that had read further go back. Transactional producers are fenced.\n",
		r.LeaderEpoch)
	for _, id := range r.AbortedTransactions {
		fmt.Fprintf(out, "Aborted the open transaction of %q.\n", id)
	}

	days := recovery.StrayKeep / day
	if r.LaterWALFiles > 0 {
		fmt.Fprintf(out, "%d WAL files hold %d bytes from that window. They are not restored, and stay in the bucket for %d days.\n",
			r.LaterWALFiles, r.LaterWALBytes, days)
	}
	if r.LaterSegments > 0 {
		fmt.Fprintf(out, "%d packs or segments were written in that window. They are not restored, and stay in the bucket for %d days.\n",
			r.LaterSegments, days)
	}
	if r.ReplacementSegments > 0 {
		fmt.Fprintf(out, "%d later packs or segments take the place of objects that have been deleted since.\n", r.ReplacementSegments)
	}
	for _, later := range r.BroughtForward {
		fmt.Fprintf(out, "%s-%d has been compacted since, so it also has its later offsets %d to %d.\n",
			later.Topic, later.Partition, later.First, later.Last)
	}
	for _, folder := range r.LaterTopics {
		fmt.Fprintf(out, "The topic in %s/ was created in that window and is lost. "+
			"Its packs and segments stay in the bucket until you delete them.\n", folder)
	}
}
