package catalog

// An Iceberg table is a row that names its current metadata file. Everything else about the table is in that file, so a
// commit is one compare-and-swap. A namespace exists for as long as it has a table.

import "context"

// An IcebergName identifies a table of the built-in Iceberg catalog.
type IcebergName struct {
	Namespace string
	Table     string
}

const whereIcebergName = " WHERE namespace = ? AND name = ?"

func (n IcebergName) args(more ...any) []any {
	return append([]any{[]byte(n.Namespace), []byte(n.Table)}, more...)
}

// IcebergMetadata returns the location of a table's current metadata file, or "" if there is no such table.
func (c *Catalog) IcebergMetadata(ctx context.Context, name IcebergName) (location string, err error) {
	err = c.read(ctx, func(t *tx) error {
		location = ""
		t.scanLater("SELECT metadata_location FROM warehouse_tables"+whereIcebergName, name.args(), []any{&location}, func() {})
		return nil
	})
	return location, err
}

// CreateIcebergTable adds a table, and reports false if the name is taken.
func (c *Catalog) CreateIcebergTable(ctx context.Context, name IcebergName, location string) (created bool, err error) {
	const insert = "INSERT INTO warehouse_tables (namespace, name, metadata_location) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
	err = c.write(ctx, func(t *tx) error {
		created = t.execCounting(insert, name.args([]byte(location))...) == 1
		t.unchanged = !created
		return nil
	})
	return created, err
}

// SwapIcebergMetadata gives a table a new metadata file, and reports false if its current one is not from.
//
// It is not marked as idempotent. If another broker built on this commit before it was tried again, the second try
// would report that nothing had been committed.
func (c *Catalog) SwapIcebergMetadata(ctx context.Context, name IcebergName, from, to string) (swapped bool, err error) {
	const update = "UPDATE warehouse_tables SET metadata_location = ?" + whereIcebergName + " AND metadata_location = ?"
	err = c.write(ctx, func(t *tx) error {
		swapped = t.execCounting(update, append([]any{[]byte(to)}, name.args([]byte(from))...)...) == 1
		t.unchanged = !swapped
		return nil
	})
	return swapped, err
}

// IcebergTables returns up to limit tables that come after the given one, in the order of their namespaces' and their own bytes.
func (c *Catalog) IcebergTables(ctx context.Context, after IcebergName, limit int) (names []IcebergName, err error) {
	const query = "SELECT namespace, name FROM warehouse_tables WHERE (namespace, name) > (?, ?) ORDER BY namespace, name LIMIT ?"
	fields := func(n *IcebergName) []any { return []any{&n.Namespace, &n.Table} }
	err = c.read(ctx, func(t *tx) error {
		names = queryAll(t, fields, query, after.args(limit)...)
		return nil
	})
	return names, err
}
