// Package snapshots turns batches of rows into committed snapshots of an Iceberg table of format version 2, and keeps the table
// healthy: it merges small files, expires snapshots and finds orphans.
//
// # Exactly once
//
// Every snapshot, a merge's too, holds the offsets that it covers, and a commit asserts the table's uuid and the snapshot that it
// builds on. A commit is never rebased or retried. After any error the caller loads the table again, and asks Covered where to go on.
//
// # Garbage
//
// Every file is named with the sequence number of the commit that it is written for, and a catalog takes each sequence number once.
// So a file that no snapshot refers to, and whose number is at most the table's last, can never be committed. That, and no clock,
// proves it garbage. This package deletes nothing itself.
//
// # Appends
//
// Each stream of a Change writes Parquet to a scratch file, and uploads it at 128 MiB. In a partitioned table a stream first buffers
// 16 MiB of rows. It then gives a file of its own to a table partition that has a third of them, for two partitions at most, and
// spills the other rows to one scratch file. Commit writes each partition's spilled rows, of all streams, as one file.
// So memory and open files do not depend on the number of partitions.
//
// Besides its data files, a commit writes a manifest and a manifest list. It reads the previous list, unless that is cached.
//
// # Upserts and deletes
//
// These use position deletes only, since PyIceberg refuses equality deletes. A Change holds the changed keys in memory and spills
// all rows, so that Commit can leave out those that a later operation has replaced. To find the rows of earlier snapshots, it reads
// every manifest, then the footer of each data file whose bounds may hold a changed key, and then the id columns of each row group
// whose bounds may. For each file that has such a row, it writes one delete file, which takes the place of that file's previous one.
//
// Keys that grow with time therefore cost little. Random keys cost a read of the id columns of the whole table at each commit:
// a request for each file, and one more for each id column of each row group. A longer commit interval is the remedy.
package snapshots
