package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/recovery"
)

// maxPrintedRanges keeps a report of many partitions readable.
const maxPrintedRanges = 20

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
	for _, problem := range r.Problems {
		fmt.Fprintf(out, "Cannot read %s: %s. %s\n", problem.Key, problem.Cause, costOf(problem.Key))
	}
	for _, key := range r.NotCopied {
		fmt.Fprintf(out, "Not copied to this bucket yet: %s. The restore goes back to before it.\n", key)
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
	source := "the last heartbeat in the database"
	if r.Snapshot != "" {
		source = fmt.Sprintf("snapshot %s and %d files of the journal", r.Snapshot, r.JournalFiles)
	}
	switch {
	case !r.AsOf.IsZero():
		fmt.Fprintf(out, "Everything acknowledged up to %s is back (%s ago; %s).\n",
			r.AsOf.Format(time.RFC3339Nano), time.Since(r.AsOf).Round(time.Second), source)
		fmt.Fprintln(out, "The window of loss runs from then until the old broker stopped. Offsets from that window will be used again.")
	case r.Catalog == "":
		fmt.Fprintln(out, "The bucket has no snapshot, so the catalog begins empty.")
	}
	printRecommit(out, r)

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

// costOf says what a restore loses with an object that it cannot read.
func costOf(key string) string {
	switch {
	case strings.HasPrefix(key, journal.SnapshotPrefix):
		return "An older state has taken its place, and nothing is lost if the journal leads on from there."
	case strings.HasPrefix(key, journal.FilePrefix):
		return "The window of loss begins there."
	default:
		return "The records that it cannot give are lost."
	}
}

func printRecommit(out io.Writer, r *recovery.Report) {
	if r.RecommittedRecords > 0 {
		fmt.Fprintf(
			out,
			"%d records from that window were in WAL files, and are back too. Their offsets may have changed:\n",
			r.RecommittedRecords,
		)
	}
	for i, offsets := range r.Recommitted {
		if i == maxPrintedRanges {
			fmt.Fprintf(out, "  and in %d more partitions, which --json lists\n", len(r.Recommitted)-i)
			break
		}
		fmt.Fprintf(out, "  %s partition %d, offsets %d to %d\n", offsets.Topic, offsets.Partition, offsets.First, offsets.Last)
	}

	for _, name := range r.RecreatedTopics {
		fmt.Fprintf(out, "The topic %s was created in that window. It is back, but with the default settings.\n", name)
	}
	for _, gap := range r.SequenceGaps {
		fmt.Fprintf(out, "Lost: %d records of producer %d in %s partition %d.\n", gap.Records, gap.Producer, gap.Topic, gap.Partition)
	}
}
