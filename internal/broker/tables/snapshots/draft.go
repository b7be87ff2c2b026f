package snapshots

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// A manifest is finished when it reaches either of these.
const (
	maxManifestBytes   = 4 << 20
	maxManifestEntries = 4096
)

// A draft is the snapshot that will follow a table's current one. Files are added and removed, from any goroutine, and then
// it is finished and committed. It writes manifests as they fill, so it holds little for each file.
type draft struct {
	options Options
	base    *warehouse.Table
	// schema is the one that will be current.
	schema   *iceberg.Schema
	id       int64
	parent   *table.Snapshot
	previous []iceberg.ManifestFile

	mu      sync.Mutex
	open    map[manifestGroup]*openManifest
	written []iceberg.ManifestFile
	// removed has the locations of files, and rewritten those of the previous manifests that are not kept as they are.
	removed   map[string]bool
	rewritten map[string]bool
	summary   summary
}

// A manifestGroup is what all files of a manifest have in common.
type manifestGroup struct {
	content iceberg.ManifestContent
	spec    int
}

func groupOf(manifest iceberg.ManifestFile) manifestGroup {
	return manifestGroup{content: manifest.ManifestContent(), spec: int(manifest.PartitionSpecID())}
}

type openManifest struct {
	buffer  bytes.Buffer
	writer  *iceberg.ManifestWriter
	entries int
}

func newDraft(ctx context.Context, o Options, base *warehouse.Table, schema *iceberg.Schema) (*draft, error) {
	if err := checkFormatVersion(base); err != nil {
		return nil, err
	}
	d := &draft{
		options:   o,
		base:      base,
		schema:    schema,
		id:        1 + rand.Int64N(math.MaxInt64),
		parent:    base.Metadata.CurrentSnapshot(),
		open:      map[manifestGroup]*openManifest{},
		removed:   map[string]bool{},
		rewritten: map[string]bool{},
	}
	manifests, err := o.readManifestList(ctx, d.parent)
	if err != nil {
		return nil, err
	}
	// A manifest that only records what the parent removed has done its work.
	d.previous = slices.DeleteFunc(manifests, func(m iceberg.ManifestFile) bool { return !m.HasAddedFiles() && !m.HasExistingFiles() })
	return d, nil
}

func (d *draft) add(ctx context.Context, spec iceberg.PartitionSpec, file newFile) error {
	described, err := file.describe(spec)
	if err != nil {
		return err
	}
	content := iceberg.ManifestContentData
	if file.target != "" {
		content = iceberg.ManifestContentDeletes
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	d.summary.added.count(described)
	entry := iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &d.id, nil, nil, described)
	return d.writeEntry(ctx, content, spec, entry, (*iceberg.ManifestWriter).Add)
}

func (d *draft) remove(files ...*liveFile) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, file := range files {
		d.removed[file.location] = true
		d.rewritten[file.manifest] = true
	}
}

// writeEntry adds an entry to the open manifest of its group. The caller holds the lock, or is the only goroutine left.
func (d *draft) writeEntry(ctx context.Context, content iceberg.ManifestContent, spec iceberg.PartitionSpec, entry iceberg.ManifestEntry,
	write func(*iceberg.ManifestWriter, iceberg.ManifestEntry) error,
) error {
	group := manifestGroup{content: content, spec: spec.ID()}
	manifest := d.open[group]
	if manifest == nil {
		manifest = &openManifest{}
		var err error
		manifest.writer, err = iceberg.NewManifestWriter(
			formatVersion, &manifest.buffer, spec, d.schemaFor(spec), d.id, iceberg.WithManifestWriterContent(content))
		if err != nil {
			return fmt.Errorf("begin a manifest: %w", err)
		}
		d.open[group] = manifest
	}

	if err := write(manifest.writer, entry); err != nil {
		return fmt.Errorf("write the manifest entry of %s: %w", entry.DataFile().FilePath(), err)
	}
	manifest.entries++
	if manifest.entries < maxManifestEntries && manifest.buffer.Len() < maxManifestBytes {
		return nil
	}
	return d.finishManifest(ctx, group)
}

// schemaFor returns the newest schema that has all of a spec's columns. Another engine may have dropped one from the current schema,
// and the partition values would then be lost.
func (d *draft) schemaFor(spec iceberg.PartitionSpec) *iceberg.Schema {
	if !hasColumnsOf(d.schema, spec) {
		for _, schema := range slices.Backward(d.base.Metadata.Schemas()) {
			if hasColumnsOf(schema, spec) {
				return schema
			}
		}
	}
	return d.schema
}

func (d *draft) finishManifest(ctx context.Context, group manifestGroup) error {
	manifest := d.open[group]
	delete(d.open, group)
	if err := manifest.writer.Close(); err != nil {
		return fmt.Errorf("finish a manifest: %w", err)
	}
	location := newLocation(d.base, kindManifest)
	file, err := manifest.writer.ToManifestFile(location, int64(manifest.buffer.Len()))
	if err != nil {
		return fmt.Errorf("finish a manifest: %w", err)
	}
	d.written = append(d.written, file)
	return d.write(ctx, location, manifest.buffer.Bytes())
}

func (d *draft) write(ctx context.Context, location string, data []byte) error {
	if err := d.options.Warehouse.Files.Write(ctx, location, upload.Bytes(data)); err != nil {
		return err
	}
	put(d.options.Cache.contents, location, data)
	return nil
}

// copyManifest moves the live entries of a previous manifest to the open ones, and marks those that have been removed.
func (d *draft) copyManifest(ctx context.Context, manifest iceberg.ManifestFile) error {
	spec, err := specByID(d.base, int(manifest.PartitionSpecID()))
	if err != nil {
		return err
	}
	return d.options.readManifest(ctx, manifest, func(entry iceberg.ManifestEntry) error {
		write := (*iceberg.ManifestWriter).Existing
		if d.removed[entry.DataFile().FilePath()] {
			d.summary.removed.count(entry.DataFile())
			write = (*iceberg.ManifestWriter).Delete
		}
		return d.writeEntry(ctx, manifest.ManifestContent(), *spec, entry, write)
	})
}

// finish writes the remaining manifests and the manifest list. The offsets are laid over those of the base.
func (d *draft) finish(ctx context.Context, operation table.Operation, offsets Offsets) (*table.Snapshot, error) {
	all, err := covered(d.base.Metadata)
	if err != nil {
		return nil, err
	}
	all.overlay(offsets)
	offsetsText, err := formatOffsets(all)
	if err != nil {
		return nil, err
	}
	manifests, err := d.finishManifests(ctx)
	if err != nil {
		return nil, err
	}

	snapshot := &table.Snapshot{
		SnapshotID:     d.id,
		SequenceNumber: nextSequence(d.base),
		// A catalog refuses a snapshot that is much older than the table, which a slow clock would make.
		TimestampMs:  max(time.Now().UnixMilli(), d.base.Metadata.LastUpdatedMillis()),
		ManifestList: newLocation(d.base, kindManifestList),
		Summary:      &table.Summary{Operation: operation, Properties: d.summary.properties(d.parent)},
		SchemaID:     &d.schema.ID,
	}
	snapshot.Summary.Properties[offsetsKey] = offsetsText
	snapshot.Summary.Properties[manifestCountKey] = strconv.Itoa(len(manifests))
	if d.parent != nil {
		snapshot.ParentSnapshotID = &d.parent.SnapshotID
	}

	var list bytes.Buffer
	err = iceberg.WriteManifestList(formatVersion, &list, d.id, snapshot.ParentSnapshotID, &snapshot.SequenceNumber, 0, manifests)
	if err != nil {
		return nil, fmt.Errorf("write a manifest list: %w", err)
	}
	return snapshot, d.write(ctx, snapshot.ManifestList, list.Bytes())
}

// finishManifests returns all manifests of the snapshot.
func (d *draft) finishManifests(ctx context.Context) ([]iceberg.ManifestFile, error) {
	var kept []iceberg.ManifestFile
	for _, manifest := range d.previous {
		if !d.rewritten[manifest.FilePath()] {
			kept = append(kept, manifest)
			continue
		}
		if err := d.copyManifest(ctx, manifest); err != nil {
			return nil, err
		}
	}
	for group := range d.open {
		if err := d.finishManifest(ctx, group); err != nil {
			return nil, err
		}
	}
	return slices.Concat(d.written, kept), nil
}

// A request is what a catalog is asked to check and to change.
type request struct {
	requirements []table.Requirement
	updates      []table.Update
}

func (r *request) require(requirements ...table.Requirement) {
	r.requirements = append(r.requirements, requirements...)
}
func (r *request) update(updates ...table.Update) { r.updates = append(r.updates, updates...) }

// commit makes a finished snapshot the current one, after the updates that r has already.
func (d *draft) commit(ctx context.Context, snapshot *table.Snapshot, r request) (*warehouse.Table, error) {
	// Setting a branch replaces its retention, so that is given again.
	var main table.SnapshotRef
	for name, ref := range d.base.Metadata.Refs() {
		if name == table.MainBranch {
			main = ref
		}
	}
	r.require(
		table.AssertTableUUID(d.base.Metadata.TableUUID()),
		table.AssertRefSnapshotID(table.MainBranch, snapshot.ParentSnapshotID),
	)
	r.update(
		table.NewAddSnapshotUpdate(snapshot),
		table.NewSetSnapshotRefUpdate(table.MainBranch, d.id, table.BranchRef,
			orZero(main.MaxRefAgeMs), orZero(main.MaxSnapshotAgeMs), orZero(main.MinSnapshotsToKeep)),
		table.NewSetPropertiesUpdate(offsetsProperties(snapshot)),
	)
	return d.options.Warehouse.Catalog.Commit(ctx, d.base, r.requirements, r.updates)
}

func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		return *pointer
	}
	return value
}
