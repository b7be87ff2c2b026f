package cluster_test

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
)

// The test in this file sends every API, in every version, to every kind of listener, as a user who has no rights.
// The requests are built by reflection, so that an API which is added later is covered without a change here.

const (
	// target is the name of the topic, the group and the transactional id. Whatever they hold has the word "secret" in it.
	target = "target"
	// secretSetting is the topic's retention.ms, which has to be a number.
	secretSetting = "987654321"
)

// fieldValues has the values that requests need in order to take effect, by the names of kmsg's fields.
type fieldValues map[string]any

func newFieldValues() fieldValues {
	return fieldValues{
		// Records.
		"Acks":               -1,
		"Records":            plain("planted").Bytes(),
		"MaxBytes":           1 << 20,
		"PartitionMaxBytes":  1 << 20,
		"CurrentLeaderEpoch": -1,
		"Timestamp":          -1,
		"Offset":             1,

		// Topics, their settings and the cluster.
		"NumPartitions":                      1,
		"ReplicationFactor":                  1,
		"ReplicaAssignment":                  []kmsg.CreateTopicsRequestTopicReplicaAssignment(nil),
		"Count":                              9,
		"AllowAutoTopicCreation":             true,
		"IncludeTopicAuthorizedOperations":   true,
		"IncludeClusterAuthorizedOperations": true,
		"IncludeAuthorizedOperations":        true,
		"EndpointType":                       1,
		"ConfigNames":                        []string(nil),
		"Name":                               "retention.ms",
		"Value":                              "1",

		// Groups and transactions.
		"SessionTimeoutMillis":     tenMinutes,
		"RebalanceTimeoutMillis":   1,
		"Generation":               1,
		"TransactionTimeoutMillis": tenMinutes,
		"ProducerID":               1,
		"DurationFilterMillis":     -1,

		// ACLs and users. A topic has the same ResourceType in requests for settings.
		"ResourceType":        kmsg.ACLResourceTypeTopic,
		"ResourcePatternType": kmsg.ACLResourcePatternTypeLiteral,
		"Principal":           "User:nobody",
		"Host":                "*",
		"Operation":           kmsg.ACLOperationAll,
		"PermissionType":      kmsg.ACLPermissionTypeAllow,
		"Mechanism":           int8(1),
		"Iterations":          4096,
		"SaltedPassword":      make([]byte, 32),
	}
}

// fill sets the field v, which has this name, and all that is inside it. Any string without a value of its own becomes target.
// If specific is true, each list gets one element. Otherwise lists and pointers stay null, which asks for all there is.
func (f fieldValues) fill(v reflect.Value, name string, specific bool) {
	if value := reflect.ValueOf(f[name]); value.IsValid() && value.CanConvert(v.Type()) {
		v.Set(value.Convert(v.Type()))
		return
	}
	switch v.Kind() {
	case reflect.String:
		v.SetString(target)
	case reflect.Pointer:
		if specific && name != "InstanceID" && name != "TransactionalIDPattern" {
			v.Set(reflect.New(v.Type().Elem()))
			f.fill(v.Elem(), name, specific)
		}
	case reflect.Slice:
		if needsElement(name, specific) {
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			f.fill(v.Index(0), name, specific)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				f.fill(value, field.Name, specific)
			}
		}
	}
}

// needsElement reports whether the list of this name gets an element.
func needsElement(name string, specific bool) bool {
	switch {
	case name == "Filters", name == "Groups", name == "GroupIDs":
		// Without these, a request would ask for nothing.
		return true
	case strings.Contains(name, "Filter"):
		// Any other filter would hide what the request lists.
		return false
	}
	return specific
}

// everyRequest returns two requests for each advertised API and version: one that names the target, and one that asks for all.
// It leaves out the APIs that come before a client has signed in.
func (f fieldValues) everyRequest(t *testing.T, wire *rig.Wire) []kmsg.Request {
	var requests []kmsg.Request
	for _, api := range rig.Ask[*kmsg.ApiVersionsResponse](t, wire, &kmsg.ApiVersionsRequest{}).ApiKeys {
		key := kmsg.Key(api.ApiKey)
		oldest := api.MinVersion
		switch key {
		case kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate:
			continue
		case kmsg.Produce:
			// Like Kafka, Yarder advertises older versions of Produce than it serves.
			oldest = max(oldest, 3)
		}
		for version := oldest; version <= api.MaxVersion; version++ {
			for _, specific := range []bool{true, false} {
				request := key.Request()
				f.fill(reflect.ValueOf(request).Elem(), "", specific)
				request.SetVersion(version)
				requests = append(requests, request)
			}
		}
	}
	return requests
}

// plantSecrets makes one of every kind of resource, and returns the ids of the topic, the group's member and the producer.
func plantSecrets(t *testing.T, wire *rig.Wire) (topicID [16]byte, member string, producer int64) {
	topicID = createTopic(t, wire, target, 1).TopicID
	require.Zero(t, produce(t, wire, produceRequest(target, 0, plain("secret record"))).ErrorCode)

	// The group's protocol is named "retention.ms", because fieldValues puts that into every field called Name.
	joined := rig.Ask[*kmsg.JoinGroupResponse](t, wire, &kmsg.JoinGroupRequest{
		Version:              3,
		Group:                target,
		SessionTimeoutMillis: tenMinutes,
		ProtocolType:         target,
		Protocols:            []kmsg.JoinGroupRequestProtocol{{Name: "retention.ms", Metadata: []byte("secret")}},
	})
	register := &kmsg.InitProducerIDRequest{TransactionalID: new(target), TransactionTimeoutMillis: tenMinutes}
	producer = rig.Ask[*kmsg.InitProducerIDResponse](t, wire, register).ProducerID
	require.Positive(t, producer)

	values := newFieldValues()
	values["MemberID"] = joined.MemberID
	values["ProducerID"] = producer
	values["MemberAssignment"] = []byte("secret")
	values["Metadata"] = "secret"
	values["Principal"] = "User:secret"
	values["Protocol"] = "retention.ms"
	values["Value"] = secretSetting
	values["Deletions"] = []kmsg.AlterUserSCRAMCredentialsRequestDeletion(nil)
	requests := []kmsg.Request{
		&kmsg.SyncGroupRequest{Version: 3},
		&kmsg.OffsetCommitRequest{Version: 8},
		&kmsg.AddPartitionsToTxnRequest{Version: 3},
		&kmsg.IncrementalAlterConfigsRequest{},
		&kmsg.CreateACLsRequest{Version: 3},
		&kmsg.AlterUserSCRAMCredentialsRequest{},
	}
	for _, request := range requests {
		values.fill(reflect.ValueOf(request).Elem(), "", true)
		response := rig.Ask[kmsg.Response](t, wire, request)
		require.NotRegexp(t, `ErrorCode:[^0]`, fmt.Sprintf("%+v", response), "%T", request)
	}
	return topicID, joined.MemberID, producer
}

// dump returns every row of the catalog that does not change by itself.
func dump(t *testing.T, database string) (rows []string) {
	conn, err := pgx.Connect(t.Context(), database)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	texts := func(query string) []string {
		result, _ := conn.Query(t.Context(), query)
		found, err := pgx.CollectRows(result, pgx.RowTo[string])
		require.NoError(t, err)
		return found
	}

	const tables = `
		SELECT tablename FROM pg_tables
		WHERE schemaname = 'public' AND tablename NOT IN ('brokers', 'changes', 'ownership', 'outbox', 'journal', 'journal_objects')
		ORDER BY 1`
	for _, table := range texts(tables) {
		rows = append(rows, texts(fmt.Sprintf("SELECT '%s' || (to_jsonb(x) - 'lease')::text FROM %[1]s x ORDER BY 1", table))...)
	}
	// This counter follows the table changes, whose rows are removed as they age.
	return slices.DeleteFunc(rows, func(row string) bool { return strings.Contains(row, `"name": "trimmed"`) })
}

// rawAnswer sends a request and returns the bytes of its response.
func rawAnswer(t *testing.T, wire *rig.Wire, request kmsg.Request) []byte {
	require.NoError(t, wire.Send(request))
	answer, err := wire.Receive()
	require.NoError(t, err, "%T", request)
	return answer
}

// assertTellsNone checks that the response to a request has none of the secrets, other than those that the request itself has.
func assertTellsNone(t *testing.T, wire *rig.Wire, request kmsg.Request, secrets []string) {
	answer := rawAnswer(t, wire, request)
	sent := request.AppendTo(nil)
	for _, secret := range secrets {
		if !bytes.Contains(sent, []byte(secret)) {
			assert.False(t, bytes.Contains(answer, []byte(secret)), "version %d of %T tells %q", request.GetVersion(), request, secret)
		}
	}
}

// isDenial reports whether a response has an authorization error anywhere in it.
func isDenial(response kmsg.Response) bool {
	denials := []*kerr.Error{
		kerr.TopicAuthorizationFailed,
		kerr.GroupAuthorizationFailed,
		kerr.ClusterAuthorizationFailed,
		kerr.TransactionalIDAuthorizationFailed,
	}
	text := fmt.Sprintf("%+v", response)
	return slices.ContainsFunc(denials, func(e *kerr.Error) bool { return strings.Contains(text, fmt.Sprint("ErrorCode:", e.Code, " ")) })
}

// sortHarmlessFirst puts requests in the reverse order of their names, so that those which list come before those which delete.
// CreateACLs comes last, because it gives rights to the user who had none.
func sortHarmlessFirst(requests []kmsg.Request) {
	rank := func(request kmsg.Request) string {
		if request.Key() == kmsg.CreateACLs.Int16() {
			return ""
		}
		return kmsg.NameForKey(request.Key())
	}
	slices.SortStableFunc(requests, func(a, b kmsg.Request) int { return strings.Compare(rank(b), rank(a)) })
}

// assertRefusesAll checks what a listener does with the requests of a client that has no rights, and of strangers.
func assertRefusesAll(t *testing.T, e entrance, requests []kmsg.Request, secrets []string) {
	denied := map[int16]bool{}
	for _, request := range requests {
		// A TLS handshake is slow, so on those listeners strangers try only one version of each API.
		if _, tried := denied[request.Key()]; !tried || !e.usesTLS() {
			e.requireTurnsStrangersAway(t, request)
		}
		assertTellsNone(t, e.nobody, request, secrets)
		response := rig.Ask[kmsg.Response](t, e.nobody, request)
		denied[request.Key()] = denied[request.Key()] || isDenial(response)
	}
	// These APIs leave out what the client may not see. Every other refuses.
	filtering := []kmsg.Key{kmsg.ListGroups, kmsg.ListTransactions, kmsg.DescribeCluster}
	for key, refused := range denied {
		assert.NotEqual(t, slices.Contains(filtering, kmsg.Key(key)), refused, "%s on %s", kmsg.NameForKey(key), e.name)
	}
}

func TestNoAPITellsOrChangesAnythingForAClientWithoutTheRight(t *testing.T) {
	t.Parallel()
	database := rig.NewDatabase(t)
	entrances, admin := serveEveryKindOfListener(t, database)
	nobody := entrances[0].nobody
	values := newFieldValues()

	// A client that knows only names gets the same answers before and after the resources exist.
	empty := dump(t, database)
	byName := values.everyRequest(t, nobody)
	whileEmpty := map[string][][]byte{}
	for _, e := range entrances {
		for _, request := range byName {
			whileEmpty[e.name] = append(whileEmpty[e.name], rawAnswer(t, e.nobody, request))
		}
	}
	require.Equal(t, empty, dump(t, database))

	topicID, member, producer := plantSecrets(t, admin)
	before := dump(t, database)
	for _, e := range entrances {
		for i, request := range byName {
			assert.Equal(t, whileEmpty[e.name][i], rawAnswer(t, e.nobody, request),
				"on %s, version %d of %T answers as if nothing were there", e.name, request.GetVersion(), request)
		}
	}

	// A client that has also come by those ids learns nothing more, and changes nothing.
	values["TopicID"] = topicID
	values["MemberID"] = member
	values["ProducerID"] = producer
	byID := values.everyRequest(t, nobody)
	secrets := []string{"secret", secretSetting, target, member, string(topicID[:])}
	for _, e := range entrances {
		assertRefusesAll(t, e, byID, secrets)
	}
	require.Equal(t, before, dump(t, database))

	// The same requests do take effect for a client with the right, so the checks above were not vacuous.
	sortHarmlessFirst(byID)
	differs := map[int16]bool{}
	for _, request := range byID {
		if differs[request.Key()] {
			continue
		}
		toNobody := rawAnswer(t, nobody, request)
		toAdmin := rawAnswer(t, admin, request)
		differs[request.Key()] = !bytes.Equal(toNobody, toAdmin)
	}
	for key, differed := range differs {
		assert.True(t, differed, kmsg.NameForKey(key))
	}
	assert.NotEqual(t, before, dump(t, database))
}
