// Package recovery hands a bucket to another catalog. It is behind `yarder restore` and `yarder move-catalog`.
//
// A bucket has one owner at a time, as package ownership explains. The invariant here is that the new owner knows of
// everything that the old one left in the bucket, and that the old one can add and delete nothing afterwards.
//
// A restore begins with a catalog that may be out of date: a lone broker's snapshot from the bucket
// (restore_snapshot.go), or a backup that the operator has loaded into PostgreSQL (restore_postgres.go). It then
//
//  1. makes sure that no owner is running, or with Force fences it and waits for its last writes (restore.go);
//  2. lists the bucket, which no longer changes;
//  3. compares the catalog with the listing (survey.go). Objects that the catalog does not know are strays: they were
//     written later, are not restored, and are kept for StrayKeep. For WAL files that the catalog needs and the bucket
//     no longer has, it looks for the packs that they were rewritten as (missing.go);
//  4. writes a cluster file with a new incarnation, which fences every other catalog;
//  5. puts the restored catalog, which has that incarnation, in place.
//
// After a crash before step 4, the old owner still owns the bucket, unless Force had fenced it. After a crash between
// steps 4 and 5 no catalog does, so nothing is served or deleted. In both cases the restore can simply be run again.
// A dry run makes only steps 2 and 3.
//
// A move (move.go) copies a current catalog, so it loses nothing and needs no listing.
package recovery
