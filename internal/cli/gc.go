package cli

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/tools/audit"
)

func gcCommand() *cobra.Command {
	var f auditFlags
	var age time.Duration
	var remove bool
	cmd := inspecting(&cobra.Command{
		Use:   "gc",
		Short: "Remove what an audit proves to be garbage",
		Long: `Remove what an audit proves to be garbage. It is a dry run without --delete.

It lists the bucket, then reads all of Kafka's record, and refuses if that is
incomplete. It removes only under the ids of topics that this cluster has or had,
and leaves whatever is younger than --older-than or of unknown age.`,
		Example: `  yarder gc --brokers localhost:9092 --kafka-config server.properties
  yarder gc --brokers localhost:9092 --store s3://my-bucket/tiered --older-than 7d --delete`,
		Args: cobra.NoArgs,
	}, f.check, func(ctx context.Context, i *inspection) error {
		r, err := f.audit(ctx, i)
		if err != nil {
			return err
		}
		c, err := audit.Collect(ctx, i.Archive, r, age, !remove)
		if c == nil {
			return err
		}
		return cmp.Or(i.report(c, true, func() {
			verb := map[bool]string{true: "Removed", false: "Would remove"}[remove]
			i.printGarbage(verb, c.Removed)
			i.printGarbage("Kept, as too young or of unknown age", c.Kept)
			i.printNotes(c.Notes)
			if i.printf("%s %s of %s.\n", verb, counted(len(c.Removed), "item"), bytesText(c.Bytes)); !remove {
				i.printf("This was a dry run; --delete removes them.\n")
			}
		}), err)
	})
	f.define(cmd)
	spanFlag(cmd.Flags(), &age, "older-than", day, 0, "the safety age")
	cmd.Flags().BoolVar(&remove, "delete", false, "really remove it")
	return cmd
}
