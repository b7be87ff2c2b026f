package warehouse

// The built-in catalog commits in two steps. It writes a metadata file under a name that has never been used, and then
// has the SQL catalog swap the table's row from the file that it built on to the new one. A writer that loses the swap,
// or dies before it, leaves a file that nothing refers to.
//
// A file's name begins with its version, which is one more than that of the file that it builds on. So a file whose
// version is at most the current one's can no longer become current.

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

type builtIn struct {
	rows  *catalog.Catalog
	files *Files
}

// NewBuiltIn returns the Catalog that keeps its tables in the broker's SQL catalog.
func NewBuiltIn(rows *catalog.Catalog, files *Files) Catalog {
	return &builtIn{rows: rows, files: files}
}

// IsBuiltIn reports whether the catalog is the built-in one, whose metadata files are the broker's to delete.
func (w *Warehouse) IsBuiltIn() bool {
	_, is := w.Catalog.(*builtIn)
	return is
}

func (b *builtIn) Load(ctx context.Context, name Name) (*Table, error) {
	loaded, err := b.load(ctx, name, nil)
	if err != nil {
		return nil, fmt.Errorf("load the table %s: %w", name, err)
	}
	return loaded, nil
}

// load returns known without reading the bucket, if that is still the table's current state.
func (b *builtIn) load(ctx context.Context, name Name, known *Table) (*Table, error) {
	location, err := b.rows.IcebergMetadata(ctx, catalog.IcebergName(name))
	switch {
	case err != nil:
		return nil, err
	case location == "":
		return nil, ErrNoSuchTable
	case known != nil && known.MetadataLocation == location:
		return known, nil
	}

	data, err := b.files.Read(ctx, location)
	if err != nil {
		return nil, err
	}
	return parseTable(name, location, data)
}

func parseTable(name Name, location string, data []byte) (*Table, error) {
	parsed := &Table{Name: name, MetadataLocation: location}
	err := panics.Catch(func() (err error) {
		parsed.Metadata, err = table.ParseMetadataBytes(data)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("parse %s: %w", location, err)
	}
	return parsed, nil
}

func (b *builtIn) Create(ctx context.Context, name Name, schema *iceberg.Schema, properties iceberg.Properties) (*Table, error) {
	var created *Table
	err := panics.Catch(func() (err error) {
		created, err = b.create(ctx, name, schema, properties)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("create the table %s: %w", name, err)
	}
	return created, nil
}

func (b *builtIn) create(ctx context.Context, name Name, schema *iceberg.Schema, properties iceberg.Properties) (*Table, error) {
	if err := name.check(); err != nil {
		return nil, err
	}
	// Looking first keeps a catalog that is suspended, or that has the table, from writing to the bucket.
	existing, err := b.rows.IcebergMetadata(ctx, catalog.IcebergName(name))
	if err != nil {
		return nil, err
	}
	if existing != "" {
		return nil, ErrConflict
	}

	location := b.files.newTableLocation(name)
	metadata, err := table.NewMetadata(schema, iceberg.UnpartitionedSpec, table.UnsortedSortOrder, location, withDefaults(properties))
	if err != nil {
		return nil, err
	}
	next, err := b.writeMetadata(ctx, name, metadata, 0)
	if err != nil {
		return nil, err
	}

	created, err := b.rows.CreateIcebergTable(ctx, catalog.IcebergName(name), next.MetadataLocation)
	if err != nil {
		return nil, err
	}
	if !created {
		// No table will ever have this directory, so no search for orphans would find the file. A failure only leaves it there.
		_ = b.files.Delete(ctx, []string{next.MetadataLocation})
		return nil, ErrConflict
	}
	return next, nil
}

func (b *builtIn) Commit(ctx context.Context, base *Table, required []table.Requirement, updates []table.Update) (next *Table, err error) {
	err = panics.Catch(func() (err error) {
		next, err = b.commit(ctx, base, required, updates)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("commit to the table %s: %w", base.Name, err)
	}
	return next, nil
}

func (b *builtIn) commit(ctx context.Context, base *Table, required []table.Requirement, updates []table.Update) (*Table, error) {
	current, err := b.load(ctx, base.Name, base)
	if err != nil {
		return nil, err
	}
	for _, requirement := range required {
		if err := requirement.Validate(current.Metadata); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrConflict, err)
		}
	}
	version, ok := MetadataVersion(current.MetadataLocation)
	if !ok {
		return nil, fmt.Errorf("the name of %s does not begin with a version", current.MetadataLocation)
	}

	metadata, err := table.UpdateTableMetadata(current.Metadata, updates, current.MetadataLocation)
	if err != nil {
		return nil, err
	}
	next, err := b.writeMetadata(ctx, base.Name, metadata, version+1)
	if err != nil {
		return nil, err
	}

	swapped, err := b.rows.SwapIcebergMetadata(ctx, catalog.IcebergName(base.Name), current.MetadataLocation, next.MetadataLocation)
	if err != nil {
		return nil, err
	}
	if !swapped {
		return nil, ErrConflict
	}
	return next, nil
}

// writeMetadata returns the table as Load will read it. So metadata that could not be read back is never committed.
func (b *builtIn) writeMetadata(ctx context.Context, name Name, metadata table.Metadata, version int64) (*Table, error) {
	data, err := json.Marshal(metadata)
	if err != nil {
		return nil, err
	}
	if len(data) > MaxReadBytes {
		return nil, fmt.Errorf("its metadata would have %d bytes, and the limit is %d; keep fewer snapshots", len(data), MaxReadBytes)
	}
	location := fmt.Sprintf("%s/metadata/%05d-%s%s", metadata.Location(), version, uuid.New(), metadataSuffix)
	written, err := parseTable(name, location, data)
	if err != nil {
		return nil, err
	}
	if err := b.files.Write(ctx, location, upload.Bytes(data)); err != nil {
		return nil, err
	}
	return written, nil
}

const metadataSuffix = ".metadata.json"

// MetadataVersion returns the version in the name of a metadata file, and false for any other file.
func MetadataVersion(location string) (version int64, ok bool) {
	digits, rest, _ := strings.Cut(path.Base(location), "-")
	number, err := strconv.ParseUint(digits, 10, 62)
	if err != nil || !strings.HasSuffix(rest, metadataSuffix) {
		return 0, false
	}
	return int64(number), true
}
