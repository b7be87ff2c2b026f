package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/broker/offline"
	"github.com/yarder-project/yarder/internal/storage/archive"
)

// maxJSONYear is the last year that encoding/json writes a time in.
const maxJSONYear = 9999

func lsCommand() *cobra.Command {
	var bySegment bool
	cmd := &cobra.Command{
		Use:   "ls [TOPIC...]",
		Short: "List the topics and partitions in a tiered bucket",
		Long: `List the topics and partitions in a tiered bucket, with their offsets, times and sizes.

It reads only manifests, and needs no key. They do not say when a segment's first
record was written, so FROM is the time of the first segment's newest record.

In a broker's prefix each run of a pack counts as a segment, and it also lists
what is still in WAL files.`,
		Example: `  yarder ls --store s3://my-bucket/tiered
  yarder ls orders --segments --kafka-config server.properties --json`,
	}
	bucketCommand{run: func(ctx context.Context, i *inspection) error { return runLs(ctx, i, bySegment) }}.bind(cmd)
	cmd.Flags().BoolVar(&bySegment, "segments", false, "list each segment")
	return cmd
}

func runLs(ctx context.Context, i *inspection, bySegment bool) error {
	contents, err := i.contents(ctx, offline.AllPartitions)
	if err != nil {
		return err
	}
	defer contents.Close()
	l := newListing(contents, bySegment)
	return i.report(l, len(l.Problems) == 0, func() { i.printListing(l, bySegment) })
}

// A listing is what ls prints.
type listing struct {
	Partitions []listedPartition `json:"partitions"`
	Problems   []archive.Problem `json:"problems"`
	WAL        *offline.WAL      `json:"wal,omitempty"`
}

// A listedRange is one segment or many.
type listedRange struct {
	FirstOffset int64     `json:"firstOffset"`
	LastOffset  int64     `json:"lastOffset"`
	From        time.Time `json:"from,omitzero"`
	To          time.Time `json:"to,omitzero"`
	Bytes       int64     `json:"bytes"`
	StoredBytes int64     `json:"storedBytes"`
}

type listedPartition struct {
	Topic     string `json:"topic"`
	TopicID   string `json:"topicId"`
	Partition int32  `json:"partition"`
	Count     int    `json:"segmentCount"`
	listedRange
	Segments []listedSegment `json:"segments,omitempty"`
}

type listedSegment struct {
	Key string `json:"key"`
	ID  string `json:"id"`
	listedRange
	LeaderEpoch int32  `json:"leaderEpoch"`
	KeyPair     string `json:"keyPair,omitempty"`
}

func newListing(contents *offline.Contents, bySegment bool) listing {
	l := listing{Partitions: []listedPartition{}, Problems: []archive.Problem{}, WAL: contents.WAL}
	l.Problems = append(l.Problems, contents.Problems...)
	for _, t := range contents.Topics {
		for _, p := range t.Partitions {
			listed := listedPartition{Topic: t.Name, TopicID: t.ID, Partition: p.Index}
			for _, s := range p.Current() {
				if s.Err != nil {
					l.Problems = append(l.Problems, s.Problem(s.Manifest(), s.Err))
				} else if s.About != nil {
					listed.add(s, bySegment)
				}
			}
			if listed.Count > 0 {
				l.Partitions = append(l.Partitions, listed)
			}
		}
	}
	return l
}

func (p *listedPartition) add(s *archive.Segment, bySegment bool) {
	one := listedRange{FirstOffset: s.Start, LastOffset: s.About.End - 1, Bytes: s.About.Size, StoredBytes: s.StoredBytes()}
	newest := time.UnixMilli(s.About.MaxTimestamp).UTC()
	if s.About.MaxTimestamp >= 0 && newest.Year() <= maxJSONYear {
		one.To = newest
	}
	if bySegment {
		p.Segments = append(p.Segments, listedSegment{
			Key:         s.String(),
			ID:          s.ID,
			listedRange: one,
			LeaderEpoch: s.About.Epochs.Current(),
			KeyPair:     s.About.KeyPair,
		})
	}

	if p.Count == 0 {
		p.FirstOffset = one.FirstOffset
		p.From = one.To
	}
	if one.To.After(p.To) {
		p.To = one.To
	}
	p.Count++
	p.LastOffset = max(p.LastOffset, one.LastOffset)
	p.Bytes += one.Bytes
	p.StoredBytes += one.StoredBytes
}

func (i *inspection) printListing(l listing, bySegment bool) {
	var rows [][]any
	for _, p := range l.Partitions {
		if !bySegment {
			rows = append(rows, []any{
				p.Topic, p.Partition, p.Count, p.FirstOffset, p.LastOffset,
				timeText(p.From), timeText(p.To), bytesText(p.Bytes), bytesText(p.StoredBytes),
			})
		}
		for _, s := range p.Segments {
			rows = append(rows, []any{
				p.Topic, p.Partition, s.ID, s.FirstOffset, s.LastOffset, s.LeaderEpoch,
				timeText(s.To), bytesText(s.Bytes), bytesText(s.StoredBytes), s.KeyPair,
			})
		}
	}
	switch {
	case len(rows) == 0:
		i.remark("there is no segment under %q in %s", i.Prefix, i.Bucket.Name())
	case bySegment:
		i.table("TOPIC,PARTITION,SEGMENT,FIRST,LAST,EPOCH,TO,SIZE,STORED,KEY PAIR", rows)
	default:
		i.table("TOPIC,PARTITION,SEGMENTS,FIRST,LAST,FROM,TO,SIZE,STORED", rows)
	}
	i.printWAL(l.WAL)
	i.printProblems(l.Problems)
}
