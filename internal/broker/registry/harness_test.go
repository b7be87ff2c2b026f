package registry_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/registry"
	"github.com/yarder-project/yarder/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// brokerUsers is a broker that has no users, and has ACLs only if it is told so.
type brokerUsers struct {
	registry.Users
	hasACLs bool
}

func (u brokerUsers) Authenticates() bool { return u.hasACLs }

// An api asks a registry with no network between.
type api struct {
	require.TestingT
	catalog *catalog.Catalog
	handler http.Handler
}

func newAPI(t require.TestingT, c *catalog.Catalog, options registry.Options) api {
	if options.Catalog == nil {
		options.Catalog = c
	}
	if options.Users == nil {
		options.Users = brokerUsers{}
	}
	options.Log = slog.New(slog.DiscardHandler)
	options.Metrics = prometheus.NewRegistry()
	return api{TestingT: t, catalog: c, handler: registry.NewHandler(options)}
}

func onSQLite(t testing.TB) api {
	c, err := catalog.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "catalog.sqlite"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return newAPI(t, c, registry.Options{})
}

// onBoth runs a test on SQLite and on PostgreSQL.
func onBoth(t *testing.T, test func(a api)) {
	t.Run("SQLite", func(t *testing.T) { test(onSQLite(t)) })
	t.Run("PostgreSQL", func(t *testing.T) {
		database, err := catalog.ParseDatabase(rig.NewDatabase(t))
		require.NoError(t, err)
		c, err := catalog.OpenPostgres(t.Context(), database)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, c.Close()) })
		test(newAPI(t, c, registry.Options{}))
	})
}

// send takes a line such as "GET /subjects", and headers as names and values in turn.
func (a api) send(line, body string, headers ...string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(line, " ")
	request := httptest.NewRequest(method, path, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response := httptest.NewRecorder()
	a.handler.ServeHTTP(response, request)
	return response
}

// ok returns the answer to a request that must succeed.
func (a api) ok(line, body string) string {
	response := a.send(line, body)
	require.Equal(a, http.StatusOK, response.Code, "%s: %s", line, response.Body)
	return response.Body.String()
}

func (a api) answers(line, body, want string) {
	assert.JSONEq(a, want, a.ok(line, body), line)
}

// refuses requires an error code, with the HTTP status that goes with it, and returns the message.
func (a api) refuses(line, body string, code int) string {
	response := a.send(line, body)
	var got struct {
		Code    int    `json:"error_code"`
		Message string `json:"message"`
	}
	require.NoError(a, json.Unmarshal(response.Body.Bytes(), &got), "%s: %.500s", line, response.Body)
	assert.Equal(a, code, got.Code, "%s: %.500s", line, response.Body)
	assert.Equal(a, fmt.Sprint(code)[:3], fmt.Sprint(response.Code), line)
	return got.Message
}

type version struct {
	ID, Version  int
	GUID, Schema string
	Metadata     struct{ Properties map[string]string }
}

func (a api) version(line, body string) (v version) {
	require.NoError(a, json.Unmarshal([]byte(a.ok(line, body)), &v))
	return v
}

func (a api) register(subject, body string) version {
	return a.version("POST /subjects/"+subject+"/versions", body)
}

// request returns the body of a request with a schema, and more of its members.
func request(text string, members ...string) string {
	quoted, _ := json.Marshal(text)
	return "{" + strings.Join(append(members, `"schema":`+string(quoted)), ",") + "}"
}

// record returns an Avro record. A field is "name:type", and has a default if that ends in a question mark.
func record(name string, fields ...string) string {
	var list []string
	for _, field := range fields {
		fieldName, kind, _ := strings.Cut(field, ":")
		if kind, optional := strings.CutSuffix(kind, "?"); optional {
			list = append(list, fmt.Sprintf(`{"name":%q,"type":["null",%q],"default":null}`, fieldName, kind))
			continue
		}
		list = append(list, fmt.Sprintf(`{"name":%q,"type":%q}`, fieldName, kind))
	}
	return fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, name, strings.Join(list, ","))
}

func order(fields ...string) string { return request(record("Order", fields...)) }

func refersTo(name, subject string, version int) string {
	return fmt.Sprintf(`"references":[{"name":%q,"subject":%q,"version":%d}]`, name, subject, version)
}
