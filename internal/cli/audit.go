package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/tools/admin"
	"github.com/yarder-project/yarder/internal/tools/audit"
)

// auditFlags say which cluster a bucket is compared with.
type auditFlags struct {
	admin.Connection
	overdue time.Duration
}

func (f *auditFlags) define(cmd *cobra.Command) {
	// There is no default for --brokers, since a bucket must not be held against some other cluster that happens to be near.
	connectionFlags(cmd.Flags(), &f.Connection)
	spanFlag(cmd.Flags(), &f.overdue, "stall-after", 10*time.Minute, time.Second,
		"how long a copy or a delete may take before it counts as stuck")
	_ = cmd.MarkFlagFilename("command-config") // It fails only for a flag that is not defined.
}

func (f *auditFlags) audit(ctx context.Context, i *inspection) (*audit.Report, error) {
	security, err := f.Security()
	if err != nil {
		return nil, err
	}
	cluster, err := audit.Connect(ctx, f.Brokers, security...)
	if err != nil {
		return nil, fmt.Errorf("cannot use %s; check --brokers, and --command-config for TLS and SASL: %w",
			strings.Join(f.Brokers, ","), err)
	}
	defer cluster.Close()
	return audit.Audit(ctx, i.Archive, cluster, f.overdue)
}

func auditCommand() *cobra.Command {
	var f auditFlags
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Hold a tiered bucket against Kafka's record of it",
		Long: `Hold a tiered bucket against Kafka's record of it, and change nothing.

It lists stalled partitions with what clears each, copies that were started and
never finished, segments that Kafka counts on and the bucket lacks, orphan objects
and abandoned multipart uploads. The exit status is 1 for any of those but an
unfinished copy by itself, which a leader change leaves and Kafka's retention removes.

If the store is down, it says so, lists what Kafka's record alone shows, and exits with 1.`,
		Example: `  yarder audit --brokers localhost:9092 --kafka-config server.properties
  yarder audit --brokers kafka:9093 --command-config client.properties --store s3://my-bucket/tiered --json`,
		Args: cobra.NoArgs,
	}
	run := func(ctx context.Context, i *inspection) error {
		report, err := f.audit(ctx, i)
		if err != nil {
			return err
		}
		return i.report(report, report.Healthy(), func() { i.printAudit(report) })
	}
	bucketCommand{check: f.Check, run: run}.bind(cmd)
	f.define(cmd)
	return cmd
}

func (i *inspection) printAudit(r *audit.Report) {
	for _, s := range r.Stalled {
		i.printf("%s-%d is stalled: %s.\n  To clear it: %s.\n", s.Topic, s.Partition, s.Reason, s.Remedy)
		for _, command := range s.Commands {
			i.printf("    %s\n", command)
		}
		i.printf("\n")
	}
	if r.StoreError != "" {
		i.printf("The store failed, so missing segments and garbage are not known: %s.\n", r.StoreError)
	}
	i.printCopies("Segments that Kafka counts on, and the bucket lacks", r.Missing)
	i.printCopies("Copies that were started and never finished", r.Unfinished)
	i.printGarbage("Orphan objects", r.Orphans)
	i.printGarbage("Abandoned multipart uploads", r.Uploads)
	if r.Incomplete != "" {
		i.printf("Kafka's record is incomplete, so no garbage can be proved: %s.\n", r.Incomplete)
	}
	i.printNotes(r.Notes)
	if r.Foreign > 0 {
		i.printf("Left aside as not this cluster's: %s.\n", counted(r.Foreign, "segment"))
	}
	if r.StoreError != "" {
		i.printf("By Kafka's record alone, %s in %s: %d stalled, %d unfinished.\n",
			counted(r.Segments, "segment"), counted(r.Partitions, "partition"), len(r.Stalled), len(r.Unfinished))
		return
	}
	i.printf("%s in %s: %d stalled, %d missing, %d unfinished, %s, %s; %s wasted.\n",
		counted(r.Segments, "segment"), counted(r.Partitions, "partition"),
		len(r.Stalled), len(r.Missing), len(r.Unfinished),
		counted(len(r.Orphans), "orphan"), counted(len(r.Uploads), "abandoned upload"), bytesText(r.WastedBytes))
}

func (i *inspection) printNotes(notes []string) {
	for _, note := range notes {
		i.printf("Note: %s.\n", note)
	}
}

func (i *inspection) printSection(title, headings string, rows [][]any) {
	if len(rows) > 0 {
		i.printf("%s:\n", title)
		i.table(headings, rows)
		i.printf("\n")
	}
}

func (i *inspection) printCopies(title string, copies []audit.Copy) {
	var rows [][]any
	headings := "PARTITION,SEGMENT,FIRST,LAST,BROKER,STARTED,STORED"
	for _, c := range copies {
		rows = append(rows, []any{
			fmt.Sprint(c.Topic, "-", c.Partition), c.Segment, c.First, c.Last, c.Broker,
			timeText(c.Started), bytesText(c.Bytes), strings.Join(c.Lacks, " "),
		})
	}
	if len(copies) > 0 && len(copies[0].Lacks) > 0 {
		headings += ",LACKS"
	}
	i.printSection(title, headings, rows)
}

func (i *inspection) printGarbage(title string, garbage []audit.Garbage) {
	var rows [][]any
	for _, g := range garbage {
		kind := "object"
		if g.Upload != "" {
			kind = "upload"
		}
		rows = append(rows, []any{kind, g.Key, bytesText(g.Bytes), timeText(g.Since), g.Reason})
	}
	i.printSection(title, "KIND,KEY,SIZE,SINCE,REASON", rows)
}
