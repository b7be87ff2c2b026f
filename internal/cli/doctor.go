package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/tools/doctor"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find out whether a store is safe to use",
		Long: `Find out whether a store is safe to use.

It tries every kind of request under a scratch key, which it removes again, and
reports enforced checksums, latency, clock skew, lifecycle rules, versioning and
soft delete. Run it with the identity that the brokers use. The exit status is 1
if a check fails.`,
		Example: `  yarder doctor --store 's3://my-bucket/tiered?region=eu-west-1'
  yarder doctor --kafka-config server.properties`,
		Args: cobra.NoArgs,
	}
	bucketCommand{run: runDoctor}.bind(cmd)
	return cmd
}

func runDoctor(ctx context.Context, i *inspection) error {
	i.Log = discard // Each failure is a finding, and need not be logged as well.
	report := doctor.Examine(ctx, i.Archive)
	return i.report(report, report.Safe, func() { i.printFindings(report) })
}

func (i *inspection) printFindings(report doctor.Report) {
	var rows [][]any
	for _, f := range report.Findings {
		rows = append(rows, []any{f.Status, f.Check, f.Detail})
		if f.Remedy != "" {
			rows = append(rows, []any{"", "", "to mend: " + f.Remedy})
		}
	}
	i.table("STATUS,CHECK,DETAIL", rows)

	verdict := "safe to use"
	if !report.Safe {
		verdict = "not safe to use"
	}
	i.printf("\n%s is %s.\n", report.Store, verdict)
}
