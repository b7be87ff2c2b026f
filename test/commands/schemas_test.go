package commands_test

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// encoded puts a payload in Confluent's wire format.
func encoded(id int, payload string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)), payload...)
}

func TestConsumeDecodesRecordsByTheirSchemas(t *testing.T) {
	t.Parallel()
	address := fmt.Sprint("127.0.0.1:", servers.FreePort())
	s := shell{t: t, address: rig.Serve(t, "--schema-registry", address).Address}
	s.run("topic create orders copy -p 1")
	registry, err := sr.NewClient(sr.URLs("http://"+address), sr.HTTPClient(&http.Client{Timeout: rig.Patience}))
	require.NoError(t, err)
	register := func(kind sr.SchemaType, text string) int {
		id, err := registry.RegisterSchema(rig.Patient(t), kind.String(), sr.Schema{Type: kind, Schema: text}, -1, -1)
		require.NoError(t, err)
		return id
	}
	avroID := register(sr.TypeAvro, `{"type":"record","name":"Order","fields":[{"name":"item","type":"string"}]}`)
	protobufID := register(sr.TypeProtobuf, `syntax = "proto3"; message Key { int32 number = 1; }`)
	jsonID := register(sr.TypeJSON, `{"type":"object"}`)
	require.NoError(t, s.client().ProduceSync(rig.Patient(t),
		&kgo.Record{Topic: "orders", Key: encoded(protobufID, "\x00\x08\x07"), Value: encoded(avroID, "\x06tea")},
		&kgo.Record{Topic: "orders", Key: []byte("k"), Value: encoded(jsonID, "{\n\"a\": \"\u009b\"}")},
		&kgo.Record{Topic: "orders", Value: encoded(avroID, "\x7e")},
		&kgo.Record{Topic: "orders", Value: encoded(99, "")},
		&kgo.Record{Topic: "orders", Value: []byte("plain")},
		&kgo.Record{Topic: "orders", Value: []byte("more")},
		&kgo.Record{Topic: "orders"},
	).FirstErr())
	decoding := s.with("--schema-registry-url http://user:" + secret + "@" + address)

	stdout, stderr := decoding.feed(0, "", "consume orders")
	assert.Equal(t, "{\"item\":\"tea\"}\n{\"a\":\"\u009b\"}\n\x00\x00\x00\x00\x01\x7e\n\x00\x00\x00\x00\x63\nplain\nmore\n\n", stdout)
	assert.Regexp(t, `^.*offset=2 .*the payload ends before.*\n.*offset=3 .*no such schema.*\n.*offset=4 .*does not begin.*\n$`, stderr)
	assert.Regexp(t, `\t\{"number":7\}\t\{"item":"tea"\}\n.*\tk\t\{"a":"\\u009b"\}\n$`, decoding.run("consume orders -v -n 2"))

	stdout = decoding.run("consume orders --json")
	lines := strings.Split(stdout, "\n")
	assert.Contains(t, lines[0], `"decodedKey":{"schemaId":2,"json":{"number":7}},"decodedValue":{"schemaId":1,"json":{"item":"tea"}}}`)
	assert.Contains(t, lines[1], `"json":{"a":"\u009b"}`)
	assert.Contains(t, lines[2], `"decodedValue":{"schemaId":1,"error":"the payload ends before its last value does"}`)
	assert.NotContains(t, lines[6], "decoded")
	s.feed(0, stdout, "produce copy --input json")
	assert.Equal(t, s.run("consume orders"), s.run("consume copy"))
}

func TestConsumeOutlastsARegistryThatFails(t *testing.T) {
	s := newShell(t)
	s.run("topic create orders -p 1")
	lines := strings.Repeat(string(encoded(1, "x"))+"\n", 3)
	s.feed(0, lines, "produce orders")
	var requests atomic.Int32
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer registry.Close()

	cmd := s.command("consume orders")
	cmd.Env = append(cmd.Env, "YARDER_SCHEMA_REGISTRY_URL="+strings.Replace(registry.URL, "//", "//user:"+secret+"@", 1))
	stdout, stderr := rig.Output(t, 0, cmd)
	assert.Equal(t, lines, stdout)
	assert.Equal(t, 3, strings.Count(stderr, "503 Service Unavailable"))
	assert.NotContains(t, stderr, secret)
	assert.EqualValues(t, 1, requests.Load())

	_, stderr = s.feed(2, "", "consume orders --schema-registry-url user:"+secret+"@127.0.0.1:1")
	assert.Contains(t, stderr, "--schema-registry-url: a schema registry's URL must look like")
}
