package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/tools/doctor"
)

func doctorCommand() *cobra.Command {
	return inspecting(&cobra.Command{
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
	}, nil, func(ctx context.Context, i *inspection) error {
		i.Log = discard // each failure is a finding
		r := doctor.Examine(ctx, i.Archive)
		return i.report(r, r.Safe, func() {
			var rows [][]any
			for _, f := range r.Findings {
				if rows = append(rows, []any{f.Status, f.Check, f.Detail}); f.Remedy != "" {
					rows = append(rows, []any{"", "", "to mend: " + f.Remedy})
				}
			}
			i.table("STATUS,CHECK,DETAIL", rows)
			i.printf("\n%s is %s.\n", r.Store, map[bool]string{true: "safe to use", false: "not safe to use"}[r.Safe])
		})
	})
}
