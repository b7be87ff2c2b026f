-- The built-in Iceberg catalog: where each table's current metadata file is. See iceberg.go.
-- Iceberg's JDBC catalog calls its own table iceberg_tables, and may share the database.
CREATE TABLE warehouse_tables (
    namespace BLOB NOT NULL,
    name BLOB NOT NULL,
    metadata_location BLOB NOT NULL,
    PRIMARY KEY (namespace, name)
) WITHOUT ROWID;
