package rows_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func TestARowHasTheRecordsKeyHeadersAndPlace(t *testing.T) {
	tb := newTable(t, settingsOf(topic.FormatRaw, topic.TransformNone))
	tb.open(nil, 0)
	if tb.converter.Schema() != nil || tb.builder.Bytes() != 0 {
		t.Error("a new table has a schema or holds memory")
	}
	value := []byte{0xff}
	tb.addRecord(rows.Record{Partition: 3, Timestamp: 1700, Key: []byte("k"), Value: value, Headers: []rows.Header{
		{Key: "twice", Value: []byte{1}}, {Key: "null"}, {Key: "twice", Value: []byte{2}},
	}})
	// The caller may use its buffer again.
	value[0] = 0
	tb.addRecord(rows.Record{Key: []byte{}, Value: []byte{}})
	tb.addRecord(rows.Record{})

	all := []string{"_kafka_key", "_kafka_header", "_kafka_metadata"}
	tb.wantColumns("_kafka_value binary, _kafka_header <string: binary>, _kafka_key string, "+
		"_kafka_metadata {partition int, offset long, timestamp long}", all...)
	batches := tb.wantRows(`
		_kafka_value=0xff _kafka_header=<'null':null 'twice':0x02> _kafka_key='k' _kafka_metadata={partition=3 offset=0 timestamp=1700}
		_kafka_value=0x _kafka_header=<> _kafka_key='' _kafka_metadata={partition=0 offset=1 timestamp=0}
		_kafka_header=<> _kafka_metadata={partition=0 offset=2 timestamp=0}`, all...)
	if len(batches) != 1 || batches[0].IDFields != nil || batches[0].Operations != nil {
		t.Errorf("the batches are %v", batches)
	}
}

func TestBytesFollowsWhatABuilderHolds(t *testing.T) {
	tb := newTable(t, settingsOf(topic.FormatRaw, topic.TransformNone))
	const size = 1000 << 10
	for range 2 {
		tb.add(nil)
		if held := tb.builder.Bytes(); held > size/10 {
			t.Errorf("one row counts as %d bytes", held)
		}
		for range 1000 {
			tb.add(make([]byte, 1<<10))
		}
		if held := tb.builder.Bytes(); held < size || held > 3*size {
			t.Errorf("%d bytes of values count as %d", size, held)
		}
		validate(t, tb.builder.Flush()[0].Rows)
		if held := tb.builder.Bytes(); held != 0 {
			t.Errorf("%d bytes are held after a flush", held)
		}
	}
}

func TestOnlyUTF8ReachesAStringColumn(t *testing.T) {
	tb := newTable(t, settingsOf(topic.FormatString, topic.TransformNone))
	tb.wantInvalid([]byte{0xff}, "decode the value: it is not UTF-8")
	refuse[*rows.InvalidError](tb, rows.Record{Headers: []rows.Header{{Key: "\xff"}}}, "header's key")
	for range 2 {
		tb.addRecord(rows.Record{Key: []byte{0, 0xff}, Value: []byte("é")})
		tb.wantRows("_kafka_value='é' _kafka_key__bytes=0x00ff", "_kafka_key")
		tb.restart()
	}
}

func TestAKeyIsConvertedAsAValueIs(t *testing.T) {
	settings := settingsOf(topic.FormatJSON, topic.TransformNone)
	settings.Key.Format = topic.FormatSchemaID
	tb := newTable(t, settings)
	key := tb.register(schema.Avro, logicalType("long", "timestamp-nanos")).frame(varints(1001))
	tb.addRecord(rows.Record{})
	tb.wantRows("-", "_kafka_key")
	for range 2 {
		tb.addRecord(rows.Record{Key: key, Value: []byte(`[1]`)})
		tb.wantRows("_kafka_key__nanos=1 _kafka_value=[1] _kafka_key=1970-01-01T00:00:00.000001", "_kafka_key")
		tb.restart()
	}
	refuse[*rows.InvalidError](tb, rows.Record{Key: []byte("plain")}, "decode the key")
}

func wantPassingFault(tb *table, value []byte, words string) {
	tb.t.Helper()
	err := tb.try(rows.Record{Value: value})
	_, isInvalid := errors.AsType[*rows.InvalidError](err)
	_, isMismatch := errors.AsType[*rows.MismatchError](err)
	if err == nil || isInvalid || isMismatch || !strings.Contains(err.Error(), words) {
		tb.t.Errorf("the error is %T: %v\nwant a passing fault with: %s", err, err, words)
	}
}

func TestAWrongSchemaIDIsInvalidAndARegistryThatIsDownIsNot(t *testing.T) {
	tb := flattened(t, topic.FormatSchemaID)
	tb.wantInvalid([]byte(`{"a": 1}`), "first byte")
	tb.wantInvalid([]byte{0, 0, 0, 0, 9}, "schema 9: the registry has no such schema")
	tb.registry.fault = errors.New("connection refused")
	wantPassingFault(tb, []byte{0, 0, 0, 0, 8}, "connection refused")
}

func TestTheLatestSchemaReadsAPayloadWithNoHeader(t *testing.T) {
	const messages = `syntax = "proto3"; package p; message A { int32 a = 1; } message AB { message C { int32 c = 1; } }`
	latest := func(kind schema.Kind, text, message string) *table {
		settings := settingsOf(topic.FormatLatestSchema, topic.TransformFlatten)
		settings.Value.Subject = "orders-value"
		settings.Value.Message = message
		tb := newTable(t, settings)
		if text != "" {
			tb.registry.subjects["orders-value"] = tb.register(kind, text).id
		}
		return tb
	}
	for _, c := range []struct {
		table   *table
		payload []byte
		want    string
	}{
		{latest(schema.Avro, avroRecord("Row", "a", "int"), ""), varints(5), "a=5"},
		{latest(schema.JSON, `{"properties":{"a":{"type":"number"}}}`, ""), []byte(`{"a":5}`), "a=5"},
		{latest(schema.Protobuf, messages, ""), []byte{}, "a=0"},
		{latest(schema.Protobuf, messages, "p.AB.C"), []byte{8, 5}, "c=5"},
	} {
		c.table.add(c.payload)
		c.table.wantRows(c.want)
	}
	wantPassingFault(latest(schema.Avro, "", ""), []byte{0}, `subject "orders-value"`)
	wantPassingFault(latest(schema.Protobuf, messages, "p.D"), []byte{}, `no message "p.D"`)
}

func keyed(key, value string) rows.Record {
	var record rows.Record
	if key != "" {
		record.Key = []byte(key)
	}
	if value != "" {
		record.Value = []byte(value)
	}
	return record
}

// wantChanges compares each batch's id columns and its operations, which are I, U and D.
func wantChanges(t *testing.T, batches []rows.Batch, want ...string) {
	t.Helper()
	var got []string
	for _, batch := range batches {
		var names []string
		for _, id := range batch.IDFields {
			name, _ := batch.Schema.FindColumnName(id)
			names = append(names, name)
		}
		operations := []byte(strings.Repeat("I", int(batch.Rows.NumRows())))
		for i, operation := range batch.Operations {
			operations[i] = "IUD"[operation]
		}
		got = append(got, fmt.Sprintf("%v %s", names, operations))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the changes are %q, want %q", got, want)
	}
}

func jsonTable(t *testing.T, transform topic.Transform, change func(*topic.Table), idColumns ...string) *table {
	settings := settingsOf(topic.FormatJSON, transform)
	settings.Key.Format = topic.FormatJSON
	settings.IDColumns = idColumns
	change(&settings)
	return newTable(t, settings)
}

func appends(*topic.Table)   {}
func upserts(s *topic.Table) { s.Upsert = true }

func TestIDColumnsAloneLeaveATableThatAppends(t *testing.T) {
	tb := jsonTable(t, topic.TransformFlatten, appends, "id")
	tb.addRecord(keyed(`{"id":1}`, `{"id":1}`))
	tb.addRecord(keyed(`{"id":1}`, ""))
	wantChanges(t, tb.wantRows("id=1\n-"), "[] II")
}

func TestATombstoneDeletesTheRowThatItsKeyIdentifies(t *testing.T) {
	tb := jsonTable(t, topic.TransformFlatten, upserts, "user.id", "user.region")
	tb.addRecord(keyed(`{"user":{"id":1,"region":"eu"}}`, `{"user":{"id":1,"region":"eu"},"n":5}`))
	refuse[*rows.MismatchError](tb, keyed("", `{"user":{"id":2}}`), `no value for the id column "user.region"`)
	refuse[*rows.MismatchError](tb, keyed("", `{"user":null,"new":1}`), `no value for the id column "user.id"`)
	refuse[*rows.MismatchError](tb, keyed("", ""), `no value for the id column "user.id"`)
	tb.addRecord(keyed(`{"user":{"id":1,"region":"eu"}}`, ""))
	wantChanges(t, tb.wantRows("user={id=1 region='eu'} n=5\nuser={id=1 region='eu'}"), "[user.id user.region] UD")

	byKey := jsonTable(t, topic.TransformNone, upserts, "_kafka_key")
	refuse[*rows.MismatchError](byKey, keyed(`1.5`, `1`), `the id column "_kafka_key" is double`)
	byKey.addRecord(keyed(`"k"`, `1`))
	byKey.addRecord(keyed(`"k"`, ""))
	wantChanges(t, byKey.wantRows("_kafka_value=1 _kafka_key='k'\n_kafka_key='k'", "_kafka_key"), "[_kafka_key] UD")
}

func TestTheCDCFieldSaysWhatARowDoes(t *testing.T) {
	cases := []struct {
		upsert bool
		want   string
	}{
		{upsert: false, want: "[id] IUDII"},
		{upsert: true, want: "[id] UUDUU"},
	}
	for _, c := range cases {
		tb := jsonTable(t, topic.TransformFlatten, func(s *topic.Table) {
			s.CDCField = "change.op"
			s.Upsert = c.upsert
		}, "id")
		for _, op := range []string{`"I"`, `"update"`, `"D"`, `"other"`, `null`} {
			tb.addJSON(`{"id":1,"change":{"op":` + op + `}}`)
		}
		wantChanges(t, tb.builder.Flush(), c.want)
	}
}

func TestADeadLetterHasAllOfItsRecord(t *testing.T) {
	id := topic.NewID()
	letters := rows.NewDeadLetters(id)
	headers := []rows.Header{{Key: "h", Value: []byte{1}}, {Key: "h"}, {Key: "\xff", Value: []byte{}}}
	record := rows.Record{Partition: 1, Offset: 2, Timestamp: 3, Key: []byte{}, Value: []byte{0xff}, Headers: headers}
	letters.Add(record, errors.New("bad \xff"))
	letters.Add(rows.Record{Offset: 4}, errors.New(strings.Repeat("x", 5000)))
	if letters.Bytes() < 2048 {
		t.Errorf("the letters count as %d bytes", letters.Bytes())
	}

	batches := letters.Flush()
	wantChanges(t, batches, "[topic_id partition offset] UU")
	want := []string{
		"topic_id='" + id.String() + "' partition=1 offset=2 timestamp=3 key=0x value=0xff " +
			"reason='bad \uFFFD' headers=[{key='h' value=0x01} {key='h'} {key='\uFFFD' value=0x}]",
		"topic_id='" + id.String() + "' partition=0 offset=4 timestamp=0 reason='" + strings.Repeat("x", 2048) + "' headers=[]",
	}
	if got := rowsText(throughParquet(t, batches[0].Rows), nil); !slices.Equal(got, want) {
		t.Errorf("the rows are\n%q\nwant\n%q", got, want)
	}
	if len(letters.Flush()) != 0 {
		t.Error("a second flush has rows")
	}
}

func TestACatalogDoesNotRenumberTheFixedSchemas(t *testing.T) {
	for _, fixed := range []*iceberg.Schema{rows.DeadLetterSchema(), rows.BaseSchema()} {
		fresh, err := iceberg.AssignFreshSchemaIDs(fixed, nil)
		if err != nil || !fresh.Equals(fixed) {
			t.Errorf("%v became %v: %v", fixed, fresh, err)
		}
	}
}
