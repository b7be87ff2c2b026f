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

// Every kind of resource has this name, and whatever it holds has the word secret in it.
const target = "target"

// An aim is what a request needs to take effect, by the names of kmsg's fields.
type aim map[string]any

// fill gives a request one of everything. With lists false, its lists stay null, which asks for all there is.
func (a aim) fill(v reflect.Value, name string, lists bool) {
	if value := reflect.ValueOf(a[name]); value.IsValid() && value.CanConvert(v.Type()) {
		v.Set(value.Convert(v.Type()))
		return
	}
	switch v.Kind() {
	case reflect.String:
		v.SetString(target)
	case reflect.Pointer:
		if name != "InstanceID" && name != "TransactionalIDPattern" && lists {
			v.Set(reflect.New(v.Type().Elem()))
			a.fill(v.Elem(), name, lists)
		}
	case reflect.Slice:
		if lists && !strings.Contains(name, "Filter") || name == "Filters" || name == "Groups" {
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			a.fill(v.Index(0), name, lists)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				a.fill(value, field.Name, lists)
			}
		}
	}
}

func newAim() aim {
	return aim{
		"Acks": -1, "Records": plain("planted").Bytes(), "MaxBytes": 1 << 20, "PartitionMaxBytes": 1 << 20, "CurrentLeaderEpoch": -1, "Timestamp": -1,
		"NumPartitions": 1, "ReplicationFactor": 1, "ReplicaAssignment": []kmsg.CreateTopicsRequestTopicReplicaAssignment(nil), "Count": 9, "Offset": 1,
		"AllowAutoTopicCreation": true, "IncludeTopicAuthorizedOperations": true, "IncludeClusterAuthorizedOperations": true, "IncludeAuthorizedOperations": true,
		"EndpointType": 1, "DurationFilterMillis": -1, "ConfigNames": []string(nil), "Name": "retention.ms", "Value": "1",
		"SessionTimeoutMillis": 600_000, "RebalanceTimeoutMillis": 1, "TransactionTimeoutMillis": 600_000, "Generation": 1, "ProducerID": 1,
		"ResourceType": 2, "ResourcePatternType": 3, "Principal": "User:nobody", "Host": "*", "Operation": 2, "PermissionType": 3,
		"Mechanism": int8(1), "Iterations": 4096, "SaltedPassword": make([]byte, 32),
	}
}

// walk returns requests of every advertised API and version, but those that come before a client is known.
func (a aim) walk(t *testing.T, w *rig.Wire) (requests []kmsg.Request) {
	for _, api := range rig.Ask[*kmsg.ApiVersionsResponse](t, w, &kmsg.ApiVersionsRequest{}).ApiKeys {
		key := kmsg.Key(api.ApiKey)
		for version := max(api.MinVersion, map[kmsg.Key]int16{kmsg.Produce: 3}[key]); version <= api.MaxVersion; version++ {
			for _, lists := range []bool{true, false} {
				if request := key.Request(); key != kmsg.ApiVersions && key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate {
					a.fill(reflect.ValueOf(request).Elem(), "", lists)
					request.SetVersion(version)
					requests = append(requests, request)
				}
			}
		}
	}
	return requests
}

func signIn(t *testing.T, address, user string) *rig.Wire {
	w := rig.Dial(t, address)
	require.Zero(t, rig.Ask[*kmsg.SASLHandshakeResponse](t, w, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}).ErrorCode)
	require.Zero(t, rig.Ask[*kmsg.SASLAuthenticateResponse](t, w, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: fmt.Appendf(nil, "\x00%s\x00%[1]s-hunter2", user)}).ErrorCode)
	return w
}

// plantSecrets makes one of everything, and returns the topic's id and the group's member.
func plantSecrets(t *testing.T, w *rig.Wire) (topicID [16]byte, member string) {
	topicID = create(t, w, target, 1).TopicID
	require.Zero(t, produce(t, w, produceRequest(target, 0, plain("secret record"))).ErrorCode)
	joined := rig.Ask[*kmsg.JoinGroupResponse](t, w, &kmsg.JoinGroupRequest{
		Version: 3, Group: target, SessionTimeoutMillis: 600_000, ProtocolType: target, Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "retention.ms", Metadata: []byte("secret")}},
	})
	a := newAim()
	a["MemberID"], a["MemberAssignment"], a["Metadata"], a["Principal"], a["Protocol"] = joined.MemberID, []byte("secret"), "secret", "User:secret", "retention.ms"
	a["Value"], a["Deletions"] = "987654321", []kmsg.AlterUserSCRAMCredentialsRequestDeletion(nil)
	require.EqualValues(t, 1, rig.Ask[*kmsg.InitProducerIDResponse](t, w, &kmsg.InitProducerIDRequest{TransactionalID: new(target), TransactionTimeoutMillis: 600_000}).ProducerID)
	for _, request := range []kmsg.Request{
		&kmsg.SyncGroupRequest{Version: 3}, &kmsg.OffsetCommitRequest{Version: 8}, &kmsg.AddPartitionsToTxnRequest{Version: 3},
		&kmsg.IncrementalAlterConfigsRequest{}, &kmsg.CreateACLsRequest{Version: 3}, &kmsg.AlterUserSCRAMCredentialsRequest{},
	} {
		a.fill(reflect.ValueOf(request).Elem(), "", true)
		require.NotRegexp(t, `ErrorCode:[^0]`, fmt.Sprintf("%+v", rig.Ask[kmsg.Response](t, w, request)), "%T", request)
	}
	return topicID, joined.MemberID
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
	for _, table := range texts("SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename NOT IN ('brokers', 'ownership') ORDER BY 1") {
		rows = append(rows, texts(fmt.Sprintf("SELECT '%s' || (to_jsonb(x) - 'lease')::text FROM %[1]s x ORDER BY 1", table))...)
	}
	return rows
}

func TestNoAPITellsOrChangesAnythingForAClientWithoutTheRight(t *testing.T) {
	t.Parallel()
	database := rig.NewDatabase(t)
	address := rig.NewCluster(t, rig.Fake, database, append(saslFlags(t), "--group-initial-delay=0s")...).Grow("").Brokers[0].Address
	nobody, admin, a := signIn(t, address, "nobody"), signIn(t, address, "admin"), newAim()
	answerTo := func(w *rig.Wire, request kmsg.Request) []byte {
		require.NoError(t, w.Send(request))
		answer, err := w.Receive()
		require.NoError(t, err, "%T", request)
		return answer
	}
	empty, byName := dump(t, database), a.walk(t, nobody)
	var ofNothing [][]byte
	for _, request := range byName {
		ofNothing = append(ofNothing, answerTo(nobody, request))
	}
	require.Equal(t, empty, dump(t, database))

	topicID, member := plantSecrets(t, admin)
	before := dump(t, database)
	for i, request := range byName {
		assert.Equal(t, ofNothing[i], answerTo(nobody, request), "version %d of %T answers as if nothing were there", request.GetVersion(), request)
	}

	// This client has come by a topic's id and a member's.
	a["TopicID"], a["MemberID"] = topicID, member
	informed, denied := a.walk(t, nobody), map[int16]bool{}
	for _, request := range informed {
		answer, sent := answerTo(nobody, request), request.AppendTo(nil)
		for _, secret := range []string{"secret", "987654321", target, member, string(topicID[:])} {
			assert.False(t, bytes.Contains(answer, []byte(secret)) && !bytes.Contains(sent, []byte(secret)), "version %d of %T tells %q", request.GetVersion(), request, secret)
		}
		described := fmt.Sprintf("%+v", rig.Ask[kmsg.Response](t, nobody, request))
		denied[request.Key()] = denied[request.Key()] || slices.ContainsFunc(
			[]*kerr.Error{kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed},
			func(e *kerr.Error) bool { return strings.Contains(described, fmt.Sprint("ErrorCode:", e.Code, " ")) })

		for _, handshake := range []bool{false, true} {
			stranger := rig.Dial(t, address)
			if handshake {
				rig.Ask[kmsg.Response](t, stranger, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
			}
			require.NoError(t, stranger.Send(request))
			_, err := stranger.Receive()
			require.Error(t, err, "%T is answered before SASL", request)
			require.NoError(t, stranger.Close())
		}
	}
	for key, refused := range denied {
		filters := slices.Contains([]kmsg.Key{kmsg.ListGroups, kmsg.ListTransactions, kmsg.DescribeCluster}, kmsg.Key(key))
		assert.NotEqual(t, filters, refused, kmsg.NameForKey(key))
	}
	require.Equal(t, before, dump(t, database))

	// The same requests do take effect for a client with the right. Those that list come before those that delete,
	// and the one that gives the other client rights comes last.
	differs := map[int16]bool{}
	rank := func(r kmsg.Request) string { return strings.TrimPrefix(kmsg.NameForKey(r.Key()), "CreateACLs") }
	slices.SortStableFunc(informed, func(a, b kmsg.Request) int { return strings.Compare(rank(b), rank(a)) })
	for _, request := range informed {
		differs[request.Key()] = differs[request.Key()] || !bytes.Equal(answerTo(nobody, request), answerTo(admin, request))
	}
	for key, differed := range differs {
		assert.True(t, differed, kmsg.NameForKey(key))
	}
	assert.NotEqual(t, before, dump(t, database))
}
