package snapshots

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/storage/cache"
)

const (
	contentsCacheBytes = 16 << 20
	listingsCacheBytes = 48 << 20
	settledCacheBytes  = 1 << 20
)

// A Cache holds up to 65 MiB of what never changes in tables. It is safe for concurrent use, and takes no memory until it is used.
type Cache struct {
	// contents has manifests and manifest lists, by location.
	contents *cache.Cache[string, []byte]
	// listings has the live files of manifests, by location.
	listings *cache.Cache[string, []*liveFile]
	// settled has the digests of the sets of manifests in which Merge found nothing to do.
	settled *cache.Cache[[sha256.Size]byte, struct{}]
}

// NewCache returns an empty Cache.
func NewCache() *Cache {
	return &Cache{
		contents: cache.New[string](contentsCacheBytes, func(data []byte) int64 { return int64(cap(data)) }),
		listings: cache.New[string](listingsCacheBytes, listingSize),
		settled:  cache.New[[sha256.Size]byte](settledCacheBytes, func(struct{}) int64 { return sha256.Size }),
	}
}

func put[K comparable, V any](c *cache.Cache[K, V], key K, value V) {
	if entry, isNew := c.Claim(key); isNew {
		entry.Fill(value, nil)
	}
}

// withCache gives Options that have no Cache one for a single operation.
func (o Options) withCache() Options {
	if o.Cache == nil {
		o.Cache = NewCache()
	}
	return o
}

func (o Options) read(ctx context.Context, location string) ([]byte, error) {
	if data, ok := o.Cache.contents.Get(location); ok {
		return data, nil
	}
	data, err := o.Warehouse.Files.Read(ctx, location)
	if err != nil {
		return nil, err
	}
	put(o.Cache.contents, location, data)
	return data, nil
}

// manifestCountKey is in the summary of Yarder's snapshots. Iceberg does not record the length of a manifest list, and Avro that ends
// between two blocks reads as a shorter list, whose missing files would pass for orphans.
const manifestCountKey = "yarder.manifests"

// readManifestList returns the manifests of a snapshot, which may be nil.
func (o Options) readManifestList(ctx context.Context, snapshot *table.Snapshot) ([]iceberg.ManifestFile, error) {
	if snapshot == nil {
		return nil, nil
	}
	data, err := o.read(ctx, snapshot.ManifestList)
	if err != nil {
		return nil, fmt.Errorf("read the manifest list of snapshot %d: %w", snapshot.SnapshotID, err)
	}
	manifests, err := iceberg.ReadManifestList(bytes.NewReader(data))
	if count, known := totalOf(snapshot, manifestCountKey); err == nil && known && int64(len(manifests)) != count {
		err = fmt.Errorf("it has %d manifests, and its snapshot says %d", len(manifests), count)
	}
	if err != nil {
		o.Cache.contents.Forget(snapshot.ManifestList)
		return nil, fmt.Errorf("read the manifest list %s: %w", snapshot.ManifestList, err)
	}
	return manifests, nil
}

// readManifest visits the entries of a manifest's live files.
func (o Options) readManifest(ctx context.Context, manifest iceberg.ManifestFile, visit func(iceberg.ManifestEntry) error) error {
	data, err := o.read(ctx, manifest.FilePath())
	if err != nil {
		return fmt.Errorf("read a manifest: %w", err)
	}
	damaged := func(cause error) error {
		o.Cache.contents.Forget(manifest.FilePath())
		return fmt.Errorf("read the manifest %s: %w", manifest.FilePath(), cause)
	}
	// Avro that ends between two blocks would read as a shorter manifest.
	if int64(len(data)) < manifest.Length() {
		return damaged(fmt.Errorf("it has %d bytes, and its list says %d", len(data), manifest.Length()))
	}
	reader, err := iceberg.NewManifestReader(manifest, bytes.NewReader(data))
	if err != nil {
		return damaged(err)
	}
	defer reader.Close()

	for {
		entry, err := reader.ReadEntry()
		switch {
		case errors.Is(err, io.EOF):
			return ctx.Err()
		case err != nil:
			return damaged(err)
		case entry.Status() == iceberg.EntryStatusDELETED:
			continue
		}
		if err := visit(entry); err != nil {
			return err
		}
	}
}

// A liveFile is a data file or a delete file of a snapshot, without the statistics of its columns. It is immutable.
type liveFile struct {
	location  string
	manifest  string
	content   iceberg.ManifestEntryContent
	isParquet bool
	size      int64
	rows      int64
	sequence  int64
	partition partitionID
	values    partitionValues
	// firstTarget and lastTarget bound the locations of the data files that position deletes are for. They are empty if unknown.
	firstTarget, lastTarget string
}

// A partitionID identifies a table partition among those of all specs.
type partitionID struct {
	spec int
	key  string
}

// These are the field ids that Iceberg reserves for the columns of position deletes.
const (
	pathFieldID     = 2147483546
	positionFieldID = 2147483545
)

func newLiveFile(spec *iceberg.PartitionSpec, manifest iceberg.ManifestFile, entry iceberg.ManifestEntry) *liveFile {
	file := entry.DataFile()
	live := &liveFile{
		location:  file.FilePath(),
		manifest:  manifest.FilePath(),
		content:   file.ContentType(),
		isParquet: strings.EqualFold(string(file.FileFormat()), string(iceberg.ParquetFile)),
		size:      file.FileSizeBytes(),
		rows:      file.Count(),
		sequence:  entry.SequenceNum(),
	}
	values := file.Partition()
	for _, field := range spec.Fields() {
		live.values = append(live.values, values[field.FieldID])
	}
	live.partition = partitionID{spec: spec.ID(), key: string(live.values.appendKey(nil))}

	if target := file.ReferencedDataFile(); target != nil {
		live.firstTarget = *target
		live.lastTarget = *target
	} else if live.content == iceberg.EntryContentPosDeletes {
		live.firstTarget = string(file.LowerBoundValues()[pathFieldID])
		live.lastTarget = string(file.UpperBoundValues()[pathFieldID])
	}
	return live
}

func listingSize(files []*liveFile) (bytes int64) {
	const fixedBytes = 200
	for _, f := range files {
		bytes += int64(fixedBytes + len(f.location) + len(f.firstTarget) + len(f.lastTarget) + 2*len(f.partition.key) + 32*len(f.values))
	}
	return bytes
}

func specByID(t *warehouse.Table, id int) (*iceberg.PartitionSpec, error) {
	spec := t.Metadata.PartitionSpecByID(id)
	if spec == nil {
		return nil, fmt.Errorf("a manifest has the partition spec %d, which the table lacks", id)
	}
	return spec, nil
}

// listFiles returns the live files of manifests, in no order.
func (o Options) listFiles(ctx context.Context, t *warehouse.Table, manifests []iceberg.ManifestFile) ([]*liveFile, error) {
	listings := make([][]*liveFile, len(manifests))
	var missing []int
	for i, manifest := range manifests {
		listing, ok := o.Cache.listings.Get(manifest.FilePath())
		if !ok {
			missing = append(missing, i)
		}
		listings[i] = listing
	}

	err := forEach(ctx, parallelFiles, missing, func(ctx context.Context, i int) error {
		manifest := manifests[i]
		spec, err := specByID(t, int(manifest.PartitionSpecID()))
		if err != nil {
			return err
		}
		err = o.readManifest(ctx, manifest, func(entry iceberg.ManifestEntry) error {
			listings[i] = append(listings[i], newLiveFile(spec, manifest, entry))
			return nil
		})
		if err == nil {
			put(o.Cache.listings, manifest.FilePath(), listings[i])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return slices.Concat(listings...), nil
}

func manifestsOf(content iceberg.ManifestContent, manifests []iceberg.ManifestFile) []iceberg.ManifestFile {
	return slices.DeleteFunc(slices.Clone(manifests), func(m iceberg.ManifestFile) bool { return m.ManifestContent() != content })
}
