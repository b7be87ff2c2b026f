// Package datafile writes and reads the Parquet files of an Iceberg table, one at a time. It knows nothing of snapshots or buckets.
//
// Columns are always matched by field id, never by name, so a file can be read under any later schema. The bounds that it reports
// always hold for every row: where Parquet's statistics are incomplete, it reports none.
//
// The Arrow arrays that this package makes are in Go's own memory, and need not be released.
package datafile
