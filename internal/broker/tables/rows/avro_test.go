package rows_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/twmb/avro"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// avroRecord returns a record's schema, given its fields' names and types in turn.
func avroRecord(name string, fields ...string) string {
	var list []string
	for i := 0; i < len(fields); i += 2 {
		of := fields[i+1]
		if !strings.ContainsAny(of, `{["`) {
			of = `"` + of + `"`
		}
		list = append(list, fmt.Sprintf(`{"name":%q,"type":%s}`, fields[i], of))
	}
	return fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, name, strings.Join(list, ","))
}

func (tb *table) avro(fields ...string) writer {
	tb.t.Helper()
	return tb.register(schema.Avro, avroRecord("Row", fields...))
}

func (w writer) encode(value any) []byte {
	w.t.Helper()
	payload, err := w.Avro.Encode(value)
	if err != nil {
		w.t.Fatalf("encode: %v", err)
	}
	return w.frame(payload)
}

// fromJSON takes Avro's JSON encoding.
func (w writer) fromJSON(text string) []byte {
	w.t.Helper()
	var value any
	if err := w.Avro.DecodeJSON([]byte(text), &value, avro.TaggedUnions()); err != nil {
		w.t.Fatalf("decode %s: %v", text, err)
	}
	return w.encode(value)
}

func varints(numbers ...int64) []byte {
	var data []byte
	for _, n := range numbers {
		data = binary.AppendVarint(data, n)
	}
	return data
}

func logicalType(stored, name string) string {
	return fmt.Sprintf(`{"type":%q,"logicalType":%q}`, stored, name)
}

func connectType(stored, name string) string {
	return fmt.Sprintf(`{"type":%q,"connect.name":%q}`, stored, name)
}

const someUUID = "123e4567-e89b-12d3-a456-426614174000"

func TestEveryAvroTypeHasAColumn(t *testing.T) {
	const node = `{"type":"record","name":"Node","fields":[{"name":"n","type":"int"},{"name":"next","type":["null","Node"]}]}`
	runTypeCases(t, []typeCase{
		{`"boolean"`, `true`, "boolean", "v=true"},
		{`"int"`, `-2147483648`, "int", "v=-2147483648"},
		{`"long"`, `9223372036854775807`, "long", "v=9223372036854775807"},
		{`"float"`, `1.5`, "float", "v=1.5"},
		{`"double"`, `-0.1`, "double", "v=-0.1"},
		{`"string"`, `"é"`, "string", "v='é'"},
		{`"bytes"`, `"\u00ff\u0000"`, "binary", "v=0xff00"},
		{`{"type":"fixed","name":"F","size":2}`, `"ab"`, "fixed[2]", "v=0x6162"},
		{`{"type":"fixed","name":"F","size":0}`, `""`, "binary", "v=0x"},
		{`{"type":"enum","name":"E","symbols":["A","B"]}`, `"B"`, "string", "v='B'"},
		{`["null","string"]`, `null`, "string", "-"},
		{`["string","null"]`, `{"string":""}`, "string", "v=''"},
		{`["null","int","string"]`, `{"string":"x"}`, "{int int, string string}", "v={string='x'}"},
		{
			`[` + avroRecord("a.R", "x", "int") + `,` + avroRecord("b.R", "y", "int") + `,` + avroRecord("b.S", "r", "a.R") + `]`,
			`{"b.S":{"r":{"x":1}}}`, "{a_R {x int}, b_R {y int}, S {r {x int}}}", "v={S={r={x=1}}}",
		},
		{`{"type":"array","items":["null","int"]}`, `[{"int":1},null]`, "[int]", "v=[1 null]"},
		{`{"type":"array","items":"null"}`, `[null,null]`, "[string]", "v=[null null]"},
		{`{"type":"map","values":{"type":"array","items":"long"}}`, `{"k":[]}`, "<string: [long]>", "v=<'k':[]>"},
		{avroRecord("Inner", "a", "int", "nothing", "null"), `{"a":1,"nothing":null}`, "{a int}", "v={a=1}"},
		{avroRecord("Empty"), `{}`, "string", "v='{}'"},
		{
			node, `{"n":1,"next":{"Node":{"n":2,"next":{"Node":{"n":3,"next":null}}}}}`,
			"{n int, next string}", `v={n=1 next='{"n":2,"next":{"n":3,"next":null}}'}`,
		},
		{logicalType("int", "date"), `-1`, "date", "v=1969-12-31"},
		{logicalType("int", "time-millis"), `3600001`, "time", "v=01:00:00.001000"},
		{logicalType("long", "time-micros"), `86399999999`, "time", "v=23:59:59.999999"},
		{logicalType("long", "timestamp-millis"), `-1`, "timestamptz", "v=1969-12-31T23:59:59.999"},
		{logicalType("long", "timestamp-micros"), `1`, "timestamptz", "v=1970-01-01T00:00:00.000001"},
		{logicalType("long", "timestamp-nanos"), `2000`, "timestamptz", "v=1970-01-01T00:00:00.000002"},
		{logicalType("long", "timestamp-nanos"), `-1`, "timestamptz, v__nanos int", "v=1969-12-31T23:59:59.999999 v__nanos=999"},
		{logicalType("long", "local-timestamp-millis"), `1`, "timestamp", "v=1970-01-01T00:00:00.001"},
		{logicalType("long", "local-timestamp-micros"), `1`, "timestamp", "v=1970-01-01T00:00:00.000001"},
		{
			`{"type":"map","values":{"type":"array","items":` + logicalType("long", "local-timestamp-nanos") + `}}`, `{"k":[1000,1002]}`,
			"<string: [timestamp]>, v__nanos <string: [int]>",
			"v=<'k':[1970-01-01T00:00:00.000001 1970-01-01T00:00:00.000001]> v__nanos=<'k':[0 2]>",
		},
		{logicalType("string", "uuid"), `"` + someUUID + `"`, "uuid", "v=" + someUUID},
		{logicalType("long", "unheard-of"), `7`, "long", "v=7"},
		{connectType("int", "io.debezium.time.Date"), `1`, "date", "v=1970-01-02"},
		{connectType("int", "io.debezium.time.Time"), `1`, "time", "v=00:00:00.001000"},
		{connectType("long", "io.debezium.time.MicroTime"), `1`, "time", "v=00:00:00.000001"},
		{connectType("long", "io.debezium.time.NanoTime"), `1100`, "time, v__nanos int", "v=00:00:00.000001 v__nanos=100"},
		{connectType("long", "io.debezium.time.Timestamp"), `1`, "timestamp", "v=1970-01-01T00:00:00.001"},
		{connectType("long", "io.debezium.time.MicroTimestamp"), `1`, "timestamp", "v=1970-01-01T00:00:00.000001"},
		{connectType("long", "io.debezium.time.NanoTimestamp"), `1000`, "timestamp", "v=1970-01-01T00:00:00.000001"},
		{
			connectType("string", "io.debezium.time.ZonedTimestamp"), `"2024-01-02T03:04:05.5+01:00"`,
			"timestamptz", "v=2024-01-02T02:04:05.5",
		},
		{connectType("string", "io.debezium.time.ZonedTimestamp"), `"infinity"`, "timestamptz", "v=294247-01-10T04:00:25.2"},
		{connectType("string", "io.debezium.time.ZonedTime"), `"03:04:05Z"`, "time", "v=03:04:05.000000"},
		{connectType("string", "io.debezium.time.IsoDate"), `"1969-01-02Z"`, "date", "v=1969-01-02"},
		{connectType("string", "io.debezium.time.IsoTime"), `"03:04:05.25Z"`, "time", "v=03:04:05.250000"},
		{connectType("string", "io.debezium.time.IsoTimestamp"), `"2024-01-02T03:04:05Z"`, "timestamp", "v=2024-01-02T03:04:05"},
		{connectType("string", "io.debezium.data.Uuid"), `"` + someUUID + `"`, "uuid", "v=" + someUUID},
		{
			avroRecord("io.debezium.data.VariableScaleDecimal", "scale", "int", "value", "bytes"), `{"scale":3,"value":"\u00ff"}`,
			"string", "v='-0.001'",
		},
	}, func(tb *table, c typeCase) {
		tb.add(tb.avro("v", c.declared).fromJSON(`{"v":` + c.value + `}`))
	})
}

func TestAvroDecimalsDurationsAndFixedUUIDsKeepEveryDigit(t *testing.T) {
	tb := flattened(t, topic.FormatSchemaID)
	w := tb.avro(
		"small", `{"type":"bytes","logicalType":"decimal","precision":5,"scale":2}`,
		"widest", `{"type":"fixed","name":"D","size":17,"logicalType":"decimal","precision":38,"scale":0}`,
		"wider", `{"type":"bytes","logicalType":"decimal","precision":50,"scale":1}`,
		"big", logicalType("bytes", "big-decimal"),
		"connect", `{"type":"bytes","logicalType":"decimal","precision":64,"scale":2,
			"connect.name":"org.apache.kafka.connect.data.Decimal","connect.parameters":{"scale":"2"}}`,
		"lasts", `{"type":"fixed","name":"L","size":12,"logicalType":"duration"}`,
		"id", `{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}`)
	nines := strings.Repeat("9", 38)
	tb.add(w.encode(map[string]any{
		"small": "-999.99", "widest": "-" + nines, "wider": nines + "99.5", "big": "-0.125", "connect": "1.5",
		"lasts": avro.Duration{Months: math.MaxUint32, Days: 2, Milliseconds: 3}, "id": someUUID,
	}))
	tb.wantColumns("small decimal(5, 2), widest decimal(38, 0), wider string, big string, connect decimal(38, 2), " +
		"lasts {months long, days long, milliseconds long}, id uuid")
	tb.wantRows("small=-99999e-2 widest=-" + nines + "e-0 wider='" + nines + "99.5' big='-0.125' connect=150e-2 " +
		"lasts={months=4294967295 days=2 milliseconds=3} id=" + someUUID)
}

func TestAnAvroTypeMayComeFromAReference(t *testing.T) {
	tb := flattened(t, topic.FormatSchemaID)
	tb.registry.subjects["address"] = tb.register(schema.Avro, avroRecord("geo.Address", "city", "string")).id
	w := tb.register(schema.Avro, avroRecord("Row", "home", "geo.Address", "work", "geo.Address"),
		schema.Reference{Name: "geo.Address", Subject: "address", Version: 1})
	tb.add(w.fromJSON(`{"home":{"city":"a"},"work":{"city":"b"}}`))
	tb.wantRows("home={city='a'} work={city='b'}")
}

func TestAvroBlocksMayHaveSizesAndTheLastOfAMapsKeysWins(t *testing.T) {
	tb := flattened(t, topic.FormatSchemaID)
	w := tb.avro("list", `{"type":"array","items":"int"}`, "map", `{"type":"map","values":"int"}`)
	for _, entries := range []int64{2, 100} {
		payload := varints(-2, 2, 7, 8, 1, 9, 0, entries)
		for i := range entries {
			payload = append(payload, varints(0, i)...)
		}
		tb.add(w.frame(append(payload, 0)))
	}
	tb.wantRows("list=[7 8 9] map=<'':1>\nlist=[7 8 9] map=<'':99>")
}

func TestABadAvroRecordIsInvalidAndLeavesNothingBehind(t *testing.T) {
	for _, c := range []struct {
		declared string
		payload  []byte
		words    string
	}{
		{"string", varints(5), `field "v": the payload ends too early`},
		{"string", varints(-1), "ends too early"},
		{"string", []byte{2, 0xff}, "not UTF-8"},
		{"int", varints(1 << 31), "too long"},
		{"long", bytes.Repeat([]byte{0xff}, 11), "too long"},
		{"int", varints(1, 2), "1 bytes follow"},
		{"boolean", []byte{2}, "neither 0 nor 1"},
		{`["null","int"]`, varints(2), "index 2"},
		{`{"type":"enum","name":"E","symbols":["A"]}`, varints(-1), "index -1"},
		{logicalType("string", "uuid"), []byte{2, 'x'}, "not a UUID"},
		{logicalType("int", "time-millis"), varints(86_400_000), "not within a day"},
		{logicalType("long", "timestamp-millis"), varints(math.MaxInt64), "out of range"},
		{`{"type":"bytes","logicalType":"decimal","precision":2}`, []byte{2, 100}, "more digits than decimal(2, 0)"},
		{`{"type":"bytes","logicalType":"decimal","precision":38}`, append([]byte{32, 0x80}, make([]byte, 15)...), "more digits"},
	} {
		tb := flattened(t, topic.FormatSchemaID)
		tb.wantInvalid(tb.avro("v", c.declared).frame(c.payload), c.words)
		tb.wantRows("")
	}
}

// allocated returns how many bytes fn allocates. Its callers do not run in parallel.
func allocated(fn func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	fn()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestAShortAvroRecordCannotTakeMuchMemory(t *testing.T) {
	arrayOf := func(items string) string { return `{"type":"array","items":` + items + `}` }
	const longDecimal = `{"type":"bytes","logicalType":"decimal","precision":1000,"scale":1000}`
	var wideFields []string
	for i := range 1000 {
		wideFields = append(wideFields, fmt.Sprint("f", i), fmt.Sprintf(`{"type":"fixed","name":"F%d","size":1024}`, i))
	}
	wide := `["null",` + avroRecord("Wide", wideFields...) + `]`
	// Each level holds the one below it twice, and the lowest takes no bytes.
	doubling := avroRecord("L0")
	for i := 1; i < 40; i++ {
		doubling = avroRecord(fmt.Sprint("L", i), "a", doubling, "b", fmt.Sprint("L", i-1))
	}

	for name, c := range map[string]struct {
		declared string
		payload  []byte
		words    string
	}{
		"a huge count":       {arrayOf(`"long"`), varints(math.MaxInt64, 1), "cut off"},
		"the least count":    {arrayOf(`"null"`), varints(math.MinInt64, 0), "values, which is the limit"},
		"items of no size":   {arrayOf(avroRecord("Empty")), varints(1<<50, 0), "values, which is the limit"},
		"fields of no size":  {doubling, nil, "values, which is the limit"},
		"depth":              {`["null","Row"]`, bytes.Repeat(varints(1), 100_000), "nest more than 200"},
		"wide nulls":         {arrayOf(wide), append(varints(2000), make([]byte, 2001)...), "its row would be larger"},
		"decimals that grow": {arrayOf(longDecimal), append(varints(1000), make([]byte, 1001)...), "bytes, which is the limit"},
	} {
		t.Run(name, func(t *testing.T) {
			tb := flattened(t, topic.FormatSchemaID)
			value := tb.avro("v", c.declared).frame(c.payload)
			if bytes := allocated(func() { tb.wantInvalid(value, c.words) }); bytes > 64<<20 {
				t.Errorf("refusing it allocated %d bytes", bytes)
			}
		})
	}
}

func TestARowThatIsRefusedHalfWayIsCutOff(t *testing.T) {
	tb := flattened(t, topic.FormatJSON)
	tb.addJSON(`{"s":"a","l":[{"b":true}],"n":1}`)
	tb.wantMismatch([]byte(`{"s":"bad","l":[{"b":false},{"b":false},{"b":"x"}],"new":1}`),
		`"l.element.b" is boolean, and the record has string`)
	tb.wantInvalid([]byte(`{"s":"bad","l":[null],"n":2,"n":3}`), `two values for column "n"`)
	tb.addJSON(`{"s":"c","l":[{"b":true},null]}`)
	if batches := tb.wantRows("s='a' l=[{b=true}] n=1\ns='c' l=[{b=true} null]"); len(batches) != 1 {
		t.Errorf("there are %d batches", len(batches))
	}
}

// A randomType is an Avro type, with a way to draw a value for the encoder and the text that its column must then have.
type randomType struct {
	schema string
	draw   func(*rapid.T) (any, string)
}

func leafType[V any](schema string, values *rapid.Generator[V], text func(V) string) randomType {
	return randomType{schema, func(t *rapid.T) (any, string) {
		value := values.Draw(t, "value")
		return value, text(value)
	}}
}

func plain[V any](value V) string { return fmt.Sprint(value) }

func leafTypes() []randomType {
	const decimal = `{"type":"bytes","logicalType":"decimal","precision":20,"scale":2}`
	cents := rapid.Map(rapid.Int64(), func(n int64) *big.Rat { return big.NewRat(n, 100) })
	const layout = "2006-01-02T15:04:05.999"
	times := rapid.Map(rapid.Int64Range(-1<<45, 1<<45), time.UnixMilli)
	return []randomType{
		leafType(`"boolean"`, rapid.Bool(), plain),
		leafType(`"int"`, rapid.Int32(), plain),
		leafType(`"long"`, rapid.Int64(), plain),
		leafType(`"float"`, rapid.Float32(), plain),
		leafType(`"double"`, rapid.Float64(), plain),
		leafType(`"string"`, rapid.String(), func(s string) string { return "'" + s + "'" }),
		leafType(`"bytes"`, rapid.SliceOf(rapid.Byte()), func(b []byte) string { return fmt.Sprintf("0x%x", b) }),
		leafType(decimal, cents, func(r *big.Rat) string { return new(big.Rat).Mul(r, big.NewRat(100, 1)).Num().String() + "e-2" }),
		leafType(logicalType("long", "timestamp-millis"), times, func(t time.Time) string { return t.UTC().Format(layout) }),
	}
}

func drawType(t *rapid.T, depth int, names *int) randomType {
	inner := drawRequiredType(t, depth, names)
	if !rapid.Bool().Draw(t, "optional") {
		return inner
	}
	return randomType{`["null",` + inner.schema + `]`, func(t *rapid.T) (any, string) {
		if rapid.Bool().Draw(t, "null") {
			return nil, "null"
		}
		return inner.draw(t)
	}}
}

func drawRequiredType(t *rapid.T, depth int, names *int) randomType {
	class := rapid.SampledFrom([]string{"leaf", "record", "array", "map"}).Draw(t, "class")
	if depth == 0 || class == "leaf" {
		return rapid.SampledFrom(leafTypes()).Draw(t, "leaf")
	}
	if class == "record" {
		return drawRecordType(t, depth, names)
	}
	element := drawType(t, depth-1, names)
	if class == "map" {
		// The encoder writes a Go map in any order, so it has one entry at most.
		return randomType{`{"type":"map","values":` + element.schema + `}`, func(t *rapid.T) (any, string) {
			if rapid.Bool().Draw(t, "empty") {
				return map[string]any{}, "<>"
			}
			value, text := element.draw(t)
			return map[string]any{"k": value}, "<'k':" + text + ">"
		}}
	}
	return randomType{`{"type":"array","items":` + element.schema + `}`, func(t *rapid.T) (any, string) {
		values := make([]any, rapid.IntRange(0, 3).Draw(t, "length"))
		texts := make([]string, len(values))
		for i := range values {
			values[i], texts[i] = element.draw(t)
		}
		return values, "[" + strings.Join(texts, " ") + "]"
	}}
}

func drawRecordType(t *rapid.T, depth int, names *int) randomType {
	fields := make([]randomType, rapid.IntRange(1, 4).Draw(t, "fields"))
	var declared []string
	for i := range fields {
		fields[i] = drawType(t, depth-1, names)
		declared = append(declared, fmt.Sprint("f", i), fields[i].schema)
	}
	*names++
	return randomType{avroRecord(fmt.Sprint("R", *names), declared...), func(t *rapid.T) (any, string) {
		record := map[string]any{}
		var texts []string
		for i, f := range fields {
			name := fmt.Sprint("f", i)
			value, text := f.draw(t)
			record[name] = value
			if value != nil {
				texts = append(texts, name+"="+text)
			}
		}
		return record, "{" + strings.Join(texts, " ") + "}"
	}}
}

func TestRowsHoldWhatAvrosEncoderWasGiven(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tb := newTable(t, settingsOf(topic.FormatSchemaID, topic.TransformNone))
		of := drawRecordType(t, 4, new(int))
		w := tb.register(schema.Avro, of.schema)
		var want []string
		for range rapid.IntRange(1, 12).Draw(t, "records") {
			value, text := of.draw(t)
			encoded := w.encode(value)
			if rapid.Bool().Draw(t, "cut") {
				refuse[*rows.InvalidError](tb, rows.Record{Value: encoded[:rapid.IntRange(0, len(encoded)-1).Draw(t, "length")]}, "")
			}
			tb.add(encoded)
			want = append(want, "_kafka_value="+text)
		}
		batches := tb.builder.Flush()
		validate(t, batches[0].Rows)
		if got := rowsText(batches[0].Rows, nil); fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
			t.Fatalf("the rows are\n%q\nwant\n%q", got, want)
		}
	})
}

func TestJSONTextHasAFormForEveryType(t *testing.T) {
	tb := flattened(t, topic.FormatSchemaID)
	values := `{"type":"array","items":["null","boolean","float","bytes",` + logicalType("int", "date") + `,` +
		logicalType("string", "uuid") + `,` + logicalType("long", "timestamp-nanos") + `]}`
	w := tb.avro("next", `["null","Row"]`, "values", values, "price", decimalOf(4, 2),
		"time", logicalType("int", "time-millis"), "local", logicalType("long", "local-timestamp-millis"))
	const rest = `"price":"\u00ff","time":1,"local":1`
	tb.add(w.fromJSON(`{"next":{"Row":{"next":null,"values":[null,{"boolean":true},{"float":0.1},{"bytes":"\n"},{"int":-1},
		{"string":"` + someUUID + `"},{"long":1}],` + rest + `}},"values":[],` + rest + `}`))
	tb.wantRows(`next='{"next":null,"values":[null,{"boolean":true},{"float":0.1},{"bytes":"Cg=="},{"int":"1969-12-31"},` +
		`{"string":"` + someUUID + `"},{"long":"1970-01-01T00:00:00.000000001Z","long__nanos":1}],` +
		`"price":-0.01,"time":"00:00:00.001","local":"1970-01-01T00:00:00.001"}' ` +
		`values=[] price=-1e-2 time=00:00:00.001000 local=1970-01-01T00:00:00.001`)
}
