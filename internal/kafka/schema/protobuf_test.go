package schema_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// These two are canonical.
const (
	wholeProto3 = `syntax = "proto3";
package shop;

import "google/protobuf/timestamp.proto";
import "confluent/meta.proto";

option java_package = "com.\"shop\"";

message Order {
  reserved 20 to 29;
  reserved 100 to max;
  reserved "old";

  optional string note = 9 [json_name = "N"];
  int32 small = 1 [(confluent.field_meta) = {
    params: {
      key: "connect.type",
      value: "int8"
    },
    tags: [
      "a",
      "b"
    ]
  }];
  repeated Line lines = 2;
  map<string, State> states = 3;
  google.protobuf.Timestamp at = 4;
  shop.Line other = 7;

  oneof payment {
    string card = 6;
    bool cash = 5;
  }

  message Line {}
}
message Line {
  Order.Line inner = 1;
}
enum State {
  option allow_alias = true;
  NEW = 0;
  LOST = -1;
  PAID = 1;
  DONE = 1 [deprecated = true];
}

service Shop {
  rpc Place (stream Order) returns (Line);
}
`
	wholeProto2 = `syntax = "proto2";

message Old {
  required bytes raw = 1 [default = "\000\377\n"];
  optional double limit = 2 [default = -inf];
  optional Kind kind = 3 [default = B];
  repeated group Part = 4 {
    repeated int32 n = 1 [packed = true];
  }

  extensions 100 to 199;

  enum Kind {
    B = 2;
    A = 1;
  }
}

extend Old {
  optional string extra = 100;
}
`
)

func encodeDescriptor(t *testing.T, descriptor *descriptorpb.FileDescriptorProto) string {
	encoded, err := proto.Marshal(descriptor)
	require.NoError(t, err)
	return base64.StdEncoding.EncodeToString(encoded)
}

func TestProtobufSurvivesEachOfItsForms(t *testing.T) {
	const editions = `edition = "2023";

option features = {
  field_presence: IMPLICIT
};

message M {
  reserved old;

  int32 a = 1;
  M b = 2 [features = {
    message_encoding: DELIMITED
  }];
}
`
	for _, text := range []string{wholeProto3, wholeProto2, editions} {
		s := parse(t, schema.Protobuf, "// A comment.\n"+text)
		assert.Equal(t, text, s.Canonical())
		assertStable(t, newRegistry(), s)
	}
}

func TestTheDescriptorsOfGeneratedCodeAreAccepted(t *testing.T) {
	for _, file := range []protoreflect.FileDescriptor{
		structpb.File_google_protobuf_struct_proto, descriptorpb.File_google_protobuf_descriptor_proto,
	} {
		s := parse(t, schema.Protobuf, encodeDescriptor(t, protodesc.ToFileDescriptorProto(file)))
		assert.Contains(t, s.Canonical(), "package google.protobuf;")
		assert.Equal(t, file.Messages().Len(), s.Protobuf.Messages().Len())
		assertStable(t, newRegistry(), s)
	}
}

func TestNormalizingSortsAndQualifies(t *testing.T) {
	s := parse(t, schema.Protobuf, proto3(`package p; import "google/type/date.proto"; import "confluent/type/decimal.proto";
		message M { map<int32, E> c = 3; google.type.Date b = 2; confluent.type.Decimal a = 1; enum E { Z = 0; Y = 2; X = 1; } }`))
	assert.Equal(t, `syntax = "proto3";
package p;

import "confluent/type/decimal.proto";
import "google/type/date.proto";

message M {
  .confluent.type.Decimal a = 1;
  .google.type.Date b = 2;
  map<int32, .p.M.E> c = 3;

  enum E {
    Z = 0;
    X = 1;
    Y = 2;
  }
}
`, s.Normalized())
}

func TestConfluentsOptionsNeedNoImport(t *testing.T) {
	s := parse(t, schema.Protobuf, proto3(`package io.confluent.x; message M { int32 a = 1 [(confluent.field_meta).doc = "d"]; }`))
	assert.Contains(t, s.Canonical(), "[(confluent.field_meta) = {\n    doc: \"d\"\n  }]")
	assertStable(t, newRegistry(), s)
}

func TestMessageIndexesCountAMapsEntryOnlyWhereItIsSpelledOut(t *testing.T) {
	const entry = `repeated .M.TagsEntry tags = 1; message TagsEntry { option map_entry = true; string key = 1; string value = 2; }`
	short := parse(t, schema.Protobuf, proto3(`message M { map<string, string> tags = 1; message Inner {} }`))
	spelled := parse(t, schema.Protobuf, proto3(`message M { `+entry+` message Inner {} }`))
	assert.True(t, spelled.Protobuf.Messages().Get(0).Fields().Get(0).IsMap())
	assert.Equal(t, short.Normalized(), spelled.Normalized())

	for s, indexes := range map[*schema.Schema][]byte{short: {4, 0, 0}, spelled: {4, 0, 2}} {
		for _, text := range []string{s.Text, s.Canonical(), s.Serialized()} {
			message, rest, err := parse(t, schema.Protobuf, text).SplitMessage(append(indexes, 9))
			require.NoError(t, err)
			assert.EqualValues(t, "M.Inner", message.FullName())
			assert.Equal(t, []byte{9}, rest)
		}
	}

	// With no message after the entry, the positions agree, and so the two are one schema.
	assert.Equal(t,
		parse(t, schema.Protobuf, proto3(`message M { map<string, string> tags = 1; }`)).Canonical(),
		parse(t, schema.Protobuf, proto3(`message M { `+entry+` }`)).Canonical())
	asJavaNamesIt := strings.ReplaceAll(spelled.Text, "TagsEntry", "tagsEntry")
	assert.Equal(t, spelled.Canonical(), parse(t, schema.Protobuf, asJavaNamesIt).Canonical())
}

func TestProtobufImportsItsReferencesInEitherForm(t *testing.T) {
	r := newRegistry()
	point := parse(t, schema.Protobuf, proto3(`package geo; message Point { int32 x = 1; }`))
	r.add("point.proto", schema.Protobuf, point.Serialized())
	r.add("all.proto", schema.Protobuf, proto3(`import public "point.proto";`), "point.proto")
	text := proto3(`import "all.proto"; message M { geo.Point p = 1; }`)
	before := r.parse(t, schema.Protobuf, text, "all.proto")
	assert.Equal(t, `{"p":{"x":3}}`, decode(t, before, []byte{0, 10, 2, 8, 3}))
	assert.Equal(t, `{"x":3}`,
		decode(t, r.parse(t, schema.Protobuf, proto3(`import public "point.proto";`), "point.proto"), []byte{0, 8, 3}))
	assertStable(t, r, before)

	r.add("point.proto", schema.Protobuf, proto3(`package geo; message Point { string x = 1; }`))
	assert.Equal(t, []string{"#/M/p/x: the reader's string cannot read the writer's int32 (FIELD_SCALAR_KIND_CHANGED)"},
		schema.Incompatibilities(r.parse(t, schema.Protobuf, text, "all.proto"), before))

	r.add("a.proto", schema.Protobuf, proto3(`import "b.proto";`))
	r.add("b.proto", schema.Protobuf, proto3(`import "a.proto";`))
	r.refuses(t, "cycle", schema.Protobuf, proto3(`import "a.proto";`), "a.proto", "b.proto")
}

func TestPublicImportsThatMultiplyAreRefused(t *testing.T) {
	r := newRegistry()
	r.add("a30", schema.Protobuf, proto3(``))
	r.add("b30", schema.Protobuf, proto3(``))
	for i := range 30 {
		a, b := fmt.Sprint("a", i+1), fmt.Sprint("b", i+1)
		text := proto3(fmt.Sprintf("import public %q; import public %q;", a, b))
		r.add(fmt.Sprint("a", i), schema.Protobuf, text, a, b)
		r.add(fmt.Sprint("b", i), schema.Protobuf, text, a, b)
	}
	r.refuses(t, "more than 200 imports", schema.Protobuf, proto3(`import "a0";`), "a0")
}

func TestALargeFileThatManyImportIsRefused(t *testing.T) {
	r := newRegistry()
	r.add("large", schema.Protobuf, proto3("//"+strings.Repeat("x", 1_000_000)))
	var names []string
	for i := range 30 {
		names = append(names, fmt.Sprint("f", i))
		r.add(names[i], schema.Protobuf, proto3(`import "large";`), "large")
	}
	r.refuses(t, "counted for every file", schema.Protobuf, proto3(repeat(30, `import "f{i}";`, "")), names...)
}

func TestAHostileDescriptorIsRefused(t *testing.T) {
	message := &descriptorpb.DescriptorProto{Name: new("M")}
	for range 1000 {
		message = &descriptorpb.DescriptorProto{Name: new("M"), NestedType: []*descriptorpb.DescriptorProto{message}}
	}
	for cause, message := range map[string]*descriptorpb.DescriptorProto{
		"recursion depth": message,
		"invalid":         {Name: new("M {} message Planted")},
	} {
		file := &descriptorpb.FileDescriptorProto{MessageType: []*descriptorpb.DescriptorProto{message}}
		newRegistry().refuses(t, cause, schema.Protobuf, encodeDescriptor(t, file))
	}
}
