package registry_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/registry"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

func TestASchemaHasOneIDUnderEverySubjectAndInEverySpelling(t *testing.T) {
	onBoth(t, func(a api) {
		first := a.register("orders-value", order("id:long"))
		assert.Equal(a, first, a.register("orders-value", request(strings.ReplaceAll(record("Order", "id:long"), ",", " ,\n"))))
		assert.Equal(a, first, a.register("a%2Fb.proto%2F", order("id:long")))
		assert.Equal(a, first, a.version("POST /subjects/:.:orders-value", order("id:long")))
		assert.Equal(a, first, a.version("GET /schemas/guids/"+first.GUID, ""))
		second := a.register("orders-value", order("id:long", "note:string?"))
		assert.Equal(a, []int{1, 1, 2, 2}, []int{first.ID, first.Version, second.ID, second.Version})

		assert.Equal(a, second, a.version("GET /subjects/orders-value/versions/latest", ""))
		a.answers("GET /subjects/", "", `["a/b.proto/","orders-value"]`)
		a.answers("GET /subjects?subjectPrefix=:*:ord", "", `["orders-value"]`)
		a.answers("GET /subjects?offset=1&limit=1", "", `["orders-value"]`)
		a.answers("GET /subjects?offset=9", "", `[]`)
		a.answers("GET /schemas/ids/1/versions", "", `[{"subject":"a/b.proto/","version":1},{"subject":"orders-value","version":1}]`)
		a.answers("GET /schemas/ids/1/schema", "", record("Order", "id:long"))
		assert.Contains(a, a.ok("GET /schemas/ids/1?subject=orders-value&fetchMaxId=true", ""), `"maxId":2`)
		assert.Equal(a, 2, strings.Count(a.ok("GET /schemas?latestOnly=true", ""), `"guid"`))

		a.refuses("POST /subjects/orders-value", order("other:int"), 40403)
		a.refuses("GET /subjects/missing/versions", "", 40401)
		a.refuses("GET /subjects/orders-value/versions/3", "", 40402)
		a.refuses("GET /subjects/orders-value/versions/0", "", 42202)
		a.refuses("GET /schemas/ids/3", "", 40403)
		a.refuses("GET /schemas/guids/nonsense", "", 40403)
	})
}

// The digest is stored, so if this changes, a schema that is registered again after an upgrade gets a second id.
func TestTheDigestOfASchemaIsTheSameInEveryRelease(t *testing.T) {
	a := onSQLite(t)
	a.register("address", request(record("Address", "city:string")))
	v := a.register("orders", request(record("Order", "to:Address"), refersTo("Address", "address", 1), `"metadata":{"sensitive":["x"]}`))
	assert.Equal(t, "3cb20ab7-b392-604f-2fc8-103a752bf4de", v.GUID)
}

func TestEachLevelChecksItsOwnDirectionsAndVersions(t *testing.T) {
	a := onSQLite(t)
	a.ok("PUT /config", `{"compatibility":"none"}`)
	a.register("s", order("a:int"))
	a.register("s", order("b:int"))
	for proposal, passes := range map[string]string{
		order("b:int", "c:int?"):             "NONE BACKWARD FORWARD FULL",
		order("c:int?"):                      "NONE BACKWARD BACKWARD_TRANSITIVE",
		order("a:int", "b:int"):              "NONE FORWARD FORWARD_TRANSITIVE",
		order("b:string"):                    "NONE",
		request(`{}`, `"schemaType":"JSON"`): "NONE",
	} {
		var passed []string
		for level := range strings.FieldsSeq("NONE BACKWARD BACKWARD_TRANSITIVE FORWARD FORWARD_TRANSITIVE FULL FULL_TRANSITIVE") {
			a.ok("PUT /config/s", fmt.Sprintf(`{"compatibility":%q}`, level))
			if a.ok("POST /compatibility/subjects/s/versions", proposal) == `{"is_compatible":true}` {
				passed = append(passed, level)
				continue
			}
			assert.Contains(t, a.refuses("POST /subjects/s/versions", proposal, 409), level)
		}
		assert.Equal(t, passes, strings.Join(passed, " "), proposal)
	}
	a.answers("POST /compatibility/subjects/s/versions/1?verbose=true", order("a:int", "c:int?"), `{"is_compatible":true,"messages":[]}`)
	assert.Contains(t, a.ok("POST /compatibility/subjects/s/versions/latest?verbose=true", order("c:int")), "{oldSchemaVersion: 2}")
	a.refuses("POST /compatibility/subjects/s/versions/3", order(), 40402)
}

func TestASubjectsSettingsLieOverTheRegistrys(t *testing.T) {
	onBoth(t, func(a api) {
		a.answers("GET /config", "", `{"compatibilityLevel":"BACKWARD"}`)
		a.refuses("GET /config/s", "", 40408)
		a.answers("PUT /config", `{"compatibility":"FULL"}`, `{"compatibility":"FULL"}`)
		a.answers("PUT /config/s", `{"normalize":true}`, `{"normalize":true}`)
		a.answers("GET /config/s?defaultToGlobal=true", "", `{"compatibilityLevel":"FULL","normalize":true}`)
		a.answers("PUT /config/s", `{"compatibility":"NONE"}`, `{"compatibility":"NONE","normalize":true}`)
		a.refuses("PUT /config/s", `{"compatibility":"SOME"}`, 42203)

		first := a.register("s", request(`{"type":"object","title":"t"}`, `"schemaType":"JSON"`))
		assert.Equal(a, first, a.register("s", request(`{"title":"t","type":"object"}`, `"schemaType":"JSON"`)))
		a.answers("DELETE /config/s", "", `{"compatibilityLevel":"NONE","normalize":true}`)
		a.refuses("DELETE /config/s", "", 40401)

		a.ok("PUT /mode", `{"mode":"READONLY"}`)
		assert.Equal(a, first, a.register("s", request(first.Schema, `"schemaType":"JSON"`)))
		a.refuses("POST /subjects/t/versions", order(), 42205)
		a.refuses("DELETE /subjects/s", "", 42205)
		a.refuses("PUT /config", `{"compatibility":"NONE"}`, 42205)
		a.ok("PUT /mode/t", `{"mode":"READWRITE"}`)
		a.register("t", order())
		a.ok("PUT /mode", `{"mode":"READONLY_OVERRIDE"}`)
		a.refuses("POST /subjects/t/versions", order("a:int?"), 42205)
		a.refuses("GET /mode/s", "", 40409)
		a.refuses("PUT /mode", `{"mode":"FORWARD"}`, 42204)
	})
}

func TestASoftDeletedSchemaStillDecodesAndAHardDeletedIDIsNeverGivenOutAgain(t *testing.T) {
	onBoth(t, func(a api) {
		a.register("s", order("a:int"))
		a.register("s", order("a:long"))
		a.refuses("DELETE /subjects/s/versions/2?permanent=true", "", 40407)
		a.answers("DELETE /subjects/s/versions/latest", "", "2")
		a.refuses("DELETE /subjects/s/versions/2", "", 40406)
		a.answers("GET /subjects/s/versions", "", "[1]")
		a.answers("GET /subjects/s/versions?deleted=true", "", "[1,2]")
		a.answers("GET /subjects/s/versions?deletedOnly=true", "", "[2]")
		a.answers("GET /subjects/s/versions?deletedAsNegative=true", "", "[1,-2]")

		source := registry.NewSource(a.catalog)
		id, _, err := source.BySubject(t.Context(), "s", schema.Latest)
		require.NoError(a, err)
		assert.Equal(a, 1, id)
		deleted, err := source.ByID(t.Context(), 2)
		require.NoError(a, err)
		assert.Equal(a, record("Order", "a:long"), deleted.Text)

		again := a.register("s", order("a:long"))
		assert.Equal(a, []int{2, 3}, []int{again.ID, again.Version})
		a.refuses("DELETE /subjects/s?permanent=true", "", 40405)
		a.answers("DELETE /subjects/s", "", "[1,3]")
		a.refuses("DELETE /subjects/s", "", 40404)
		a.answers("GET /subjects", "", "[]")
		a.answers("GET /subjects?deletedOnly=true", "", `["s"]`)
		a.answers("DELETE /subjects/s?permanent=true", "", "[1,3]")

		_, err = source.ByID(t.Context(), 2)
		assert.ErrorIs(a, err, schema.ErrNotFound)
		anew := a.register("s", order("a:long"))
		assert.Equal(a, []int{3, 1}, []int{anew.ID, anew.Version})
	})
}

func TestAVersionStaysForAsLongAsASchemaRefersToIt(t *testing.T) {
	onBoth(t, func(a api) {
		address := record("Address", "city:string")
		referrer := request(record("Order", "to:Address"), refersTo("Address", "address", -1))
		a.refuses("POST /subjects/orders/versions", referrer, 42201)
		a.register("address", request(address))
		v := a.register("orders", referrer)
		assert.Contains(a, a.ok("GET /schemas/ids/2", ""), refersTo("Address", "address", 1))
		a.answers("GET /subjects/address/versions/1/referencedby", "", "[2]")

		inlined := strings.Replace(record("Order", "to:Address"), `"Address"`, address, 1)
		assert.Equal(a, v, a.version("POST /subjects/orders", request(inlined)))
		a.refuses("POST /subjects/orders", request(strings.Replace(inlined, "city", "town", 1)), 40403)
		a.answers("GET /schemas/ids/2/schema?format=resolved", "", inlined)

		a.refuses("DELETE /subjects/address", "", 42206)
		a.ok("DELETE /subjects/orders", "")
		a.ok("DELETE /subjects/address", "")
		a.refuses("DELETE /subjects/address?permanent=true", "", 42206)
		a.register("address", request(address))
		_, err := schema.NewCache(registry.NewSource(a.catalog)).ByID(t.Context(), v.ID)
		require.NoError(a, err)

		a.ok("DELETE /subjects/orders?permanent=true", "")
		a.ok("DELETE /subjects/address/versions/1?permanent=true", "")
	})
}

func TestAnImportKeepsIDsAndVersionsAndOverwritesNothing(t *testing.T) {
	onBoth(t, func(a api) {
		at := func(id, version int, field string) string {
			return request(record("Order", field), fmt.Sprintf(`"id":%d,"version":%d`, id, version))
		}
		a.register("old", order("a:int"))
		a.refuses("POST /subjects/s/versions", at(100, 7, "b:int"), 42205)
		a.refuses("PUT /mode", `{"mode":"IMPORT"}`, 42205)
		a.ok("PUT /mode?force=true", `{"mode":"IMPORT"}`)

		first := a.register("s", at(100, 7, "b:int"))
		assert.Equal(a, []int{100, 7}, []int{first.ID, first.Version})
		assert.Equal(a, first, a.register("s", at(100, 7, "b:int")))
		a.register("s", at(50, 3, "incompatible:int"))
		a.register("t", at(1<<31-1, 1, "c:int"))
		a.refuses("POST /subjects/s/versions", at(1, 8, "d:int"), 42205)
		a.refuses("POST /subjects/s/versions", at(101, 7, "d:int"), 42205)
		a.refuses("POST /subjects/s/versions", order("d:int"), 42205)
		a.refuses("POST /subjects/s/versions", at(1<<31, 8, "d:int"), 400)

		a.ok("DELETE /mode", "")
		next := a.register("s", order("b:long"))
		assert.Equal(a, []int{101, 8}, []int{next.ID, next.Version})
	})
}

func TestMetadataIsKeptInheritedAndGroupsVersions(t *testing.T) {
	a := onSQLite(t)
	major := func(n int) string { return fmt.Sprintf(`"metadata":{"properties":{"major":%d}}`, n) }
	a.ok("PUT /config/s", `{"compatibilityGroup":"major","defaultMetadata":{"properties":{"owner":"shop"}}}`)
	a.register("s", request(record("Order", "a:int"), major(1)))
	second := a.register("s", order("a:long"))
	assert.Equal(t, map[string]string{"major": "1", "owner": "shop"}, second.Metadata.Properties)
	assert.Equal(t, second, a.register("s", order("a:long")))

	a.refuses("POST /subjects/s/versions", order("b:int"), 409)
	a.register("s", request(record("Order", "b:int"), major(2)))
	assert.Equal(t, second, a.version("GET /subjects/s/metadata?key=major&value=1", ""))

	a.refuses("POST /subjects/s/versions", request(record("Order", "b:long"), `"version":9`), 42201)
	fourth := a.register("s", request(record("Order", "b:long"), `"version":4`))
	assert.Equal(t, "4", fourth.Metadata.Properties["confluent:version"])
	assert.Equal(t, fourth, a.register("s", order("b:long")))
}

func TestProtobufIsServedAsADescriptorOnRequest(t *testing.T) {
	a := onSQLite(t)
	v := a.register("s", request(`syntax = "proto3"; message Order { int64 id = 1; }`, `"schemaType":"PROTOBUF"`))
	serialized := a.version("GET /schemas/ids/1?format=serialized", "").Schema
	data, err := base64.StdEncoding.DecodeString(serialized)
	require.NoError(t, err)
	var file descriptorpb.FileDescriptorProto
	require.NoError(t, proto.Unmarshal(data, &file))
	assert.Equal(t, "Order", file.GetMessageType()[0].GetName())
	assert.Equal(t, v, a.register("s", request(serialized, `"schemaType":"PROTOBUF"`)))
}

func TestWhatIsNotSupportedOrTooLargeIsRefusedAndChangesNothing(t *testing.T) {
	a := onSQLite(t)
	const register = "POST /subjects/s/versions"
	for _, each := range []struct {
		line, body string
		code       int
	}{
		{"GET /associations/resources/-/orders", "", 404},
		{"GET /contexts/.staging/subjects", "", 404},
		{"PUT /subjects", "", 405},
		{"GET /subjects?limit=many", "", 400},
		{"GET /schemas?ruleType=CEL", "", 42205},
		{register, "", 422},
		{register, "{", 400},
		{register, request(""), 42201},
		{register, request(`{"type":"nonsense"}`), 42201},
		{register, request(`"int"`, `"schemaType":"XML"`), 42201},
		{register, request(`"int"`, `"ruleSet":{"domainRules":[{"name":"r"}]}`), 42210},
		{register, request(`"int"`, `"schemaTagsToAdd":[{}]`), 42205},
		{register, request(`"int"`, `"metadata":{"sensitive":["`+strings.Repeat("x", 64<<10)+`"]}`), 42209},
		{register, request(`"int"` + strings.Repeat(" ", 1<<20)), 42209},
		{register, strings.Repeat(" ", 4<<20+1), 413},
		{register + "?format=logical", order(), 42205},
		{register + "?findTags=PII", order(), 42205},
		{"POST /subjects/:.staging:s/versions", order(), 42208},
		{"POST /subjects/:.:/versions", order(), 42208},
		{"POST /subjects/a%00b/versions", order(), 42208},
		{"POST /subjects/" + strings.Repeat("s", 1001) + "/versions", order(), 42208},
		{"PUT /config/s", `{"alias":"t"}`, 42205},
		{"PUT /config/s", `{"compatibility":"NONE","validateFields":true}`, 42205},
	} {
		a.refuses(each.line, each.body, each.code)
	}
	assert.Equal(t, http.StatusUnsupportedMediaType, a.send(register, order(), "Content-Type", "text/plain").Code)
	a.answers("GET /subjects?deleted=true", "", "[]")
	a.refuses("GET /config/s", "", 40408)

	assert.Equal(t, "application/vnd.schemaregistry.v1+json", a.send("GET /subjects", "").Header().Get("Content-Type"))
	assert.Equal(t, "application/json", a.send("GET /missing", "", "Accept", "application/json").Header().Get("Content-Type"))
}

func TestARegistryThatAsksNobodyToSignInIsClosedToOtherSitesAndOnASecuredBroker(t *testing.T) {
	a := onSQLite(t)
	const register = "POST /subjects/s/versions"
	assert.Equal(t, http.StatusForbidden, a.send(register, order(), "Origin", "http://other.test").Code)
	// The requests' Host is example.com, so this is a page whose own name leads to the registry.
	assert.Equal(t, http.StatusForbidden, a.send(register, order(), "Origin", "http://example.com").Code)
	for _, options := range []registry.Options{{Exposed: true}, {Users: brokerUsers{hasACLs: true}}} {
		closed := newAPI(t, a.catalog, options)
		closed.refuses(register, order(), 40301)
		closed.refuses("GET /subjects", "", 40301)
	}
	a.answers("GET /subjects", "", "[]")

	known := newAPI(t, a.catalog, registry.Options{Hosts: []string{"example.com"}})
	assert.Equal(t, http.StatusOK, known.send(register, order(), "Origin", "http://example.com").Code)
}

func TestASubjectIsATopicToTheACLs(t *testing.T) {
	for subject, topic := range map[string]string{
		"orders-key":        "orders",
		"orders-value":      "orders",
		"orders-key-value":  "orders-key",
		"orders-shop.Order": "orders-shop.Order",
		"-value":            "-value",
	} {
		assert.Equal(t, auth.Topic(topic), registry.Resource(subject))
	}
}

func FuzzARequestIsNeverTheBrokersFault(f *testing.F) {
	f.Add(order("a:int"))
	f.Add(request(record("Order", "a:Order?"), refersTo("A", "s", -1), `"version":-1`))
	f.Add(`{"metadata":{"tags":{"a":null},"properties":{"b":null,"confluent:version":1}},"id":-1}`)
	f.Add(`{"compatibility":null,"normalize":null,"overrideMetadata":{},"mode":"readwrite"}`)
	f.Add(`null`)
	a := onSQLite(f)
	f.Fuzz(func(t *testing.T, body string) {
		for _, line := range []string{"POST /subjects/s/versions", "POST /subjects/s", "PUT /config/s", "PUT /mode/t"} {
			response := a.send(line, body)
			require.Less(t, response.Code, http.StatusInternalServerError, "%s: %s", line, response.Body)
		}
	})
}
