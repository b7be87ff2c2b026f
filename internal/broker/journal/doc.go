// Package journal keeps a copy of the catalog in the bucket, about a second behind it, and makes a catalog from that copy.
//
// The copy is a snapshot, which has every row, and then a chain of files, each with the rows that have changed since the one
// before. Both are in one format (format.go), which is the same for SQLite and PostgreSQL and has no record's bytes.
//
// # Writing
//
// Every transaction leaves its changes in the catalog's outbox. Once a second, a Writer reads the outbox in one consistent
// view, and stores it as the next file, still in the catalog. That view is a stamp: a state that the catalog really was in.
// A snapshot is taken in the same view as a file, so the files after that one continue it.
//
// The invariant is that whatever the bucket's journal refers to is in the bucket too:
//
//   - A file or a snapshot is uploaded only after the WAL files that it names, and files are uploaded in order.
//   - An object is deleted only once the file that records it as garbage has been in the bucket for the grace period.
//     So every state of that period can be read, and not only the last.
//
// While the store is down, files wait in the catalog and nothing else does. Past a bound they are dropped. No garbage is
// deleted from then on, until a new snapshot has begun the chain again.
//
// One broker of a cluster writes the journal. That only saves work: two that overlap cannot both add a file with one
// number, and both would upload the same bytes for it.
//
// # Reading
//
// A Source takes the newest snapshot that can be read, and applies the files that follow it. Each file names the time of the
// one before. It stops at the first that is missing, damaged or of another chain, and says so. Package recovery then finds
// the later records in the WAL files.
package journal
