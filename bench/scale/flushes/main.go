// Command flushes measures the catalog alone. It commits flushes to the PostgreSQL database whose URL it is given, and
// prints the appends a second.
//
// BenchmarkCatalog also compiles this file in the last release's tree, so it may use only what both catalogs offer.
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/workload"
)

const (
	partitions = 1000
	producers  = 200
	// The warm-up prepares the statements, and fills each producer's memory of its last five batches.
	warmUpFlushes = 6
	measured      = 8 * time.Second
)

func main() {
	if err := run(context.Background(), os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, url string) error {
	database, err := catalog.ParseDatabase(url)
	if err != nil {
		return err
	}
	c, err := catalog.OpenPostgres(ctx, database)
	if err != nil {
		return err
	}
	defer c.Close()

	f := flusher{catalog: c}
	f.topic, err = c.CreateTopic(ctx, topic.Topic{Name: "bench", Partitions: partitions})
	if err != nil {
		return err
	}
	for range producers {
		id, err := c.NewProducer(ctx)
		if err != nil {
			return err
		}
		f.producers = append(f.producers, id)
	}

	var total time.Duration
	flushes := 0
	for sequence := int32(0); total < measured; sequence++ {
		took, err := f.flush(ctx, sequence)
		if err != nil {
			return err
		}
		if sequence >= warmUpFlushes {
			total += took
			flushes++
		}
	}
	fmt.Println(float64(flushes*partitions) / total.Seconds())
	return nil
}

type flusher struct {
	catalog   *catalog.Catalog
	topic     *topic.Topic
	producers []int64
}

// flush appends one record to every partition, and returns how long the commit took.
func (f flusher) flush(ctx context.Context, sequence int32) (time.Duration, error) {
	key := func(_ int, id int64) string { return fmt.Sprint("wal/", id) }
	files, err := f.catalog.Reserve(ctx, catalog.WAL, catalog.Reserved, 1, key)
	if err != nil {
		return 0, err
	}
	frame := catalog.Frame{File: files[0]}
	for index := range int32(partitions) {
		batch := workload.Batch{
			Producer:  f.producers[index%producers],
			Sequence:  sequence,
			Timestamp: time.Now().UnixMilli(),
			Values:    [][]byte{[]byte("value")},
		}.Bytes()
		frame.Appends = append(frame.Appends, &catalog.Append{Partition: f.topic.Partition(index), Batch: batch, Position: frame.End})
		frame.End += int64(len(batch))
	}

	started := time.Now()
	if _, err := f.catalog.Commit(ctx, frame); err != nil {
		return 0, err
	}
	took := time.Since(started)

	for _, a := range frame.Appends {
		if a.Err != nil {
			return 0, a.Err
		}
		if a.Offset != int64(sequence) {
			return 0, fmt.Errorf("flush %d was given offset %d", sequence, a.Offset)
		}
	}
	return took, nil
}
