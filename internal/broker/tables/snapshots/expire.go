package snapshots

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
)

// Expire removes the snapshots from before olderThan from the table's metadata, and deletes no file. It keeps tagged snapshots and the
// last keep of each branch, and a branch's own retention takes the place of both arguments. If nothing is due it returns t,
// and has sent no request.
func Expire(ctx context.Context, o Options, t *warehouse.Table, olderThan time.Time, keep int) (*warehouse.Table, error) {
	if !mayCollectGarbage(t) {
		return t, nil
	}
	retained := retainedSnapshots(t.Metadata, olderThan, keep)
	var expired []int64
	for _, snapshot := range t.Metadata.Snapshots() {
		if !retained[snapshot.SnapshotID] {
			expired = append(expired, snapshot.SnapshotID)
		}
	}
	if len(expired) == 0 {
		return t, nil
	}

	var r request
	r.require(table.AssertTableUUID(t.Metadata.TableUUID()))
	for name, ref := range t.Metadata.Refs() {
		r.require(table.AssertRefSnapshotID(name, &ref.SnapshotID))
	}
	r.update(table.NewRemoveSnapshotsUpdate(expired, false))
	// Not every other catalog knows this update.
	if unused := unusedSchemas(t.Metadata, retained); len(unused) > 0 && o.Warehouse.IsBuiltIn() {
		r.require(table.AssertCurrentSchemaID(t.Metadata.CurrentSchema().ID))
		r.update(table.NewRemoveSchemasUpdate(unused))
	}
	next, err := o.Warehouse.Catalog.Commit(ctx, t, r.requirements, r.updates)
	if err != nil {
		return nil, fmt.Errorf("expire %d snapshots of the table %s: %w", len(expired), t.Name, err)
	}
	return next, nil
}

// unusedSchemas returns the ids of old schemas that no retained snapshot has. A table that gains its columns one by one
// would otherwise have metadata that grows with the square of their number.
func unusedSchemas(metadata table.Metadata, retained map[int64]bool) (ids []int) {
	current := metadata.CurrentSchema()
	for _, spec := range metadata.PartitionSpecs() {
		if !hasColumnsOf(current, spec) {
			// Only an old schema has the types of this spec's values.
			return nil
		}
	}
	used := map[int]bool{}
	for _, snapshot := range metadata.Snapshots() {
		if retained[snapshot.SnapshotID] && snapshot.SchemaID != nil {
			used[*snapshot.SchemaID] = true
		}
	}
	for _, schema := range metadata.Schemas() {
		if schema.ID < current.ID && !used[schema.ID] {
			ids = append(ids, schema.ID)
		}
	}
	return ids
}

// mayCollectGarbage obeys Iceberg's property for a table whose files another table shares.
func mayCollectGarbage(t *warehouse.Table) bool {
	return !strings.EqualFold(t.Metadata.Properties()["gc.enabled"], "false")
}

func retainedSnapshots(metadata table.Metadata, olderThan time.Time, keep int) map[int64]bool {
	retained := map[int64]bool{}
	inBranch := map[int64]bool{}
	for _, ref := range metadata.Refs() {
		retained[ref.SnapshotID] = true
		if ref.SnapshotRefType != table.BranchRef {
			continue
		}
		cutoff := olderThan.UnixMilli()
		if ref.MaxSnapshotAgeMs != nil {
			cutoff = time.Now().UnixMilli() - *ref.MaxSnapshotAgeMs
		}
		remaining := keep
		if ref.MinSnapshotsToKeep != nil {
			remaining = *ref.MinSnapshotsToKeep
		}
		for snapshot := range ancestors(metadata, metadata.SnapshotByID(ref.SnapshotID)) {
			inBranch[snapshot.SnapshotID] = true
			if remaining > 0 || snapshot.TimestampMs >= cutoff {
				retained[snapshot.SnapshotID] = true
			}
			remaining--
		}
	}
	for _, snapshot := range metadata.Snapshots() {
		if !inBranch[snapshot.SnapshotID] && snapshot.TimestampMs >= olderThan.UnixMilli() {
			retained[snapshot.SnapshotID] = true
		}
	}

	// Covered needs the way back from another engine's snapshots to the newest that has offsets.
	for snapshot := range ancestors(metadata, metadata.CurrentSnapshot()) {
		retained[snapshot.SnapshotID] = true
		if _, has := offsetsOf(snapshot); has {
			break
		}
	}
	return retained
}
