package catalog

import (
	"context"
	"errors"
)

// These are the refusals of DropIcebergTable.
var (
	ErrTableInUse   = errors.New("a topic writes to the table")
	ErrTableChanged = errors.New("the table has been changed")
)

// An IcebergDrop asks for a table to be removed from the built-in Iceberg catalog.
type IcebergDrop struct {
	Name IcebergName
	// MetadataLocation must still be the table's, so that Purge cannot be the directory of another table of the same name.
	MetadataLocation string
	// Topic must not be writing to the table's namespace.
	Topic string
	// Purge, if set, is the key of the table's directory. It becomes garbage in the same transaction.
	Purge string
}

// DropIcebergTable removes a table.
func (c *Catalog) DropIcebergTable(ctx context.Context, drop IcebergDrop) error {
	const remove = "DELETE FROM warehouse_tables" + whereIcebergName + " AND metadata_location = ?"
	return c.write(ctx, func(t *tx) error {
		for _, writer := range t.loadEffectiveTopics("WHERE name = ?", drop.Topic) {
			if writer.Settings.IsTable() && writer.Table().Namespace == drop.Name.Namespace {
				return ErrTableInUse
			}
		}
		if t.execCounting(remove, drop.Name.args([]byte(drop.MetadataLocation))...) == 0 {
			return ErrTableChanged
		}
		if drop.Purge != "" {
			id := t.addToCounter("object", 1)
			t.insertObjects(Object{ID: id, Kind: TableDirectory, State: Garbage, Key: drop.Purge, Since: t.now})
		}
		return nil
	})
}
