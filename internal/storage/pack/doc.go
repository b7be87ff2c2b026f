// Package pack is the format of the objects in which a broker keeps its logs, once they have left the WAL.
//
// A pack holds batches of one or many partitions, with their final offsets. It is written once and never changed,
// and it can be read with no catalog. docs/format.md has the bytes; in outline it is
//
//	run, run, ... | index | footer
//
// A run is a range of one partition's offsets: its batches, and then a table of its blocks (table.go). Runs are sorted
// by partition and offset. Compaction leaves gaps between and within a run's batches, but the last batch of a run
// always ends where the run does, even if it has no records left. So a read at any offset of a run finds a batch.
//
// A broker knows each run's position and size from its catalog, which is all that it takes to find the table. So it
// never downloads the index (index.go). That says what each run is, for the tools and for a restore.
//
// Every byte is covered by a checksum: the batches by their block's, and the table and the index by their own.
package pack
