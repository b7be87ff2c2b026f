package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/broker/offline"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/tools/records"
)

// recordTimeLayout is RFC 3339 with milliseconds, for times in UTC.
const recordTimeLayout = "2006-01-02T15:04:05.000Z"

// catFlags select records. A partition, lastOffset or count of -1 sets no limit.
type catFlags struct {
	partition                 int32
	offset, lastOffset, count int64
	since, until              instant
	isolation                 *string
	skipGaps                  bool
}

func catCommand() *cobra.Command {
	f := &catFlags{}
	cmd := &cobra.Command{
		Use:   "cat TOPIC",
		Short: "Print a topic's records from a tiered bucket",
		Long: `Print a topic's records from a tiered bucket, one partition after another.

A line of text is the partition, offset, time, key, value and any headers, apart by
tabs. A backslash and whatever cannot be printed are escaped as in Go, and null is \N.
With --json each line is an object, whose keys, values and headers' values are base64.

It stops at offsets that are missing or damaged, and says which. In a broker's prefix
it goes on into WAL files, as far as the catalog's journal describes them.`,
		Example: `  yarder cat orders --store s3://my-bucket/tiered --partition 3 --offset 1200 --count 10
  yarder cat orders --kafka-config server.properties --since 2026-03-01T09:00:00Z --until 2026-03-01T10:00:00Z
  yarder cat orders --store ./bucket --isolation-level read_committed --json | jq -r '.value | @base64d'`,
		Args: cobra.ExactArgs(1),
	}
	bucketCommand{check: f.check, run: f.run}.bind(cmd)
	flags := cmd.Flags()
	flags.Int32VarP(&f.partition, "partition", "p", -1, "only this partition")
	flags.Int64VarP(&f.offset, "offset", "o", 0, "the first offset")
	flags.Int64Var(&f.lastOffset, "last-offset", -1, "the last offset")
	flags.Var(&f.since, "since",
		"begin at the first record of this time or later: RFC 3339, a date in UTC, Unix milliseconds, or a time ago such as 2h")
	flags.Var(&f.until, "until", "end before the first record of this time or later")
	flags.Int64VarP(&f.count, "count", "n", -1, "the most records")
	f.isolation = choiceFlag(flags, "isolation-level",
		"whether to leave out transactions that were aborted or are still open", "read_uncommitted", "read_committed")
	flags.BoolVar(&f.skipGaps, "skip-gaps", false, "pass over offsets that no segment holds")
	return cmd
}

func (f *catFlags) check() error {
	if f.partition < -1 || f.offset < 0 || f.lastOffset < -1 || f.count < -1 {
		return errors.New("--partition, --offset, --last-offset and --count cannot be negative")
	}
	return nil
}

// errEnough ends the reading once --count records have been printed.
var errEnough = errors.New("enough records")

func (f *catFlags) run(ctx context.Context, i *inspection) error {
	contents, err := i.contents(ctx, f.partition)
	if err != nil {
		return err
	}
	defer contents.Close()
	if w := contents.WAL; w != nil && w.UnaccountedFiles > 0 {
		defer i.remark("not read: %s", w.Unaccounted())
	}
	for _, problem := range contents.Problems {
		defer i.remark("not read: %s: %s", problem.Object, problem.Cause)
	}
	topics := contents.Topics
	if len(topics) == 0 {
		return fmt.Errorf("the bucket holds no segment of partition %d of %s", f.partition, i.args[0])
	}
	for _, older := range topics[1:] {
		i.remark("an earlier topic had the same name; to read it, ask for %s", older.Name)
	}
	i.Progress.Begin("records", 0)
	for _, p := range topics[0].Partitions {
		err := f.printPartition(ctx, i, contents, p)
		switch {
		case errors.Is(err, errEnough):
			return nil
		case errors.Is(err, archive.ErrGap):
			return fmt.Errorf("%w; --skip-gaps goes on past them", err)
		case err != nil:
			return err
		}
	}
	return nil
}

// bounds returns the first offset that is wanted, and the one after the last.
func (f *catFlags) bounds(ctx context.Context, log *offline.Log) (from, to int64, err error) {
	from = f.offset
	to = math.MaxInt64
	if !f.since.IsZero() {
		var since int64
		since, err = offsetAt(ctx, log, f.since)
		from = max(from, since)
	}
	if !f.until.IsZero() && err == nil {
		to, err = offsetAt(ctx, log, f.until)
	}
	if f.lastOffset >= 0 && f.lastOffset < to {
		to = f.lastOffset + 1
	}
	return from, to, err
}

// offsetAt returns the offset of the first record of a time or later, or the log's end if there is none.
func offsetAt(ctx context.Context, log *offline.Log, at instant) (int64, error) {
	found, err := log.FirstSince(ctx, at.UnixMilli())
	if found == batch.NoTimestampOffset {
		return log.Limit(false), err
	}
	return found.Offset, err
}

func (f *catFlags) printPartition(ctx context.Context, i *inspection, contents *offline.Contents, p *archive.Partition) error {
	log, err := contents.Log(ctx, p)
	if err != nil {
		return err
	}
	log.SkipGaps = f.skipGaps
	from, to, boundsErr := f.bounds(ctx, log)

	if f.offset > 0 && (f.offset < log.LogStartOffset || f.offset >= log.Limit(false)) {
		i.remark("the bucket holds offsets %d to %d of %s", log.LogStartOffset, log.Limit(false)-1, p.String())
	}
	tail := contents.Tail(p)
	if tail != nil && tail.Bytes > 0 && tail.FirstOffset < log.HighWatermark {
		i.remark("offsets %d to %d of %s come from packs or segments that the catalog has given up, as a restore does; "+
			"the broker may have other records at those offsets, in WAL files", tail.FirstOffset, log.HighWatermark-1, p.String())
	}
	for _, r := range log.Ranges {
		if f.skipGaps && r.Err != nil && r.To > from && r.From < to {
			i.remark("skipping %s", r.Err.Error())
		}
	}
	if boundsErr != nil {
		return boundsErr
	}

	committed := *f.isolation == "read_committed"
	err = eachRecord(ctx, log, from, to, committed, func(r batch.Record) error { return f.print(i, p, r) })
	if err != nil {
		return err
	}
	if committed && log.Limit(true) < min(to, log.Limit(false)) {
		i.remark("%s stops before offset %d, where a transaction begins whose outcome is not in the bucket yet",
			p.String(), log.Limit(true))
	}
	return nil
}

// eachRecord visits the records from an offset up to another, as a consumer would get them.
func eachRecord(ctx context.Context, log *offline.Log, from, to int64, committed bool, visit func(batch.Record) error) error {
	visitIfWanted := func(r batch.Record) error {
		if r.Offset < from || r.Offset >= to {
			return nil
		}
		return visit(r)
	}
	for next := from; next < min(to, log.Limit(committed)); {
		run, err := log.Read(ctx, next, archive.ReadSize, committed)
		if err != nil {
			return err
		}
		for _, b := range run.Batches {
			if b.Control() || run.Aborted(b) {
				continue
			}
			if err := b.Records(visitIfWanted); err != nil {
				return err
			}
		}
		next = run.Next
	}
	return nil
}

func (f *catFlags) print(i *inspection, p *archive.Partition, r batch.Record) (err error) {
	if f.count == 0 {
		return errEnough
	}
	i.Progress.Add(1)
	if i.asJSON {
		err = json.NewEncoder(i).Encode(newJSONRecord(p, r))
	} else {
		_, err = i.Write(appendRecordLine(i.AvailableBuffer(), p, r))
	}
	f.count--
	if f.count == 0 && err == nil {
		return errEnough
	}
	return err
}

func newJSONRecord(p *archive.Partition, r batch.Record) records.JSON {
	record := records.JSON{
		Topic:     p.Topic.Name,
		Partition: p.Index,
		Offset:    r.Offset,
		Timestamp: r.Timestamp,
		Key:       r.Key,
		Value:     r.Value,
		Headers:   []records.JSONHeader{},
	}
	for key, value := range r.Headers {
		record.Headers = append(record.Headers, records.JSONHeader{Key: string(key), Value: value})
	}
	return record
}

func appendRecordLine(line []byte, p *archive.Partition, r batch.Record) []byte {
	line = fmt.Appendf(line, "%d\t%d\t%s\t", p.Index, r.Offset, time.UnixMilli(r.Timestamp).UTC().Format(recordTimeLayout))
	line = appendEscaped(line, r.Key)
	line = append(line, '\t')
	line = appendEscaped(line, r.Value)
	for key, value := range r.Headers {
		line = append(line, '\t')
		line = appendEscaped(line, key)
		line = append(line, '=')
		line = appendEscaped(line, value)
	}
	return append(line, '\n')
}

// appendEscaped writes any bytes as printable text that tells them apart. Quotes stay, so that JSON is easy to read.
func appendEscaped(line, data []byte) []byte {
	if data == nil {
		return append(line, `\N`...)
	}
	// Each part between quotes is quoted by itself, and loses its opening quote.
	// Its closing quote stands for the one that followed it in data, and the last of those is dropped.
	for part := range bytes.SplitSeq(data, []byte(`"`)) {
		opening := len(line)
		line = strconv.AppendQuote(line, string(part))
		line = slices.Delete(line, opening, opening+1)
	}
	return line[:len(line)-1]
}
