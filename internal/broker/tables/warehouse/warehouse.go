// Package warehouse is where Iceberg tables are kept: their files in the broker's bucket, and the Iceberg catalog that
// says which metadata file is each table's current one.
//
// A table lives at tables/NAMESPACE/TABLE-RANDOM/ under the broker's prefix. Iceberg names files by absolute locations,
// which may have been written by another engine, or by a broker whose bucket this one is a copy of. The package's
// invariant is that it reads, writes and deletes nothing outside this broker's tables/, whatever a location says.
package warehouse

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// A Warehouse is a catalog of tables, and the place of their files.
type Warehouse struct {
	Catalog Catalog
	Files   *Files
}

// A Catalog is the built-in Iceberg catalog, or another's.
//
// If Create or Commit fails with ErrConflict or ErrNoSuchTable, nothing was committed. After any other error the outcome is unknown.
type Catalog interface {
	// Load returns a table's current state. It fails with ErrElsewhere if the table is not under the broker's prefix.
	Load(ctx context.Context, name Name) (*Table, error)
	// Create makes an unpartitioned table of format version 2, and its namespace. It may renumber the schema's fields.
	Create(ctx context.Context, name Name, schema *iceberg.Schema, properties iceberg.Properties) (*Table, error)
	// Commit applies the updates to the table's current state, which may be newer than base, if that meets the requirements.
	Commit(ctx context.Context, base *Table, requirements []table.Requirement, updates []table.Update) (*Table, error)
}

var (
	// ErrNoSuchTable means that the catalog has no table of that name.
	ErrNoSuchTable = errors.New("there is no such table")
	// ErrConflict means that a requirement failed, that another commit came first, or that the table exists already.
	ErrConflict = errors.New("the table has been changed by another writer")
	// ErrElsewhere means that a table or a file is not in this broker's part of the bucket.
	ErrElsewhere = errors.New("it is outside this broker's tables")
)

// A Table is one state of a table.
type Table struct {
	Name             Name
	Metadata         table.Metadata
	MetadataLocation string
}

// A Name identifies a table in a catalog.
type Name struct {
	Namespace string
	Table     string
}

// deadLetterSuffix has a character that no topic's name has, so a dead-letter table is never another topic's table.
const deadLetterSuffix = "~dlq"

// maxNameBytes has room for the longest name of a topic with deadLetterSuffix.
const maxNameBytes = 255

func (n Name) String() string { return n.Namespace + "." + n.Table }

// DeadLetters returns the name of the table's dead-letter table.
func (n Name) DeadLetters() Name {
	return Name{Namespace: n.Namespace, Table: n.Table + deadLetterSuffix}
}

// Topic returns the topic whose records a table or a dead-letter table holds.
func (n Name) Topic() string { return strings.TrimSuffix(n.Table, deadLetterSuffix) }

func (n Name) check() error {
	for _, part := range []string{n.Namespace, n.Table} {
		if part == "" || len(part) > maxNameBytes {
			return fmt.Errorf("the name of a namespace or a table must have 1 to %d bytes, and %.40q has %d", maxNameBytes, part, len(part))
		}
	}
	return nil
}

// metadataLogLength is how many earlier metadata files the current one names. Iceberg's default is 100.
const metadataLogLength = "10"

// withDefaults returns the properties of a new table.
func withDefaults(properties iceberg.Properties) iceberg.Properties {
	all := iceberg.Properties{table.MetadataPreviousVersionsMaxKey: metadataLogLength}
	for name, value := range properties {
		all[name] = value
	}
	all[table.PropertyFormatVersion] = "2"
	return all
}
