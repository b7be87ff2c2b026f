package cli

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/offline"
)

// contents returns what the prefix holds of the topics that the command names. The caller must call Close.
func (i *inspection) contents(ctx context.Context, partition int32) (*offline.Contents, error) {
	c, err := offline.Open(ctx, i.Archive, partition, i.args...)
	if err != nil {
		return nil, err
	}
	for _, prefix := range c.NestedBrokers {
		i.remark("%s is a broker's, whose newest records are in WAL files; name it as the store's prefix to include them", prefix)
	}
	if c.WAL != nil {
		i.remarkOnAdopted(c.WAL.Adopted)
	}
	return c, nil
}

// maxAdoptedRemarks bounds the partitions that are named for having adopted segments.
const maxAdoptedRemarks = 10

func (i *inspection) remarkOnAdopted(adopted []offline.Adopted) {
	for _, a := range adopted[:min(len(adopted), maxAdoptedRemarks)] {
		i.remark("offsets %d to %d of %s-%d are in segments that were adopted from Kafka's bucket; to read those, name it with --kafka-config",
			a.FirstOffset, a.LastOffset, a.Topic, a.Partition)
	}
	if more := len(adopted) - maxAdoptedRemarks; more > 0 {
		i.remark("the same goes for %s", counted(more, "more partition"))
	}
}

// printWAL lists the records that are in WAL files alone. It allows a nil w.
func (i *inspection) printWAL(w *offline.WAL) {
	if w == nil {
		return
	}
	var rows [][]any
	for _, p := range w.Partitions {
		rows = append(rows, []any{p.Topic, p.Partition, p.FirstOffset, p.LastOffset, bytesText(p.Bytes)})
	}
	if len(rows) > 0 {
		i.printf("\nIn WAL files and in no pack yet, as of %s:\n", timeText(w.AsOf))
		i.table("TOPIC,PARTITION,FIRST,LAST,SIZE", rows)
	}
	if w.UnaccountedFiles > 0 {
		i.printf("\nNot listed: %s.\n", w.Unaccounted())
	}
}

// printVerifiedWAL says what verify has read of WAL files. It allows a nil w.
func (i *inspection) printVerifiedWAL(w *offline.WAL) {
	if w == nil {
		return
	}
	if len(w.Partitions) > 0 {
		i.printf("Also read %s of %s in WAL files and in no pack yet, as of %s.\n",
			counted(w.Records, "record"), counted(len(w.Partitions), "partition"), timeText(w.AsOf))
	}
	if w.UnaccountedFiles > 0 {
		i.printf("%s. Their checksums were checked, but a missing file cannot be noticed.\n", w.Unaccounted())
	}
}
