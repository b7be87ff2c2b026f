package snapshots

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/yarder-project/yarder/internal/broker/tables/snapshots/datafile"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/panics"
)

// Commit finishes the files, calls before unless it is nil, and commits. The schema must have evolved from the base's and from
// that of every batch, and nil stands for the base's. The offsets are laid over the base's. A change with no rows commits too,
// and leaves the partition spec alone.
//
// An error that is warehouse.ErrConflict, or is from before, means that nothing was committed. After any other the outcome is unknown.
func (c *Change) Commit(ctx context.Context, schema *iceberg.Schema, offsets Offsets, before func(context.Context) error,
) (committed *warehouse.Table, err error) {
	defer c.fail(errEnded)
	err = panics.Catch(func() (err error) {
		committed, err = c.commit(ctx, schema, offsets, before)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("add a snapshot to the table %s: %w", c.base.Name, err)
	}
	return committed, nil
}

func (c *Change) commit(ctx context.Context, schema *iceberg.Schema, offsets Offsets, before func(context.Context) error,
) (*warehouse.Table, error) {
	if err := c.failure(); err != nil {
		return nil, err
	}
	var r request
	schema, err := c.evolveSchema(&r, schema)
	if err != nil {
		return nil, err
	}
	d, err := newDraft(ctx, c.options, c.base, schema)
	if err != nil {
		return nil, err
	}
	if err := c.addRows(ctx, d, &r); err != nil {
		return nil, err
	}
	if err := c.deleteReplacedRows(ctx, d); err != nil {
		return nil, err
	}

	snapshot, err := d.finish(ctx, operationOf(d.summary.added), offsets)
	if err != nil {
		return nil, err
	}
	if before != nil {
		if err := before(ctx); err != nil {
			return nil, err
		}
	}
	return d.commit(ctx, snapshot, r)
}

func operationOf(added counts) table.Operation {
	switch {
	case added.deleteFiles == 0:
		return table.OpAppend
	case added.dataFiles == 0:
		return table.OpDelete
	default:
		return table.OpOverwrite
	}
}

// evolveSchema asks for the schema to become the current one, unless it is. It returns it with the id that the catalog will give it.
func (c *Change) evolveSchema(r *request, wanted *iceberg.Schema) (*iceberg.Schema, error) {
	metadata := c.base.Metadata
	current := metadata.CurrentSchema()
	if wanted == nil {
		wanted = current
	}
	if c.highestFieldID > wanted.HighestFieldID() {
		return nil, fmt.Errorf("a batch has the field id %d, which the schema of the commit lacks", c.highestFieldID)
	}
	schema := iceberg.NewSchemaWithIdentifiers(0, current.IdentifierFieldIDs, wanted.Fields()...)
	if schema.Equals(current) {
		return current, nil
	}
	if err := checkEvolution(current, schema); err != nil {
		return nil, err
	}
	if err := checkPartitionNames(metadata, schema); err != nil {
		return nil, err
	}

	for _, existing := range metadata.Schemas() {
		if existing.Equals(schema) {
			schema.ID = existing.ID
			break
		}
		schema.ID = max(schema.ID, existing.ID+1)
	}
	r.require(table.AssertCurrentSchemaID(current.ID), table.AssertLastAssignedFieldID(metadata.LastColumnID()))
	r.update(table.NewAddSchemaUpdate(schema), table.NewSetCurrentSchemaUpdate(lastAdded))
	return schema, nil
}

// lastAdded, as an id in an update, stands for the schema or the spec that the same request has added.
const lastAdded = -1

// checkEvolution refuses a schema under which the table's files could not be read. A catalog does not check that.
func checkEvolution(current, next *iceberg.Schema) error {
	fields, err := iceberg.IndexByID(current)
	if err != nil {
		return err
	}
	for id, field := range fields {
		nextType, exists := next.FindTypeByID(id)
		if !exists || !canEvolve(field.Type, nextType) {
			return fmt.Errorf("the new schema lacks the column %s, with the field id %d, or gives it another type", field.Name, id)
		}
	}
	return nil
}

func canEvolve(from, to iceberg.Type) bool {
	if _, isNested := from.(iceberg.NestedType); isNested {
		return from.Type() == to.Type()
	}
	if from.Equals(to) {
		return true
	}
	_, err := iceberg.PromoteType(from, to)
	return err == nil
}

// checkPartitionNames refuses a new column that has the name of a partition field. Iceberg's Java library could not load the table.
func checkPartitionNames(metadata table.Metadata, schema *iceberg.Schema) error {
	for _, spec := range metadata.PartitionSpecs() {
		for _, field := range spec.Fields() {
			column, exists := schema.FindFieldByName(field.Name)
			if exists && column.ID > metadata.LastColumnID() {
				return fmt.Errorf("the new column %s has the name of a partition field, which Iceberg does not allow", field.Name)
			}
		}
	}
	return nil
}

// evolveSpec asks for the spec of partition.by to become the default, unless it is.
func (c *Change) evolveSpec(r *request, schema *iceberg.Schema) (iceberg.PartitionSpec, error) {
	metadata := c.base.Metadata
	spec, err := specFor(metadata, schema, c.partitionBy)
	if err != nil || spec.ID() == metadata.DefaultPartitionSpec() {
		return spec, err
	}

	r.require(table.AssertDefaultSpecID(metadata.DefaultPartitionSpec()))
	if metadata.PartitionSpecByID(spec.ID()) != nil {
		r.update(table.NewSetDefaultSpecUpdate(spec.ID()))
		return spec, nil
	}
	r.require(table.AssertLastAssignedPartitionID(lastPartitionFieldID(metadata)))
	// The manifests have the spec's id, so it is given in full: the catalog must not choose another.
	r.update(table.NewAddPartitionSpecUpdate(&spec, false), table.NewSetDefaultSpecUpdate(spec.ID()))
	return spec, nil
}

// addRows adds the streams' files to the draft, and writes the spilled rows.
func (c *Change) addRows(ctx context.Context, d *draft, r *request) error {
	err := forEach(ctx, parallelFiles, slices.Collect(maps.Values(c.streams)), func(ctx context.Context, s *stream) error {
		return s.finish(ctx)
	})
	if err != nil {
		return err
	}
	if len(c.files) == 0 && len(c.spill.partitions) == 0 {
		return nil
	}

	spec, err := c.evolveSpec(r, d.schema)
	if err != nil {
		return err
	}
	for _, file := range c.files {
		if err := d.add(ctx, spec, file); err != nil {
			return err
		}
	}
	layout, err := layoutOf(d.schema)
	if err != nil {
		return err
	}
	spilled := slices.Collect(maps.Values(c.spill.partitions))
	return forEach(ctx, parallelFiles, spilled, func(ctx context.Context, p *spilledPartition) error {
		return c.writeSpilled(ctx, &output{draft: d, layout: layout, partition: p.values}, spec, p.runs)
	})
}

func layoutOf(schema *iceberg.Schema) (*arrow.Schema, error) {
	return table.SchemaToArrowSchemaWithOptions(schema, table.ArrowSchemaOptions{IncludeFieldIDs: true})
}

// writeSpilled writes the spilled rows of one table partition, but for those that a later operation has replaced.
func (c *Change) writeSpilled(ctx context.Context, out *output, spec iceberg.PartitionSpec, runs []run) error {
	defer out.close()
	for i, r := range runs {
		if err := ctx.Err(); err != nil {
			return err
		}
		batch, err := c.spill.read(r)
		if err != nil {
			return err
		}
		surviving, err := c.keys.survivors(batch, r.ordinals)
		if err != nil {
			return err
		}
		if err := out.write(datafile.Selection{Batch: batch, Rows: surviving}); err != nil {
			return err
		}

		isLast := i == len(runs)-1
		if out.writer == nil || (!isLast && out.writer.Size() < targetFileSize) {
			continue
		}
		file, err := out.upload(ctx)
		if err != nil {
			return err
		}
		if err := out.draft.add(ctx, spec, file); err != nil {
			return err
		}
	}
	return nil
}
