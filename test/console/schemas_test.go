package console_test

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

const (
	privateSubject = privateTopic + "-value"
	orderSchema    = `{"type":"record","name":"Order","fields":[{"name":"item","type":"string"}]}`
)

// A registry is a client of a broker's schema registry, who is admin if the broker has users.
type registry struct {
	*sr.Client
	t   *testing.T
	url string
}

func serveWithRegistry(t *testing.T, flags ...string) (*servers.Yarder, registry) {
	address := fmt.Sprint("127.0.0.1:", servers.FreePort())
	broker := rig.Serve(t, append(flags, "--schema-registry", address)...)
	client, err := sr.NewClient(sr.URLs("http://"+address), sr.BasicAuth("admin", password),
		sr.HTTPClient(&http.Client{Timeout: rig.Patience}))
	require.NoError(t, err)
	return broker, registry{Client: client, t: t, url: "http://" + address}
}

func (r registry) add(subject string, kind sr.SchemaType, text string, references ...sr.SchemaReference) int {
	id, err := r.RegisterSchema(rig.Patient(r.t), subject, sr.Schema{Type: kind, Schema: text, References: references}, -1, -1)
	require.NoError(r.t, err)
	return id
}

// encoded puts a payload in Confluent's wire format.
func encoded(id int, payload string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)), payload...)
}

func avroString(text string) string { return string(binary.AppendVarint(nil, int64(len(text)))) + text }

func TestRecordsAreDecodedByTheirSchemas(t *testing.T) {
	t.Parallel()
	broker, schemas := serveWithRegistry(t)
	key := schemas.add("orders-key", sr.TypeProtobuf, `syntax = "proto3"; message Key { int32 number = 1; }`)
	value := schemas.add("orders-value", sr.TypeAvro, orderSchema)
	k := connect(t, broker)
	k.create(1, "orders")
	k.produce(
		&kgo.Record{Topic: "orders", Key: encoded(key, "\x00\x08\x07"), Value: encoded(value, avroString("tea"))},
		&kgo.Record{Topic: "orders", Key: make([]byte, 8), Value: encoded(value, "\x7e?")},
		&kgo.Record{Topic: "orders", Value: encoded(99, "?")},
		&kgo.Record{Topic: "orders", Value: encoded(value, avroString(strings.Repeat("m", 3000)))},
		&kgo.Record{Topic: "orders", Value: encoded(value, avroString(strings.Repeat("l", 100_000)))},
	)

	web := webOf(broker)
	list := web.page(t, "/topics/orders/records")
	assert.Contains(t, list.text(),
		`0 : 0 {"number":7} {"item":"tea"} Key 8 B, decoded by schema 1 { "number" : 7 } Value 9 B, decoded by schema 2`)
	assert.Contains(t, list.all(`href="(/schema\?[^"]*)"`), "/schema?subject=orders-value&version=1")
	assert.Contains(t, list.text(),
		"Value binary, 7 B Not decoded by schema 2 : the payload ends before its last value does. 00000000 00 00")
	assert.Contains(t, list.text(), "Not decoded by schema 99: the registry has no such schema")
	assert.NotContains(t, list.text(), "schema 0")
	assert.Regexp(t, `decoded by schema 2 to 2.9 KiB, of which the first 2.0 KiB are shown \{ "item" : "m+ `, list.text())
	assert.Contains(t, list.text(), "this page decodes up to 64 KiB")
	assert.Contains(t, web.page(t, "/topics/orders/records/0/4").text(), `{ "item" : "`+strings.Repeat("l", 100_000)+`" }`)

	// Another broker finds the schemas in this one's registry, and shows the bytes of those that it cannot get once that has gone.
	other := rig.Serve(t, "--schema-registry-url", schemas.url)
	k = connect(t, other)
	k.create(1, "orders")
	k.produce(
		&kgo.Record{Topic: "orders", Value: encoded(value, avroString("tea"))},
		&kgo.Record{Topic: "orders", Value: encoded(key, "\x00")},
	)
	assert.Contains(t, webOf(other).page(t, "/topics/orders/records/0/0").text(), `decoded by schema 2 { "item" : "tea" }`)
	assert.Contains(t, webOf(other).page(t, "/schemas").text(), "whose subjects are not listed here")
	broker.Kill()
	assert.Regexp(t, `Not decoded by schema 1: .*ask the schema registry at .* 00000000 00`,
		webOf(other).page(t, "/topics/orders/records/0/1").text())
}

func TestARecordDoesNotRevealASchemaThatItsReaderMayNotDescribe(t *testing.T) {
	t.Parallel()
	broker, schemas := serveWithRegistry(t, securedFlags(t, "--http-auth")...)
	id := schemas.add(privateSubject, sr.TypeAvro, strings.ReplaceAll(orderSchema, "item", "private_field"))
	k := connect(t, broker, asAdmin())
	k.create(1, "orders")
	k.produce(&kgo.Record{Topic: "orders", Value: encoded(id, avroString("tea"))})
	allow := func(topic string, operation kadm.ACLOperation) {
		acl := kadm.NewACLs().Topics(topic).Allow("User:reader").Operations(operation).ResourcePatternType(kadm.ACLPatternLiteral)
		results, err := k.admin.CreateACLs(rig.Patient(t), acl)
		require.NoError(t, err)
		require.NoError(t, results[0].Err)
	}
	reader := webOf(broker).as("reader", password)

	allow("orders", kadm.OpRead)
	page := reader.page(t, "/topics/orders/records")
	assert.NotContains(t, page.body, "private")
	assert.Contains(t, page.text(), "none that you may describe")
	assert.NotContains(t, reader.page(t, "/schemas").body, "private")

	allow(privateTopic, kadm.OpDescribe)
	assert.Contains(t, reader.page(t, "/topics/orders/records").text(), `{"private_field":"tea"}`)
	assert.Contains(t, reader.page(t, "/schemas").text(), privateSubject)
}

func TestSubjectsAreSearchedAndPagedAndShowTheirVersions(t *testing.T) {
	t.Parallel()
	broker, schemas := serveWithRegistry(t)
	for i := range 52 {
		schemas.add(fmt.Sprintf("s%02d", i), sr.TypeAvro, `"int"`)
	}
	schemas.add("s07", sr.TypeAvro, `"long"`)
	schemas.add("s07", sr.TypeAvro, `"double"`)
	require.NoError(t, schemas.DeleteSchema(rig.Patient(t), "s07", 3, sr.SoftDelete))
	_, err := schemas.DeleteSubject(rig.Patient(t), "s50", sr.SoftDelete)
	require.NoError(t, err)

	web := webOf(broker)
	const names = `subject=(s\d+)"`
	first := web.page(t, "/schemas")
	assert.Len(t, first.all(names), 50)
	assert.Equal(t, []string{"s51"}, web.page(t, first.next()).all(names))
	assert.Equal(t, "s07", web.page(t, "/schemas?sort=Versions").all(names)[0])
	assert.Regexp(t, `UTC s07 AVRO 2 2 [-\d]+ [:\d]+ Version`, web.page(t, "/schemas?q=S07").text())

	assert.Regexp(t, `Version 2 Schema 2 .* "long" Versions .* Version 3 deleted 3 .* Version 2 shown 2 .* Version 1 1`,
		web.page(t, "/schema?subject=s07").text())
	assert.Regexp(t, `Version 3 deleted Schema 3 .* "double"`, web.page(t, "/schema?subject=s07&version=3").text())
	for _, path := range []string{"/schema", "/schema?subject=none", "/schema?subject=s07&version=4", "/schema?subject=s07&version=x"} {
		assert.Equal(t, http.StatusNotFound, web.get(t, path).status, path)
	}
}

func TestHostileSchemasAreShownAsText(t *testing.T) {
	t.Parallel()
	rig.Needs(t, "chromium")
	broker, schemas := serveWithRegistry(t)
	const element = "<img src=x id=planted>"
	schemas.add(markup, sr.TypeProtobuf, `syntax = "proto3"; option java_package = "</pre>`+element+`"; message Item { string name = 1; }`)
	id := schemas.add("orders-value", sr.TypeProtobuf, `syntax = "proto3"; import "`+element+`"; message Order { Item item = 1; }`,
		sr.SchemaReference{Name: element, Subject: markup, Version: 1})
	long := strings.Repeat("x", 250)
	schemas.add(long, sr.TypeJSON, `{"title":"`+element+strings.Repeat("y", 500)+`"}`)
	k := connect(t, broker)
	k.create(1, "orders")
	k.produce(
		&kgo.Record{Topic: "orders", Value: encoded(id, "\x00\x0a\x18\x0a\x16"+element)},
		&kgo.Record{Topic: "orders", Value: encoded(id, "\x00\x0a\x18")},
	)

	b := newBrowser(t, "http://"+broker.HTTP)
	b.open("/topics/orders/records")
	run(b, chromedp.Evaluate[bool](`Array.from(document.querySelectorAll("details"), (e) => e.open = true).length > 0`))
	assert.Contains(t, b.text("#records pre"), `{ "item": { "name": "`+element+`" } }`)
	b.inspect("decoded-records")
	b.follow("#records h3 a")
	assert.Contains(t, b.text("#schema"), "message Order { Item item = 1; }")
	assert.Contains(t, b.text("#references"), element)
	b.inspect("schema")
	b.follow("#references a")
	assert.Equal(t, markup, b.text("h1"))
	assert.Contains(t, b.text("#schema"), "</pre>"+element)
	b.inspect("hostile-schema")
	b.follow(`nav a[href="/schemas"]`)
	assert.Contains(t, b.text("#subjects"), markup)
	b.inspect("schemas")
	b.open("/schema?subject=" + url.QueryEscape(long))
	assert.Contains(t, b.text("#schema"), element)
	b.inspect("hostile-schema-long")
}
