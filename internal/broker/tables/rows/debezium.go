package rows

import (
	"cmp"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
)

const (
	debeziumTruncate = "t"
	// debeziumTableField is what Debezium's topic routing adds to a key, and not to the value.
	debeziumTableField = "__dbz__physicalTableIdentifier"
)

var cdcType = &tape.Type{Kind: tape.Struct, Fields: []tape.Field{
	{Name: []byte("op"), Type: tape.Of(tape.String)},
	{Name: []byte("ts"), Type: tape.Of(tape.Long)},
	{Name: []byte("offset"), Type: tape.Of(tape.Long)},
	{Name: []byte("source"), Type: tape.Of(tape.String)},
}}

// addChangeEvent begins the row with what a Debezium envelope says of the source's row.
func (a *assembler) addChangeEvent(record *Record, key, envelope tape.Value) error {
	op := envelope.Member("op").Text()
	image := "after"
	var code string
	switch op {
	case "c", "r":
		code = "I"
	case "u":
		code = "U"
	case "d":
		code = "D"
		image = "before"
	case debeziumTruncate:
		code = "T"
	case "":
		return invalid("the value is not a Debezium change event: it has no op")
	default:
		return invalid("the Debezium event has the op %.16q, which is none of c, r, u, d and t", op)
	}

	fields := envelope.Member(image)
	switch {
	case fields.Is(tape.Struct):
		a.row.types.value = fields[0].Type
		a.tape.AddValue(nil, fields)
	case fields.IsNull() && (code == "D" || code == "T"):
		a.addIDFromKey(key)
	default:
		return invalid("the Debezium event has the op %q, and no fields in %q", op, image)
	}
	a.addCDC(code, record.Offset, envelope)
	return nil
}

func (a *assembler) addCDC(code string, offset int64, envelope tape.Value) {
	start := a.openColumn(cdcColumn, cdcType)
	add := func(i int) *tape.Node { return a.tape.Add(cdcType.Fields[i].Name, cdcType.Fields[i].Type) }

	add(0).Data = tape.Keep(&a.tape, code)
	if millis, ok := longOf(envelope.Member("ts_ms")); ok {
		add(1).Number = millis
	}
	add(2).Number = offset

	source := envelope.Member("source")
	database := cmp.Or(source.Member("schema").Text(), source.Member("db").Text())
	table := source.Member("table").Text()
	if database != "" && table != "" {
		add(3).Data = tape.Keep(&a.tape, database+"."+table)
	}
	a.tape.Close(start)
}

func longOf(v tape.Value) (int64, bool) {
	switch {
	case v.Is(tape.Long):
		return v[0].Number, true
	case v.Is(tape.Number):
		return tape.ParseLong(v[0].Data)
	default:
		return 0, false
	}
}
