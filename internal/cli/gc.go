package cli

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/tools/audit"
)

type gcFlags struct {
	auditFlags
	olderThan time.Duration
	remove    bool
}

func gcCommand() *cobra.Command {
	f := &gcFlags{}
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Remove what an audit proves to be garbage",
		Long: `Remove what an audit proves to be garbage. It is a dry run without --delete.

It lists the bucket, then reads all of Kafka's record, and refuses if that is
incomplete. It removes only under the ids of topics that this cluster has or had,
and leaves whatever is younger than --older-than or of unknown age.`,
		Example: `  yarder gc --brokers localhost:9092 --kafka-config server.properties
  yarder gc --brokers localhost:9092 --store s3://my-bucket/tiered --older-than 7d --delete`,
		Args: cobra.NoArgs,
	}
	bucketCommand{check: f.Check, run: f.run}.bind(cmd)
	f.define(cmd)
	spanFlag(cmd.Flags(), &f.olderThan, "older-than", day, 0, "the safety age")
	cmd.Flags().BoolVar(&f.remove, "delete", false, "really remove it")
	return cmd
}

func (f *gcFlags) run(ctx context.Context, i *inspection) error {
	report, err := f.audit(ctx, i)
	if err != nil {
		return err
	}
	collection, collectErr := audit.Collect(ctx, i.Archive, report, f.olderThan, !f.remove)
	if collection == nil {
		return collectErr
	}
	// What was removed before a failure is printed too.
	printErr := i.report(collection, true, func() { i.printCollection(collection) })
	return cmp.Or(printErr, collectErr)
}

func (i *inspection) printCollection(c *audit.Collection) {
	verb := "Removed"
	if c.DryRun {
		verb = "Would remove"
	}
	i.printGarbage(verb, c.Removed)
	i.printGarbage("Kept, as too young or of unknown age", c.Kept)
	i.printNotes(c.Notes)
	i.printf("%s %s of %s.\n", verb, counted(len(c.Removed), "item"), bytesText(c.Bytes))
	if c.DryRun {
		i.printf("This was a dry run; --delete removes them.\n")
	}
}
