package rows

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/apache/iceberg-go"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/decode"
	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// These are the columns that the broker adds. All but keyBytesColumn are AutoMQ's.
const (
	keyColumn      = "_kafka_key"
	valueColumn    = "_kafka_value"
	headerColumn   = "_kafka_header"
	metadataColumn = "_kafka_metadata"
	cdcColumn      = "_cdc"
	// keyBytesColumn takes a key that should be a string and is not UTF-8. That format is the default, so it meets many binary keys.
	keyBytesColumn = "_kafka_key__bytes"
)

var (
	headerType   = &tape.Type{Kind: tape.Map, Key: tape.Of(tape.String), Element: tape.Of(tape.Binary)}
	metadataType = &tape.Type{Kind: tape.Struct, Fields: []tape.Field{
		{Name: []byte("partition"), Type: tape.Of(tape.Int)},
		{Name: []byte("offset"), Type: tape.Of(tape.Long)},
		{Name: []byte("timestamp"), Type: tape.Of(tape.Long)},
	}}
)

// BaseSchema returns the schema of a table that has no rows yet. It has the one column that is the same whatever the settings are.
func BaseSchema() *iceberg.Schema {
	metadata := &iceberg.StructType{}
	for i, f := range metadataType.Fields {
		nested := iceberg.NestedField{ID: 2 + i, Name: string(f.Name), Type: primitiveTypes[f.Type.Kind]}
		metadata.FieldList = append(metadata.FieldList, nested)
	}
	return iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: metadataColumn, Type: metadata})
}

// rules are a table's settings, prepared for use on each record.
type rules struct {
	topic.Table
	// changes is set if rows replace and delete others. As in AutoMQ, id columns alone do not have that effect.
	changes   bool
	idFromKey bool
	idColumns [][]string
	cdcField  []string
	// reserved are the names that a flattened value's fields cannot have.
	reserved []string
}

func newRules(settings topic.Table) rules {
	r := rules{
		Table:     settings,
		changes:   settings.Upsert || settings.CDCField != "",
		idFromKey: slices.Contains(settings.IDColumns, topic.IDFromDebeziumKey),
		reserved:  []string{keyColumn, valueColumn, headerColumn, metadataColumn, keyBytesColumn},
	}
	// Engines offer these as metadata columns of every Iceberg table.
	r.reserved = append(r.reserved, "_file", "_pos", "_deleted", "_spec_id", "_partition")
	for _, column := range settings.IDColumns {
		r.idColumns = append(r.idColumns, strings.Split(column, "."))
	}
	cdcField := settings.CDCField
	if settings.Transform == topic.TransformDebezium {
		r.reserved = append(r.reserved, cdcColumn)
		cdcField = cmp.Or(cdcField, cdcColumn+".op")
	}
	if cdcField != "" {
		r.cdcField = strings.Split(cdcField, ".")
	}
	return r
}

func (r *rules) flattens() bool {
	return r.Transform == topic.TransformFlatten || r.Transform == topic.TransformDebezium
}

func dotted(path []string) string { return strings.Join(path, ".") }

// A row is a record laid out as the table's columns.
type row struct {
	value      tape.Value
	types      declaredTypes
	operation  Operation
	idColumns  [][]string
	recordSize int
}

// An assembler makes rows. Each is valid until it makes the next.
type assembler struct {
	*rules
	keys   *decode.Decoder
	values *decode.Decoder
	tape   tape.Tape
	row    row
}

func newAssembler(r *rules, plans *decode.Plans) assembler {
	return assembler{rules: r, keys: plans.NewDecoder(r.Key), values: plans.NewDecoder(r.Value)}
}

// assemble returns a record's row, or nil if it has none.
func (a *assembler) assemble(ctx context.Context, record *Record) (*row, error) {
	keyBytes := record.Key
	hasBinaryKey := a.Key.Format == topic.FormatString && !utf8.Valid(keyBytes)
	if hasBinaryKey {
		keyBytes = nil
	}
	key, err := a.keys.Decode(ctx, keyBytes)
	if err != nil {
		return nil, classify("key", err)
	}
	value, err := a.values.Decode(ctx, record.Value)
	if err != nil {
		return nil, classify("value", err)
	}
	if value.IsNull() && a.changes && a.Transform == topic.TransformDebezium {
		return nil, nil
	}

	a.row = row{types: declaredTypes{key: key[0].Type, value: value[0].Type}, recordSize: record.size()}
	a.tape.Reset(a.row.recordSize)
	if a.changes {
		if a.row.idColumns, err = a.idColumnsOf(key, value); err != nil {
			return nil, err
		}
	}
	if err := a.addValue(record, key, value); err != nil {
		return nil, err
	}
	if err := a.addHeaders(record.Headers); err != nil {
		return nil, err
	}
	a.addColumn(keyColumn, key)
	if hasBinaryKey {
		a.tape.Nodes[a.openColumn(keyBytesColumn, tape.Of(tape.Binary))].Data = record.Key
	}
	a.addMetadata(record)
	a.tape.Close(0)
	a.row.value = a.tape.Nodes

	if a.changes {
		a.row.operation = a.operationOf(value)
	}
	return &a.row, nil
}

// classify names the part of the record that a decoder's error is about, and keeps a passing fault apart from a bad record.
func classify(part string, err error) error {
	if _, passing := errors.AsType[*decode.RegistryError](err); passing {
		return fmt.Errorf("decode the %s: %w", part, err)
	}
	return invalid("decode the %s: %w", part, err)
}

// addValue begins the row with the columns that come from the record's value.
func (a *assembler) addValue(record *Record, key, value tape.Value) error {
	switch {
	case !a.flattens():
		a.tape.Open(nil, tape.Object)
		a.addColumn(valueColumn, value)
	case value.IsNull():
		a.addIDFromKey(key)
	case !value.Is(tape.Struct):
		return invalid("the value is %s, and %s=%s needs one with fields", value[0].Type, topic.TableTransform, a.Transform)
	case a.Transform == topic.TransformDebezium:
		return a.addChangeEvent(record, key, value)
	default:
		a.tape.AddValue(nil, value)
	}
	return nil
}

// addIDFromKey begins the row of a record that has no fields to flatten. The key's fields stand in for the id columns.
func (a *assembler) addIDFromKey(key tape.Value) {
	a.tape.Open(nil, tape.Object)
	for i, path := range a.row.idColumns {
		isRepeated := slices.ContainsFunc(a.row.idColumns[:i], func(earlier []string) bool { return earlier[0] == path[0] })
		if member := key.Member(path[0]); member != nil && !isRepeated {
			a.tape.AddValue(member[0].Name, member)
		}
	}
}

func (a *assembler) addColumn(name string, v tape.Value) {
	start := len(a.tape.Nodes)
	a.tape.AddValue(tape.Keep(&a.tape, name), v)
	a.tape.Nodes[start].Flags |= tape.IsSystem
	a.tape.AddNanos(start)
}

func (a *assembler) openColumn(name string, of *tape.Type) int {
	start := a.tape.Open(tape.Keep(&a.tape, name), of)
	a.tape.Nodes[start].Flags = tape.IsSystem
	return start
}

func (a *assembler) addHeaders(headers []Header) error {
	if len(headers) > tape.MaxNodes/2 {
		return invalid("it has more than %d headers", tape.MaxNodes/2)
	}
	start := a.openColumn(headerColumn, headerType)
	for _, header := range headers {
		if !utf8.ValidString(header.Key) {
			return invalid("a header's key is not UTF-8")
		}
		a.tape.Add(nil, headerType.Key).Data = tape.Keep(&a.tape, header.Key)
		a.tape.AddBytes(nil, headerType.Element, header.Value)
	}
	a.tape.Close(start)
	return nil
}

func (a *assembler) addMetadata(record *Record) {
	start := a.openColumn(metadataColumn, metadataType)
	for i, n := range [...]int64{int64(record.Partition), record.Offset, record.Timestamp} {
		field := metadataType.Fields[i]
		a.tape.Add(field.Name, field.Type).Number = n
	}
	a.tape.Close(start)
}

func (a *assembler) idColumnsOf(key, value tape.Value) ([][]string, error) {
	if a.Transform == topic.TransformDebezium && value.Member("op").Text() == debeziumTruncate {
		return nil, mismatch("the record is Debezium's truncate, which a table with id columns cannot apply")
	}
	if !a.idFromKey {
		return a.idColumns, nil
	}
	if !key.Is(tape.Struct) || len(key) == 1 {
		return nil, mismatch("the record has no key with fields, which %s needs", topic.IDFromDebeziumKey)
	}
	var paths [][]string
	for member := range key.Members() {
		name := string(member[0].Name)
		switch {
		case name == debeziumTableField, strings.HasSuffix(name, tape.NanosSuffix):
			// Neither is a column of the source's table.
		case a.flattens():
			paths = append(paths, []string{name})
		default:
			paths = append(paths, []string{keyColumn, name})
		}
	}
	if len(paths) == 0 {
		return nil, mismatch("the record's key has no field that can be an id column")
	}
	return paths, nil
}

// operationOf says what the assembled row does in a table whose rows change. As in AutoMQ, only the first letter of the CDC field counts.
func (a *assembler) operationOf(value tape.Value) Operation {
	var code string
	if a.cdcField != nil {
		code = strings.ToUpper(a.row.at(a.cdcField).Text())
	}
	switch {
	case value.IsNull(), strings.HasPrefix(code, "D"):
		return Delete
	case a.Upsert, strings.HasPrefix(code, "U"):
		return Upsert
	default:
		return Insert
	}
}

// at returns the value at a path, or nil. The broker's columns come after a record's fields, and win over those of the same name.
func (r *row) at(path []string) tape.Value {
	var found tape.Value
	for member := range r.value.Members() {
		if string(member[0].Name) == path[0] {
			found = member
		}
	}
	for _, name := range path[1:] {
		found = found.Member(name)
	}
	return found
}
