package ownership

import (
	"context"
	"errors"
	"fmt"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A bucket that was written by a release without tokens does not say which copy of its catalog is the owner, and an
// upgrade is often rehearsed on a copy. So a catalog adopts such a bucket only if it knows the WAL files and snapshots
// there. It searches for unknown ones at every check until it is confirmed, and once more before its first delete.

// searchForUnknownObjects refuses if the bucket has an object that the catalog does not know, with an id above adoptedUpTo.
//
// It also returns a WAL file that the catalog had only reserved by then, if the bucket has one. Such a file proves nothing:
// a broker that was killed leaves the same behind as one that went on with the catalog's original.
func (g *Guard) searchForUnknownObjects(ctx context.Context, adoptedUpTo int64) (uncommitted string, err error) {
	ids, err := g.Bucket.listObjectIDs(ctx)
	if err != nil {
		return "", err
	}
	inventory, err := g.Catalog.Inventory(catalog.DespiteSuspension(ctx))
	if err != nil {
		return "", err
	}

	for _, object := range inventory {
		_, stored := ids[object.Key]
		if stored && object.State == catalog.Reserved && object.ID <= adoptedUpTo {
			uncommitted = object.Key
		}
		delete(ids, object.Key)
	}

	// What is left in ids is unknown to the catalog.
	for key, id := range ids {
		if id <= adoptedUpTo {
			continue
		}
		// It may have been deleted and forgotten since it was listed.
		err := g.Bucket.do(ctx, "look for "+key, func(ctx context.Context) error {
			_, err := g.Bucket.store.Head(ctx, key)
			return err
		})
		if err == nil {
			return "", g.notOwner(fmt.Sprintf("it is a copy or an old backup, which does not know %s", key))
		}
		if store.ClassOf(err) != store.NotFound {
			return "", err
		}
	}
	return uncommitted, nil
}

// settleAdoption makes the search that comes before the first delete.
func (g *Guard) settleAdoption(ctx context.Context, adoptedUpTo int64) error {
	uncommitted, err := g.searchForUnknownObjects(ctx, adoptedUpTo)
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		// The periodic check no longer searches, and would otherwise end the suspension.
		refusal.final = true
		g.applyResult(refusal)
	}
	if err != nil {
		return err
	}
	if uncommitted != "" {
		// The janitor gives a reservation up after an hour. By then a running original has written files that are unknown here.
		g.warnOfUncommitted.Do(func() {
			g.Log.Warn("deletes wait for up to an hour, since a WAL file was never committed to this catalog; "+
				"either a broker was killed before the upgrade, or this catalog is a copy", "file", uncommitted)
		})
		return fmt.Errorf("%w: %s was never committed", janitor.ErrNotYet, uncommitted)
	}
	return g.Catalog.SettleAdoption(ctx)
}

// listObjectIDs returns the catalog's id of each WAL file and snapshot in the bucket, by key.
func (b *Bucket) listObjectIDs(ctx context.Context) (map[string]int64, error) {
	ids := map[string]int64{}
	for _, prefix := range []string{wal.Prefix, journal.SnapshotPrefix} {
		listing, err := b.list(ctx, prefix)
		if err != nil {
			return nil, err
		}
		for _, info := range listing {
			if id, ok := wal.ParseKey(info.Key); ok {
				ids[info.Key] = id
				continue
			}
			// Only a catalog that has tokens writes snapshots of a later version.
			if snapshot, ok := journal.ParseSnapshotKey(info.Key); ok && snapshot.IsVersion1 {
				ids[info.Key] = snapshot.Number
			}
		}
	}
	return ids, nil
}
