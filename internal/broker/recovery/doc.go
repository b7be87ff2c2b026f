// Package recovery hands a bucket to another catalog. It is behind `yarder restore` and `yarder move-catalog`.
//
// A bucket has one owner at a time, as package ownership explains. The invariant here is that the new owner knows of
// everything that the old one left in the bucket, and that the old one can add and delete nothing afterwards.
//
// A restore makes a lone broker's data directory (restore_datadir.go) or a cluster's database (restore_postgres.go). It
//
//  1. makes sure that no owner is running, or with Force fences it and waits for its last writes (restore.go);
//  2. lists the bucket, which no longer changes, and makes a catalog from the journal there (rebuild.go). If the
//     database holds a backup that is at least as new, it takes that instead;
//  3. compares the catalog with the listing (survey.go). The WAL frames that the catalog lacks are to be committed again
//     (recommit.go). Other objects that it does not know are strays, and are kept for StrayKeep. For WAL files that the
//     catalog needs and the bucket no longer has, it looks for the packs that they were rewritten as (missing.go);
//  4. writes a cluster file with a new incarnation, which fences every other catalog;
//  5. puts the restored catalog, which has that incarnation, in place.
//
// After a crash before step 4, the old owner still owns the bucket, unless Force had fenced it. After a crash between
// steps 4 and 5 no catalog does, so nothing is served or deleted. In both cases the restore can simply be run again.
// A dry run makes only steps 2 and 3.
//
// A move (move.go) copies a current catalog, so it loses nothing and needs no listing.
package recovery
