package console_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/yarder-project/yarder/internal/broker/console"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/rig"
)

func isIceberg(pattern string) bool { return strings.Contains(pattern, " /iceberg/") }

// pagePatterns are the routes that walk asks for. walkIceberg asks for all the others.
func pagePatterns() []string { return slices.DeleteFunc(console.Patterns(), isIceberg) }

const (
	tableRoute   = "/iceberg/v1/namespaces/{namespace}/tables/{table}"
	privateTable = "/iceberg/v1/namespaces/default/tables/" + privateTopic
)

var (
	openIcebergRoutes = []string{"GET /iceberg/v1/config", "GET /iceberg/v1/namespaces"}
	tableReaderRoutes = append([]string{
		"GET /iceberg/v1/namespaces/{namespace}", "HEAD /iceberg/v1/namespaces/{namespace}",
		"GET /iceberg/v1/namespaces/{namespace}/tables",
		"GET " + tableRoute, "HEAD " + tableRoute, "POST " + tableRoute + "/metrics",
	}, openIcebergRoutes...)
)

func walkIceberg(t *testing.T, web webClient) map[string]reply {
	fill := strings.NewReplacer("{namespace}", "default", "{table}", privateTopic)
	replies := map[string]reply{}
	var mu sync.Mutex
	var requests sync.WaitGroup
	defer requests.Wait()
	for _, pattern := range console.Patterns() {
		if !isIceberg(pattern) {
			continue
		}
		method, path, _ := strings.Cut(fill.Replace(pattern), " ")
		require.NotContains(t, path, "{", "give the walk a value for this wildcard")
		requests.Go(func() {
			r := web.send(t, method, path, nil)
			if r.status >= http.StatusBadRequest && method != http.MethodHead {
				var refusal struct{ Error struct{ Code int } }
				assert.NoError(t, json.Unmarshal([]byte(r.body), &refusal), pattern)
				assert.Equal(t, r.status, refusal.Error.Code, pattern)
			}
			mu.Lock()
			defer mu.Unlock()
			replies[pattern] = r
		})
	}
	return replies
}

func (k kafka) setTable(enable string) {
	change := []kadm.AlterConfig{{Name: topic.TableEnable, Value: &enable}}
	results, err := k.admin.AlterTopicConfigs(rig.Patient(k.t), change, privateTopic)
	require.NoError(k.t, err)
	require.NoError(k.t, results[0].Err)
}

func TestATableIsShownOnlyToThoseWhoMayReadItsTopic(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, securedFlags(t, "--http-auth", "--console-writes")...)
	k := plant(t, broker, asAdmin())
	k.setTable("true")
	web := webOf(broker)
	admin := web.as("admin", password)
	admin.await(t, privateTable, "metadata-location")

	for _, stranger := range []webClient{web, web.as("admin", "wrong-secret"), web.with("Authorization", "Bearer wrong-secret")} {
		for pattern, r := range walkIceberg(t, stranger) {
			assert.Equal(t, http.StatusUnauthorized, r.status, pattern)
			assert.NotContains(t, r.body, "private", pattern)
		}
	}

	reader := web.as("reader", password)
	allow := func(operation kadm.ACLOperation) {
		acl := kadm.NewACLs().Topics(privateTopic).Allow("User:reader").Operations(operation).ResourcePatternType(kadm.ACLPatternLiteral)
		results, err := k.admin.CreateACLs(rig.Patient(t), acl)
		require.NoError(t, err)
		require.NoError(t, results[0].Err)
	}
	allow(kadm.OpDescribe)
	for _, user := range []webClient{web.as("outsider", password), reader} {
		replies := walkIceberg(t, user)
		assert.ElementsMatch(t, openIcebergRoutes, served(replies))
		assert.JSONEq(t, `{"namespaces": [], "next-page-token": null}`, replies["GET /iceberg/v1/namespaces"].body)
		for pattern, r := range replies {
			assert.NotContains(t, r.body, "private", pattern)
			assert.NotContains(t, r.body, broker.DataDir(), pattern)
		}
		assert.Equal(t, http.StatusForbidden, user.get(t, privateTable+"-not").status)
	}

	// Only the right to delete the topic drops the table, and only once the topic no longer writes to it.
	allow(kadm.OpRead)
	assert.Contains(t, admin.send(t, http.MethodDelete, privateTable, nil).body, topic.TableEnable)
	k.setTable("false")
	assert.ElementsMatch(t, tableReaderRoutes, served(walkIceberg(t, reader)))
	allow(kadm.OpDelete)
	rig.Eventually(t, func(t *assert.CollectT) {
		// A commit that was under way may make a first try fail.
		assert.Equal(t, http.StatusNoContent, reader.send(t, http.MethodDelete, privateTable, nil).status)
	})
}

func TestABrokerWithACLsShowsNoTableOnAnOpenListener(t *testing.T) {
	t.Parallel()
	for pattern, r := range walkIceberg(t, webOf(rig.Serve(t, securedFlags(t)...))) {
		assert.Equal(t, http.StatusForbidden, r.status, pattern)
		if !strings.HasPrefix(pattern, http.MethodHead) {
			assert.Contains(t, r.body, "Add --http-auth", pattern)
		}
	}
}

func TestNoTableIsDroppedWithoutConsoleWrites(t *testing.T) {
	t.Parallel()
	r := webOf(rig.Serve(t)).send(t, http.MethodDelete, privateTable, nil)
	assert.Equal(t, http.StatusForbidden, r.status)
	assert.Contains(t, r.body, "--console-writes")
}
