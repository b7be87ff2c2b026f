package snapshots

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/broker/tables/snapshots/datafile"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A partitionSource is an item of partition.by, bound to a schema.
type partitionSource struct {
	column    iceberg.NestedField
	transform iceberg.Transform
}

// bindSource returns false if the schema lacks the column.
func bindSource(field topic.PartitionField, schema *iceberg.Schema) (source partitionSource, exists bool, err error) {
	name := field.Transform
	if field.Argument > 0 {
		name = fmt.Sprintf("%s[%d]", name, field.Argument)
	}
	source.transform, err = iceberg.ParseTransform(name)
	if _, unknown := source.transform.(iceberg.UnknownTransform); unknown || err != nil {
		return source, false, fmt.Errorf("%s: Iceberg has no transform %s", topic.TablePartitionBy, name)
	}

	source.column, exists = schema.FindFieldByName(field.Column)
	switch {
	case !exists:
		return source, false, nil
	case !hasOneValuePerRow(schema.Fields(), source.column.ID):
		return source, true, fmt.Errorf("%s: the column %s is inside a list or a map", topic.TablePartitionBy, field.Column)
	case !source.transform.CanTransform(source.column.Type):
		return source, true, fmt.Errorf("%s: %s cannot take the column %s, which has the type %s",
			topic.TablePartitionBy, field.Transform, field.Column, source.column.Type.Type())
	case isFixed(source.transform.ResultType(source.column.Type)):
		// Iceberg's Java library, as of 1.12.0, misreads a manifest that has such a partition value.
		return source, true, fmt.Errorf("%s: the column %s has the type %s, which must be given to bucket",
			topic.TablePartitionBy, field.Column, source.column.Type)
	default:
		return source, true, nil
	}
}

func isFixed(t iceberg.Type) bool {
	_, is := t.(iceberg.FixedType)
	return is
}

func hasOneValuePerRow(fields []iceberg.NestedField, id int) bool {
	return slices.ContainsFunc(fields, func(field iceberg.NestedField) bool {
		inner, isStruct := field.Type.(*iceberg.StructType)
		return field.ID == id || isStruct && hasOneValuePerRow(inner.FieldList, id)
	})
}

func (s partitionSource) matches(field iceberg.PartitionField) bool {
	return field.SourceID() == s.column.ID && field.Transform.Equals(s.transform)
}

// specFor returns the spec that partition.by stands for: one that the table has already, or else a new one.
func specFor(metadata table.Metadata, schema *iceberg.Schema, partitionBy []topic.PartitionField) (iceberg.PartitionSpec, error) {
	var sources []partitionSource
	for _, field := range partitionBy {
		source, exists, err := bindSource(field, schema)
		if err != nil {
			return iceberg.PartitionSpec{}, err
		}
		if !exists {
			return iceberg.PartitionSpec{}, fmt.Errorf("%s: the table has no column %s", topic.TablePartitionBy, field.Column)
		}
		sources = append(sources, source)
	}
	if err := checkDecimals(sources); err != nil {
		return iceberg.PartitionSpec{}, err
	}

	specID := 0
	var earlier []iceberg.PartitionField
	for _, spec := range slices.Insert(metadata.PartitionSpecs(), 0, metadata.PartitionSpec()) {
		fields := specFields(spec)
		if slices.EqualFunc(sources, fields, partitionSource.matches) {
			return spec, nil
		}
		earlier = append(earlier, fields...)
		specID = max(specID, spec.ID()+1)
	}

	options := []iceberg.PartitionOption{iceberg.WithSpecID(specID)}
	lastID := lastPartitionFieldID(metadata)
	for _, source := range sources {
		// The specification has a field keep its id in every spec.
		index := slices.IndexFunc(earlier, source.matches)
		if index < 0 {
			lastID++
			index = len(earlier)
			earlier = append(earlier, source.newField(lastID, schema, earlier))
		}
		field := earlier[index]
		add := iceberg.AddPartitionFieldBySourceID(source.column.ID, field.Name, field.Transform, schema, &field.FieldID)
		options = append(options, add)
	}
	spec, err := iceberg.NewPartitionSpecOpts(options...)
	if err != nil {
		return iceberg.PartitionSpec{}, fmt.Errorf("%s: %w", topic.TablePartitionBy, err)
	}
	return spec, nil
}

// checkDecimals refuses what iceberg-go cannot write a manifest for: it gives every decimal the same name in Avro.
func checkDecimals(sources []partitionSource) error {
	var first *iceberg.NestedField
	for _, source := range sources {
		_, isDecimal := source.transform.ResultType(source.column.Type).(iceberg.DecimalType)
		switch {
		case !isDecimal:
		case first == nil:
			first = &source.column
		default:
			return fmt.Errorf("%s: the columns %s and %s are both decimals, and all but one decimal must be given to bucket",
				topic.TablePartitionBy, first.Name, source.column.Name)
		}
	}
	return nil
}

func specFields(spec iceberg.PartitionSpec) (fields []iceberg.PartitionField) {
	for _, field := range spec.Fields() {
		fields = append(fields, field)
	}
	return fields
}

func hasColumnsOf(schema *iceberg.Schema, spec iceberg.PartitionSpec) bool {
	for _, field := range spec.Fields() {
		if _, exists := schema.FindFieldByID(field.SourceID()); !exists {
			return false
		}
	}
	return true
}

func lastPartitionFieldID(metadata table.Metadata) int {
	last := iceberg.PartitionDataIDStart - 1
	if id := metadata.LastPartitionSpecID(); id != nil {
		last = max(last, *id)
	}
	return last
}

// newField gives a partition field a name that neither another one nor another column has, and that Avro allows.
func (s partitionSource) newField(id int, schema *iceberg.Schema, others []iceberg.PartitionField) iceberg.PartitionField {
	name, _ := schema.FindColumnName(s.column.ID)
	_, isIdentity := s.transform.(iceberg.IdentityTransform)
	if !isIdentity {
		name += "_" + s.transform.String()
	}
	name = strings.NewReplacer(".", "_", "-", "_", "[", "_", "]", "").Replace(name)
	if name[0] >= '0' && name[0] <= '9' {
		name = "_" + name
	}

	isTaken := func(name string) bool {
		column, isColumn := schema.FindFieldByName(name)
		isOwnColumn := isIdentity && column.ID == s.column.ID
		return isColumn && !isOwnColumn || slices.ContainsFunc(others, func(f iceberg.PartitionField) bool { return f.Name == name })
	}
	for isTaken(name) {
		name += "_"
	}
	return iceberg.PartitionField{SourceIDs: []int{s.column.ID}, FieldID: id, Name: name, Transform: s.transform}
}

// A partitionValues has a value for each field of a spec, in order. Null is nil.
type partitionValues []any

// appendKey appends bytes that are equal for equal values, whether they came from a row or a manifest, or have been promoted.
func (p partitionValues) appendKey(key []byte) []byte {
	for _, value := range p {
		if value == nil {
			key = append(key, 0)
			continue
		}
		key = append(key, 1)
		if literal, isLiteral := value.(iceberg.Literal); isLiteral {
			value = literal.Any()
		}
		switch v := reflect.ValueOf(value); {
		case v.CanInt():
			key = binary.AppendVarint(key, v.Int())
		case v.CanFloat():
			key = binary.AppendUvarint(key, math.Float64bits(v.Float()))
		case v.Kind() == reflect.String:
			key = append(binary.AppendUvarint(key, uint64(v.Len())), v.String()...)
		default:
			key = append(fmt.Append(key, value), 0)
		}
	}
	return key
}

// clone returns values that share no memory with a batch.
func (p partitionValues) clone() partitionValues {
	cloned := slices.Clone(p)
	for i, value := range cloned {
		switch value := value.(type) {
		case string:
			cloned[i] = strings.Clone(value)
		case []byte:
			cloned[i] = append([]byte{}, value...)
		}
	}
	return cloned
}

func (p partitionValues) byFieldID(spec iceberg.PartitionSpec) map[int]any {
	values := map[int]any{}
	for i, field := range spec.Fields() {
		values[field.FieldID] = p[i]
	}
	return values
}

// A partitioner gives the table partition of each row of a batch.
type partitioner struct {
	sources []partitionSource
	columns []datafile.Column
	values  partitionValues
}

// newPartitioner takes a column that the batch lacks as null, since the schema may gain it before the commit.
func newPartitioner(partitionBy []topic.PartitionField, batch rows.Batch) (*partitioner, error) {
	p := &partitioner{values: make(partitionValues, len(partitionBy))}
	for _, field := range partitionBy {
		source, exists, err := bindSource(field, batch.Schema)
		if err != nil {
			return nil, err
		}
		var column datafile.Column
		if exists {
			column = datafile.FindColumn(batch.Rows, source.column.ID)
		}
		p.sources = append(p.sources, source)
		p.columns = append(p.columns, column)
	}
	return p, nil
}

// partitionOf returns values that are valid until the next call.
func (p *partitioner) partitionOf(row int) (partitionValues, error) {
	for i, column := range p.columns {
		p.values[i] = nil
		if column.IsNull(row) {
			continue
		}
		source := &p.sources[i]
		literal, err := column.Literal(row, source.column.Type)
		if err != nil {
			return nil, fmt.Errorf("%s: the column %s: %w", topic.TablePartitionBy, source.column.Name, err)
		}
		if result := source.transform.Apply(iceberg.Optional[iceberg.Literal]{Valid: true, Val: literal}); result.Valid {
			p.values[i] = result.Val.Any()
		}
	}
	return p.values, nil
}
