package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/broker/recovery"
)

type restoreFlags struct {
	recovery.RestoreOptions
	store, catalog string
	passwordFile   string
	at             instant
	asJSON         bool
}

func restoreCommand() *cobra.Command {
	var f restoreFlags
	cmd := &cobra.Command{
		Use:   "restore",
		Short: "Make a broker's data directory or a cluster's database again, from the bucket",
		Long: `Make a broker's data directory or a cluster's database again, from the bucket.

Topics, records, groups, users and ACLs come back as the bucket's journal has them,
and then the records that are in later WAL files. --data makes a lone broker, and
--catalog fills an empty database, whichever of the two wrote the bucket. If that
database holds a backup, it is brought up to date. A catalog that was moved or
upgraded needs this too.

The restored catalog takes the bucket over, and every other is refused from then on.
Stop the brokers first; it takes ten seconds to see that none is running. The report
says what is lost. If anything may be, open transactions are aborted, transactional
producers are fenced, and consumers that had read further are told to go back.`,
		Example: `  yarder restore --store s3://my-bucket/kafka --data /var/lib/yarder
  yarder restore --store s3://my-bucket/kafka --catalog postgres://yarder@db/yarder
  yarder restore --store s3://my-bucket/kafka --catalog postgres://yarder@db/drill --dry-run`,
		Args:    cobra.NoArgs,
		GroupID: brokerGroup,
		PreRunE: func(*cobra.Command, []string) error { return f.check() },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.store, "store", "", storeUsage)
	flags.StringVar(&f.Data, "data", defaultData, "the `directory` to make")
	flags.StringVar(&f.catalog, "catalog", "",
		catalogUsage+", which is empty or holds a backup of the cluster's catalog")
	catalogPasswordFlag(flags, &f.passwordFile)
	flags.StringVar(&f.Snapshot, "snapshot", "", "the `key` of a snapshot to go back to, with nothing that came after it")
	flags.Var(&f.at, "at", "go back to a time within --garbage-grace: RFC 3339, Unix milliseconds, or a time ago such as 5m")
	flags.BoolVar(&f.AsIs, "as-is", false, "go back to the backup in --catalog, with nothing that came after it")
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
		if len(report.Problems) > 0 {
			return problemsError(report)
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

func problemsError(report *recovery.Report) error {
	outcome := "restored without them"
	if report.DryRun {
		outcome = "a restore would do without them"
	}
	return fmt.Errorf("%d objects are missing or damaged, such as %s; %s", len(report.Problems), report.Problems[0].Key, outcome)
}

func (f *restoreFlags) check() (err error) {
	f.At = f.at.Time
	switch {
	case f.AsIs && (f.catalog == "" || f.Snapshot != "" || !f.At.IsZero()):
		return errors.New("--as-is goes with a backup in --catalog, and with no --snapshot or --at")
	case f.Snapshot != "" && !f.At.IsZero():
		return errors.New("give --snapshot or --at, and not both")
	case f.At.After(time.Now()):
		return fmt.Errorf("--at %s is in the future; a time without a zone is in UTC", f.At.Format(time.RFC3339))
	}
	if f.catalog != "" {
		if f.store == "" {
			return errors.New("--catalog needs the cluster's --store")
		}
		f.Database, err = databaseOf(f.catalog, f.passwordFile)
		if err != nil {
			return err
		}
	}
	f.Store, err = storeOf(f.store, f.Data)
	return err
}
