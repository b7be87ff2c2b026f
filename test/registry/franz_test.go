package registry_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/bufbuild/protocompile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// A codec turns JSON into a record's payload and back. It stands for an application, so it uses nothing of Yarder's.
type codec struct {
	encode, decode func([]byte) ([]byte, error)
}

// A language has an address, and an order that refers to it, into which more fields can be formatted.
type language struct {
	kind                  sr.SchemaType
	reference             string
	address, order        string
	optional, conflicting string
	// index is the place of the order among the messages of a Protobuf file.
	index   []int
	codecOf func(t *testing.T, address, order string) codec
}

var languages = []language{
	{
		kind:        sr.TypeAvro,
		reference:   "shop.Address",
		address:     `{"type":"record","name":"Address","namespace":"shop","fields":[{"name":"city","type":"string"}]}`,
		order:       `{"type":"record","name":"Order","namespace":"shop","fields":[{"name":"to","type":"shop.Address"}%s]}`,
		optional:    `,{"name":"note","type":"string","default":""}`,
		conflicting: `,{"name":"note","type":"int","default":0}`,
		codecOf:     avroCodec,
	},
	{
		kind:        sr.TypeProtobuf,
		reference:   "shop/address.proto",
		address:     `syntax = "proto3"; package shop; message Address { string city = 1; }`,
		order:       `syntax = "proto3"; package shop; import "shop/address.proto"; message Other {} message Order { Address to = 1; %s }`,
		optional:    `string note = 2;`,
		conflicting: `int32 note = 2;`,
		index:       []int{1},
		codecOf:     protobufCodec,
	},
	{
		kind:        sr.TypeJSON,
		reference:   "address.json",
		address:     `{"type":"object","properties":{"city":{"type":"string"}}}`,
		order:       `{"type":"object","additionalProperties":false,"properties":{"to":{"$ref":"address.json"}%s}}`,
		optional:    `,"note":{"type":"string"}`,
		conflicting: `,"note":{"type":"integer"}`,
		codecOf: func(*testing.T, string, string) codec {
			same := func(data []byte) ([]byte, error) { return data, nil }
			return codec{encode: same, decode: same}
		},
	},
}

func avroCodec(t *testing.T, address, order string) codec {
	var types avro.SchemaCache
	_, err := types.Parse(address)
	require.NoError(t, err)
	parsed, err := types.Parse(order)
	require.NoError(t, err)
	return codec{
		encode: func(text []byte) ([]byte, error) {
			var value any
			require.NoError(t, json.Unmarshal(text, &value))
			return parsed.Encode(value)
		},
		decode: func(payload []byte) ([]byte, error) {
			var value any
			_, err := parsed.Decode(payload, &value)
			require.NoError(t, err)
			return json.Marshal(value)
		},
	}
}

func protobufCodec(t *testing.T, address, order string) codec {
	sources := protocompile.SourceAccessorFromMap(map[string]string{"shop/address.proto": address, "order.proto": order})
	compiler := protocompile.Compiler{Resolver: &protocompile.SourceResolver{Accessor: sources}}
	files, err := compiler.Compile(t.Context(), "order.proto")
	require.NoError(t, err)
	message := dynamicpb.NewMessage(files[0].Messages().Get(1))
	return codec{
		encode: func(text []byte) ([]byte, error) {
			require.NoError(t, protojson.Unmarshal(text, message))
			return proto.Marshal(message)
		},
		decode: func(payload []byte) ([]byte, error) {
			require.NoError(t, proto.Unmarshal(payload, message))
			return protojson.Marshal(message)
		},
	}
}

func (l language) orderWith(fields string) sr.Schema {
	references := []sr.SchemaReference{{Name: l.reference, Subject: l.reference, Version: 1}}
	return sr.Schema{Type: l.kind, Schema: fmt.Sprintf(l.order, fields), References: references}
}

// decode knows nothing but the record, and asks the registry for the rest.
func (l language) decode(ctx context.Context, t *testing.T, registry *sr.Client, value []byte) string {
	var header sr.ConfluentHeader
	id, payload, err := header.DecodeID(value)
	require.NoError(t, err)
	order, err := registry.SchemaByID(ctx, id)
	require.NoError(t, err)
	require.Equal(t, l.kind, order.Type)
	address, err := registry.SchemaByVersion(ctx, order.References[0].Subject, order.References[0].Version)
	require.NoError(t, err)
	if order.Type == sr.TypeProtobuf {
		_, payload, err = header.DecodeIndex(payload, 1)
		require.NoError(t, err)
	}
	text, err := l.codecOf(t, address.Schema.Schema, order.Schema).decode(payload)
	require.NoError(t, err)
	return string(text)
}

func TestFranzGoWritesAndReadsEachKindWithReferencesAndEvolution(t *testing.T) {
	t.Parallel()
	b := serve(t)
	registry := b.registry(t)
	for _, l := range languages {
		t.Run(l.kind.String(), func(t *testing.T) {
			ctx := rig.Patient(t)
			topic := strings.ToLower(l.kind.String())
			subject := topic + "-value"
			kafka := b.kafka(t, kgo.ConsumeTopics(topic))
			create(t, registry, l.reference, sr.Schema{Type: l.kind, Schema: l.address})

			values := []string{`{"to":{"city":"Oslo"}}`, `{"to":{"city":"Lima"},"note":"fragile"}`}
			var ids []int
			for i, order := range []sr.Schema{l.orderWith(""), l.orderWith(l.optional)} {
				created := create(t, registry, subject, order)
				require.Equal(t, i+1, created.Version)
				ids = append(ids, created.ID)
				header, err := new(sr.ConfluentHeader).AppendEncode(nil, created.ID, l.index)
				require.NoError(t, err)
				payload, err := l.codecOf(t, l.address, order.Schema).encode([]byte(values[i]))
				require.NoError(t, err)
				require.NoError(t, kafka.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: append(header, payload...)}).FirstErr())
			}
			for _, want := range values {
				fetches := kafka.PollRecords(ctx, 1)
				require.NoError(t, fetches.Err())
				assert.JSONEq(t, want, l.decode(ctx, t, registry, fetches.Records()[0].Value))
			}

			found, err := registry.LookupSchema(ctx, subject, l.orderWith(""))
			require.NoError(t, err)
			assert.Equal(t, ids[0], found.ID)
			referrers, err := registry.SchemaReferences(ctx, l.reference, 1)
			require.NoError(t, err)
			assert.Len(t, referrers, 2)
			verdict, err := registry.CheckCompatibility(sr.WithParams(ctx, sr.Verbose), subject, -1, l.orderWith(l.conflicting))
			require.NoError(t, err)
			assert.False(t, verdict.Is)
			assert.NotEmpty(t, verdict.Messages)
			_, err = registry.CreateSchema(ctx, subject, l.orderWith(l.conflicting))
			requireCode(t, 409, err)

			require.NoError(t, registry.SetCompatibility(ctx, sr.SetCompatibility{Level: sr.CompatNone}, subject)[0].Err)
			assert.Equal(t, 3, create(t, registry, subject, l.orderWith(l.conflicting)).Version)
		})
	}

	refused, err := servers.Metric(t.Context(), b.HTTP, `yarder_schema_registry_requests_total\{route="POST .*/versions",status="409"\}`)
	require.NoError(t, err)
	assert.EqualValues(t, len(languages), refused)
}
