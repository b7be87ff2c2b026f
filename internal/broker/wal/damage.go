package wal

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// maxNamedPartitions bounds a report, since one file may hold thousands of partitions.
const maxNamedPartitions = 10

// reportDamage tells Damaged what is wrong with a file, and whose records cannot be read.
// content is nil if the file is lost.
func (d *Disk) reportDamage(ctx context.Context, f *localFile, content io.ReaderAt, damage error) {
	affected, err := d.describeAffected(ctx, f, content)
	if err != nil {
		affected = fmt.Sprintf("the catalog did not say whose records it holds (%v)", err)
	}
	d.Damaged(fmt.Errorf("%w; %s", damage, affected))
}

// describeAffected names the partitions whose records in a file cannot be read, each with its first such offset.
func (d *Disk) describeAffected(ctx context.Context, f *localFile, content io.ReaderAt) (string, error) {
	extents, err := d.Catalog.ExtentsIn(ctx, f.Object)
	if err != nil {
		return "", err
	}
	if content != nil {
		extents = slices.DeleteFunc(extents, func(e catalog.Extent) bool { return isIntact(content, e) })
	}
	extents = slices.CompactFunc(extents, func(a, b catalog.Extent) bool { return a.Partition == b.Partition })
	if len(extents) == 0 {
		return "no partition's records are affected", nil
	}

	topics, err := d.Catalog.Topics(ctx)
	if err != nil {
		return "", err
	}
	names := map[int64]string{}
	for _, t := range topics {
		names[t.Number] = t.Name
	}

	var places []string
	for _, e := range extents[:min(len(extents), maxNamedPartitions)] {
		places = append(places, fmt.Sprintf("%s-%d at offset %d", names[e.Partition.Topic()], e.Partition.Index(), e.Base))
	}
	if len(extents) > len(places) {
		places = append(places, fmt.Sprintf("and %d more partitions", len(extents)-len(places)))
	}
	return "records cannot be read in " + strings.Join(places, ", "), nil
}

func isIntact(file io.ReaderAt, e catalog.Extent) bool {
	data := make([]byte, e.Size)
	if _, err := file.ReadAt(data, e.Position); err != nil {
		return false
	}
	return VerifyAndSetOffsets(e, data) == nil
}
