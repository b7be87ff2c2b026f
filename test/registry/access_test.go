package registry_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/yarder-project/yarder/internal/broker/registry"
	"github.com/yarder-project/yarder/test/issuer"
	"github.com/yarder-project/yarder/test/rig"
)

// password is that of every user.
const password = "open-sesame"

// A secured broker has the users admin and user, of whom only the first has any right. It has one subject, and the word
// "private" is in that subject's name and in its schema.
type secured struct {
	broker
	t     *testing.T
	admin *sr.Client
	guid  string
}

var privateSchema = recordWith("private", "int")

func serveSecured(t *testing.T, flags ...string) secured {
	users := filepath.Join(t.TempDir(), "users")
	require.NoError(t, os.WriteFile(users, fmt.Appendf(nil, "admin=%[1]s\nuser=%[1]s\n", password), 0o600))
	b := serve(t, append(flags, "--sasl", "PLAIN", "--sasl-users", users, "--super-user", "User:admin", "--http-auth")...)
	s := secured{broker: b, t: t, admin: b.registry(t, sr.BasicAuth("admin", password))}
	create(t, s.admin, "private-value", privateSchema)

	var answer struct{ GUID string }
	require.NoError(t, json.Unmarshal([]byte(s.send(basic("admin", password), "GET /schemas/ids/1").body), &answer))
	s.guid = answer.GUID
	return s
}

func basic(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

type reply struct {
	status int
	body   string
}

// send has a body that every route takes.
func (s secured) send(authorization, line string) reply {
	method, path, _ := strings.Cut(line, " ")
	body := fmt.Sprintf(`{"schema":%q,"compatibility":"NONE","mode":"READWRITE"}`, privateSchema.Schema)
	request, err := http.NewRequestWithContext(rig.Patient(s.t), method, s.url+path, strings.NewReader(body))
	require.NoError(s.t, err)
	request.Header.Set("Authorization", authorization)
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return reply{status: response.StatusCode, body: string(answer)}
}

// walk asks for every route in the router's own table, and returns the replies by their patterns.
func (s secured) walk(authorization string) map[string]reply {
	fill := strings.NewReplacer("{$}", "", "{subject}", "private-value", "{version}", "1", "{id}", "1", "{guid}", s.guid)
	replies := map[string]reply{}
	var mu sync.Mutex
	// They are sent together, since the answer to each wrong password is delayed.
	var requests sync.WaitGroup
	defer requests.Wait()
	for _, pattern := range registry.Patterns() {
		line := fill.Replace(pattern)
		require.NotContains(s.t, line, "{", "give the walk a value for this wildcard")
		requests.Go(func() {
			r := s.send(authorization, line)
			mu.Lock()
			defer mu.Unlock()
			replies[pattern] = r
		})
	}
	return replies
}

// admitted returns the patterns of the routes that have not refused the client itself.
func admitted(replies map[string]reply) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(replies)), func(pattern string) bool {
		return replies[pattern].status == http.StatusUnauthorized || replies[pattern].status == http.StatusForbidden
	})
}

func (s secured) allow(acl *kadm.ACLBuilder, operation kadm.ACLOperation) {
	admin := kadm.NewClient(s.kafka(s.t, kgo.SASL(plain.Auth{User: "admin", Pass: password}.AsMechanism())))
	acl.Allow("User:user").Operations(operation).ResourcePatternType(kadm.ACLPatternLiteral)
	results, err := admin.CreateACLs(rig.Patient(s.t), acl)
	require.NoError(s.t, err)
	require.NoError(s.t, results[0].Err)
}

// anyUsersRoutes show nothing, or only what the user may see.
var anyUsersRoutes = []string{
	"GET /{$}", "POST /{$}", "GET /contexts", "GET /schemas/types", "GET /v1/metadata/id", "GET /v1/metadata/version",
	"GET /subjects", "GET /schemas",
}

func TestEveryRouteRefusesStrangersAndUsersWithoutRights(t *testing.T) {
	t.Parallel()
	tokens := issuer.Start(t)
	s := serveSecured(t, append(tokens.Flags(), "--sasl", "OAUTHBEARER")...)
	state := func() (replies []reply) {
		for _, path := range []string{"/schemas?deleted=true", "/config", "/mode", "/config/private-value", "/mode/private-value"} {
			replies = append(replies, s.send(basic("admin", password), "GET "+path))
		}
		return replies
	}
	before := state()

	for _, stranger := range []string{"", basic("admin", "wrong-secret"), basic("nobody", password), "Bearer wrong-secret", "Digest admin"} {
		for pattern, r := range s.walk(stranger) {
			assert.Equal(t, http.StatusUnauthorized, r.status, "%s with %q", pattern, stranger)
			assert.NotContains(t, r.body, "private", pattern)
		}
	}
	for _, user := range []string{basic("user", password), "Bearer " + tokens.Token("user")} {
		replies := s.walk(user)
		assert.ElementsMatch(t, anyUsersRoutes, admitted(replies))
		for pattern, r := range replies {
			// A refusal may repeat the topic that the request named.
			assert.NotContains(t, strings.ReplaceAll(r.body, "TOPIC private.", ""), "private", pattern)
		}
	}
	assert.Equal(t, before, state())

	assert.ElementsMatch(t, registry.Patterns(), admitted(s.walk("Bearer "+tokens.Token("admin"))))
	assert.NotContains(t, s.Log(), "wrong-secret")
	assert.NotContains(t, s.Log(), password)
}

func TestEachRightOpensOnlyItsOwnRoutes(t *testing.T) {
	t.Parallel()
	s := serveSecured(t)
	want := slices.Clone(anyUsersRoutes)
	opens := func(acl *kadm.ACLBuilder, operation kadm.ACLOperation, patterns ...string) {
		t.Helper()
		s.allow(acl, operation)
		want = append(want, patterns...)
		assert.ElementsMatch(t, want, admitted(s.walk(basic("user", password))), operation)
	}
	topic := func() *kadm.ACLBuilder { return kadm.NewACLs().Topics("private") }

	opens(kadm.NewACLs().Topics("private-value"), kadm.OpAll)
	opens(topic(), kadm.OpRead,
		"GET /schemas/ids/{id}", "GET /schemas/ids/{id}/schema", "GET /schemas/ids/{id}/subjects", "GET /schemas/ids/{id}/versions",
		"GET /schemas/guids/{guid}", "GET /schemas/guids/{guid}/ids",
		"POST /subjects/{subject}", "GET /subjects/{subject}/metadata", "GET /subjects/{subject}/versions",
		"GET /subjects/{subject}/versions/{version}", "GET /subjects/{subject}/versions/{version}/schema",
		"GET /subjects/{subject}/versions/{version}/referencedby",
		"POST /compatibility/subjects/{subject}/versions", "POST /compatibility/subjects/{subject}/versions/{version}")
	opens(topic(), kadm.OpWrite, "POST /subjects/{subject}/versions")
	opens(topic(), kadm.OpDescribeConfigs, "GET /config/{subject}", "GET /mode/{subject}")
	opens(topic(), kadm.OpAlterConfigs, "PUT /config/{subject}", "DELETE /config/{subject}", "PUT /mode/{subject}", "DELETE /mode/{subject}")
	opens(kadm.NewACLs().Clusters(), kadm.OpDescribeConfigs, "GET /config", "GET /mode")
	opens(kadm.NewACLs().Clusters(), kadm.OpAlterConfigs, "PUT /config", "DELETE /config", "PUT /mode", "DELETE /mode")
	opens(topic(), kadm.OpDelete, "DELETE /subjects/{subject}", "DELETE /subjects/{subject}/versions/{version}")
	assert.ElementsMatch(t, registry.Patterns(), want)
}

func TestTheRightsToOneTopicReachNoOtherByReferencesSharedIDsOrImports(t *testing.T) {
	t.Parallel()
	s := serveSecured(t)
	ctx := t.Context()
	user := s.registry(t, sr.BasicAuth("user", password))
	s.allow(kadm.NewACLs().Topics("own"), kadm.OpAll)
	referringTo := func(subject, name string) sr.Schema {
		return sr.Schema{Schema: `["null","R"]`, References: []sr.SchemaReference{{Name: name, Subject: subject, Version: 1}}}
	}

	_, err := user.CreateSchema(ctx, "own-value", referringTo("private-value", "R"))
	requireCode(t, 40301, err)
	create(t, s.admin, "own", referringTo("private-value", "R"))
	_, err = user.CreateSchema(ctx, "own-value", referringTo("own", "Union"))
	requireCode(t, 40301, err)
	assert.Equal(t, http.StatusForbidden, s.send(basic("user", password), "GET /subjects/own/versions/1?format=resolved").status)

	require.Equal(t, 1, create(t, user, "own-key", privateSchema).ID)
	for _, path := range []string{"/schemas/ids/1?subject=private-value", "/schemas/ids/1/versions", "/schemas/ids/1/subjects", "/subjects"} {
		r := s.send(basic("user", password), "GET "+path)
		assert.Contains(t, r.body, "own-key", path)
		assert.NotContains(t, r.body, "private-value", path)
	}

	require.NoError(t, user.SetMode(ctx, sr.ModeImport, "own-value")[0].Err)
	_, err = user.RegisterSchema(ctx, "own-value", recordWith("imported", "int"), 500, 1)
	requireCode(t, 40301, err)
	s.allow(kadm.NewACLs().Clusters(), kadm.OpAlterConfigs)
	id, err := user.RegisterSchema(ctx, "own-value", recordWith("imported", "int"), 500, 1)
	require.NoError(t, err)
	assert.Equal(t, 500, id)
}
