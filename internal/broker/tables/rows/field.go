package rows

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
	"github.com/yarder-project/yarder/internal/panics"
)

// jsonDoc is the doc of a column whose strings are JSON. It is how a table remembers that the column takes a value of any type.
const jsonDoc = "JSON text"

// A field is a node of a table's schema: the row itself, a column, a list's element, or a map's key or value.
type field struct {
	// NestedField has the id, name and doc. Its Type is not kept up to date; the fields below are.
	iceberg.NestedField
	parent *field
	// index is the place among the parent's children.
	index    int
	children []*field
	byName   map[string]*field

	// kind is tape.JSON for a string that holds JSON, and tape.Null for a type that no record can have.
	kind      tape.Kind
	precision int
	scale     int
	length    int
	// system is set on a column whose name is reserved.
	system bool
}

// A layout is one version of a table's schema, in each form that is needed. It is immutable.
type layout struct {
	root    *field
	fields  int
	iceberg *iceberg.Schema
	arrow   *arrow.Schema
}

func newLayout(schema *iceberg.Schema, reserved []string) (*layout, error) {
	l := &layout{iceberg: schema}
	l.root, l.fields = fieldsOf(schema, reserved)
	err := panics.Catch(func() (err error) {
		l.arrow, err = table.SchemaToArrowSchema(schema, nil, true, false)
		return err
	})
	if err != nil {
		return nil, mismatch("the table's schema cannot be written: %w", err)
	}
	return l, nil
}

// fieldsOf returns a new tree of the schema's fields, and their number. The schema may be nil.
func fieldsOf(schema *iceberg.Schema, reserved []string) (*field, int) {
	root := &field{kind: tape.Struct}
	if schema == nil {
		return root, 0
	}
	count := root.addExisting(schema.Fields())
	for _, column := range root.children {
		column.system = slices.Contains(reserved, column.Name)
	}
	return root, count
}

func (f *field) addExisting(fields []iceberg.NestedField) int {
	count := len(fields)
	for _, existing := range fields {
		child := f.add(existing)
		child.setIcebergType(existing.Type)
		if child.kind == tape.String && child.named().Doc == jsonDoc && !child.isMapKey() {
			child.kind = tape.JSON
		}
		if nested, ok := existing.Type.(iceberg.NestedType); ok {
			count += child.addExisting(nested.Fields())
		}
	}
	return count
}

func (f *field) add(nested iceberg.NestedField) *field {
	child := &field{NestedField: nested, parent: f, index: len(f.children)}
	f.children = append(f.children, child)
	if f.byName == nil {
		f.byName = map[string]*field{}
	}
	f.byName[child.Name] = child
	return child
}

var primitiveTypes = [...]iceberg.Type{
	tape.Boolean:     iceberg.BooleanType{},
	tape.Int:         iceberg.Int32Type{},
	tape.Long:        iceberg.Int64Type{},
	tape.Float:       iceberg.Float32Type{},
	tape.Double:      iceberg.Float64Type{},
	tape.Date:        iceberg.DateType{},
	tape.Time:        iceberg.TimeType{},
	tape.Timestamp:   iceberg.TimestampType{},
	tape.TimestampTZ: iceberg.TimestampTzType{},
	tape.String:      iceberg.StringType{},
	tape.Binary:      iceberg.BinaryType{},
	tape.UUID:        iceberg.UUIDType{},
	tape.JSON:        iceberg.StringType{},
}

func (f *field) setIcebergType(of iceberg.Type) {
	switch of := of.(type) {
	case *iceberg.StructType:
		f.kind = tape.Struct
	case *iceberg.ListType:
		f.kind = tape.List
	case *iceberg.MapType:
		f.kind = tape.Map
	case iceberg.DecimalType:
		f.kind = tape.Decimal
		f.precision = of.Precision()
		f.scale = of.Scale()
	case iceberg.FixedType:
		f.kind = tape.Fixed
		f.length = of.Len()
	default:
		f.kind = tape.Kind(max(0, slices.Index(primitiveTypes[:], of)))
	}
}

func (f *field) icebergType() iceberg.Type {
	switch f.kind {
	case tape.Struct:
		return &iceberg.StructType{FieldList: f.icebergFields()}
	case tape.List:
		element := f.children[0]
		return &iceberg.ListType{ElementID: element.ID, Element: element.icebergType(), ElementRequired: element.Required}
	case tape.Map:
		key, value := f.children[0], f.children[1]
		return &iceberg.MapType{
			KeyID:         key.ID,
			KeyType:       key.icebergType(),
			ValueID:       value.ID,
			ValueType:     value.icebergType(),
			ValueRequired: value.Required,
		}
	case tape.Decimal:
		return iceberg.DecimalTypeOf(f.precision, f.scale)
	case tape.Fixed:
		return iceberg.FixedTypeOf(f.length)
	case tape.Null:
		return f.Type
	default:
		return primitiveTypes[f.kind]
	}
}

func (f *field) icebergFields() []iceberg.NestedField {
	fields := make([]iceberg.NestedField, len(f.children))
	for i, child := range f.children {
		fields[i] = child.NestedField
		fields[i].Type = child.icebergType()
	}
	return fields
}

// named returns the member of a struct that f is, or whose lists and maps it is in.
func (f *field) named() *field {
	for f.parent.kind != tape.Struct {
		f = f.parent
	}
	return f
}

// leaf returns what f's lists finally hold, or f if it is not a list.
func (f *field) leaf() *field {
	for f.kind == tape.List && len(f.children) > 0 {
		f = f.children[0]
	}
	return f
}

func (f *field) isMapKey() bool { return f.parent.kind == tape.Map && f.index == 0 }

func (f *field) path() string {
	if f.parent == nil || f.parent.parent == nil {
		return f.Name
	}
	return f.parent.path() + "." + f.Name
}

// mismatch returns the error for a value that the field cannot hold.
func (f *field) mismatch(found any) error {
	has := f.kind.String()
	if !f.kind.IsNested() {
		has = f.icebergType().String()
	}
	return mismatch("column %q is %s, and the record has %v", f.path(), has, found)
}

// child returns the column of a struct's member, or nil.
func (f *field) child(name []byte, system bool) *field {
	if child := f.byName[string(name)]; child != nil && child.system == system {
		return child
	}
	return f.byName[alias(string(name))]
}

// maxName is the longest name of a column, in bytes.
const maxName = 255

// alias returns the name of the column for a member whose own name cannot be used. It depends on nothing but that name, so every
// broker finds the column again from the table's schema alone.
func alias(name string) string {
	const suffixLength = len("_00000000")
	stem := strings.ToValidUTF8(name[:min(len(name), maxName-suffixLength)], "")
	return fmt.Sprintf("%s_%08x", strings.ReplaceAll(stem, ".", "_"), crc32.ChecksumIEEE([]byte(name)))
}

// doubleSuffix ends the name of the column that takes the fractions of a JSON field whose first value was an integer. Iceberg cannot
// promote a long to a double.
const doubleSuffix = "__double"

// needsDouble reports whether a member belongs in the column beside f that is named by doubleSuffix.
func (f *field) needsDouble(member *tape.Node) bool {
	if member.Flags&tape.HasFraction == 0 {
		return false
	}
	kind := f.leaf().kind
	return kind == tape.Long || kind == tape.Int
}

func doubleName(name []byte) []byte { return slices.Concat(name, []byte(doubleSuffix)) }
