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

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/archive"
)

type catFlags struct {
	partition                 int32
	offset, lastOffset, count int64
	since, until              instant
	isolation                 *string
	skipGaps                  bool
}

func catCommand() *cobra.Command {
	f := &catFlags{}
	cmd := inspecting(&cobra.Command{
		Use:   "cat TOPIC",
		Short: "Print a topic's records from a tiered bucket",
		Long: `Print a topic's records from a tiered bucket, one partition after another.

A line of text is the partition, offset, time, key, value and any headers, apart by
tabs. A backslash and whatever cannot be printed are escaped as in Go, and null is \N.
With --json each line is an object, whose keys, values and headers' values are base64.

It stops at offsets that are missing or damaged, and says which. In a broker's prefix
it goes on into WAL files, as far as the catalog's newest snapshot describes them.`,
		Example: `  yarder cat orders --store s3://my-bucket/tiered --partition 3 --offset 1200 --count 10
  yarder cat orders --kafka-config server.properties --since 2026-03-01T09:00:00Z --until 2026-03-01T10:00:00Z
  yarder cat orders --store ./bucket --isolation-level read_committed --json | jq -r '.value | @base64d'`,
		Args: cobra.ExactArgs(1),
	}, f.check, f.run)
	flags := cmd.Flags()
	flags.Int32VarP(&f.partition, "partition", "p", -1, "only this partition")
	flags.Int64VarP(&f.offset, "offset", "o", 0, "the first offset")
	flags.Int64Var(&f.lastOffset, "last-offset", -1, "the last offset")
	flags.Var(&f.since, "since", "begin at the first record of this time or later: RFC 3339, a date in UTC, Unix milliseconds, or a time ago such as 2h")
	flags.Var(&f.until, "until", "end before the first record of this time or later")
	flags.Int64VarP(&f.count, "count", "n", -1, "the most records")
	f.isolation = choiceFlag(flags, "isolation-level", "whether to leave out transactions that were aborted or are still open", "read_uncommitted", "read_committed")
	flags.BoolVar(&f.skipGaps, "skip-gaps", false, "pass over offsets that no segment holds")
	return cmd
}

func (f *catFlags) check() error {
	if f.partition < -1 || f.offset < 0 || f.lastOffset < -1 || f.count < -1 {
		return errors.New("--partition, --offset, --last-offset and --count cannot be negative")
	}
	return nil
}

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
	topics := contents.Topics
	if len(topics) == 0 {
		return fmt.Errorf("the bucket holds no segment of partition %d of %s", f.partition, i.args[0])
	}
	for _, older := range topics[1:] {
		i.remark("an earlier topic had the same name; to read it, ask for %s", older.Name)
	}
	i.Progress.Begin("records", 0)
	for _, p := range topics[0].Partitions {
		if err := f.partitionOf(ctx, i, p); errors.Is(err, errEnough) {
			return nil
		} else if errors.Is(err, archive.ErrGap) {
			return fmt.Errorf("%w; --skip-gaps goes on past them", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// bounds returns the first offset that is wanted, and the one after the last.
func (f *catFlags) bounds(ctx context.Context, t *archive.Log) (from, to int64, err error) {
	offsetAt := func(at instant, otherwise int64) int64 {
		if at.IsZero() || err != nil {
			return otherwise
		}
		var mark batch.TimestampOffset
		if mark, err = t.FirstSince(ctx, at.UnixMilli()); mark == batch.NoTimestampOffset {
			return t.Limit(false)
		}
		return mark.Offset
	}
	from, to = max(f.offset, offsetAt(f.since, 0)), offsetAt(f.until, math.MaxInt64)
	if f.lastOffset >= 0 && f.lastOffset < to {
		to = f.lastOffset + 1
	}
	return from, to, err
}

func (f *catFlags) partitionOf(ctx context.Context, i *inspection, p *archive.Partition) error {
	t, err := i.LogOf(ctx, p)
	if err != nil {
		return err
	}
	committed := *f.isolation == "read_committed"
	t.SkipGaps = f.skipGaps
	from, to, err := f.bounds(ctx, t)
	if f.offset > 0 && (f.offset < t.LogStartOffset || f.offset >= t.Limit(false)) {
		i.remark("the bucket holds offsets %d to %d of %s", t.LogStartOffset, t.Limit(false)-1, p.String())
	}
	if p.Tail != nil && p.Tail.Bytes > 0 && p.Tail.FirstOffset < t.HighWatermark {
		i.remark("offsets %d to %d of %s come from segments that the catalog has given up, as a restore does; "+
			"the broker may have other records at those offsets, in WAL files", p.Tail.FirstOffset, t.HighWatermark-1, p.String())
	}
	for _, piece := range t.Pieces {
		if f.skipGaps && piece.Err != nil && piece.To > from && piece.From < to {
			i.remark("skipping %s", piece.Err.Error())
		}
	}
	for run := (archive.Run{Next: from}); err == nil && run.Next < min(to, t.Limit(committed)); {
		run, err = t.Read(ctx, run.Next, archive.ReadSize, committed)
		for _, b := range run.Batches {
			if err == nil && !b.Control() && !run.Aborted(b) {
				err = b.Records(func(r batch.Record) error {
					if r.Offset < from || r.Offset >= to {
						return nil
					}
					return f.print(i, p, r)
				})
			}
		}
	}
	if err == nil && committed && t.Limit(true) < min(to, t.Limit(false)) {
		i.remark("%s stops before offset %d, where a transaction begins whose outcome is not in the bucket yet", p.String(), t.Limit(true))
	}
	return err
}

type jsonRecord struct {
	Topic     string       `json:"topic"`
	Partition int32        `json:"partition"`
	Offset    int64        `json:"offset"`
	Timestamp int64        `json:"timestamp"`
	Key       []byte       `json:"key"`
	Value     []byte       `json:"value"`
	Headers   []jsonHeader `json:"headers"`
}

type jsonHeader struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

func (f *catFlags) print(i *inspection, p *archive.Partition, r batch.Record) (err error) {
	if f.count == 0 {
		return errEnough
	}
	if i.Progress.Add(1); i.asJSON {
		record := jsonRecord{p.Topic.Name, p.Index, r.Offset, r.Timestamp, r.Key, r.Value, []jsonHeader{}}
		for key, value := range r.Headers {
			record.Headers = append(record.Headers, jsonHeader{string(key), value})
		}
		err = json.NewEncoder(i).Encode(record)
	} else {
		line := fmt.Appendf(i.AvailableBuffer(), "%d\t%d\t%s\t", p.Index, r.Offset, time.UnixMilli(r.Timestamp).UTC().Format("2006-01-02T15:04:05.000Z"))
		line = appendEscaped(append(appendEscaped(line, r.Key), '\t'), r.Value)
		for key, value := range r.Headers {
			line = appendEscaped(append(appendEscaped(append(line, '\t'), key), '='), value)
		}
		_, err = i.Write(append(line, '\n'))
	}
	if f.count--; f.count == 0 && err == nil {
		return errEnough
	}
	return err
}

// appendEscaped writes any bytes as printable text that tells them apart. Quotes stay, so that JSON is easy to read.
func appendEscaped(line, data []byte) []byte {
	if data == nil {
		return append(line, `\N`...)
	}
	for piece := range bytes.SplitSeq(data, []byte(`"`)) {
		start := len(line)
		line = slices.Delete(strconv.AppendQuote(line, string(piece)), start, start+1) // the closing quote is the one between pieces
	}
	return line[:len(line)-1]
}
