// Package repack moves records into packs. It is the machinery that rolling, merging and compaction share.
//
// Its unit is a catalog.Range: consecutive extents of one partition. The caller chooses ranges, and so bounds the
// scratch space, which is their size. Then it takes one of two ways:
//
//   - Copy puts each range into one run of a pack, unchanged but for deleted batches (copy.go).
//   - Load fetches the ranges (load.go), and a Builder takes whatever batches are to stand in their place (builder.go).
//
// Both end in the same steps (publish.go): reserve the packs' keys, upload them, and call catalog.Replace.
//
// A migration writes packs of batches that are in no extent yet (import.go).
//
// The invariant is that the catalog never points to a pack that is not wholly in the bucket, or to bytes that were not
// verified when they were read. A crash at any step leaves at most reserved packs, which are deleted as garbage.
// An extent that cannot be read, or a pack that cannot be written, fails only the ranges that need it.
package repack
