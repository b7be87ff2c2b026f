package carry_test

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/migrate/carry"
	"github.com/yarder-project/yarder/internal/broker/registry"
	"github.com/yarder-project/yarder/internal/kafka/migration"
)

// noUsers is a broker that has neither users nor ACLs.
type noUsers struct{ registry.Users }

func (noUsers) Authenticates() bool { return false }

// An api is a registry, which the test asks with no network between.
type api struct {
	t *testing.T
	http.Handler
}

func newAPI(t *testing.T, c *catalog.Catalog) api {
	options := registry.Options{Catalog: c, Users: noUsers{}, Log: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry()}
	return api{t: t, Handler: registry.NewHandler(options)}
}

// ask takes a line such as "GET /subjects", which must succeed.
func (a api) ask(line, body string) string {
	a.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	response := httptest.NewRecorder()
	a.ServeHTTP(response, httptest.NewRequest(method, path, strings.NewReader(body)))
	require.Equal(a.t, http.StatusOK, response.Code, "%s: %s", line, response.Body)
	return response.Body.String()
}

// register returns the schema's id. The members are added to the request's JSON.
func (a api) register(subject, text string, members ...string) int {
	a.t.Helper()
	members = append(members, fmt.Sprintf(`"schema":%q`, text))
	var answer struct{ ID int }
	require.NoError(a.t, json.Unmarshal([]byte(a.ask("POST /subjects/"+subject+"/versions", "{"+strings.Join(members, ",")+"}")), &answer))
	return answer.ID
}

// everything returns every version, without the times at which they were added.
func (a api) everything() (versions []map[string]any) {
	require.NoError(a.t, json.Unmarshal([]byte(a.ask("GET /schemas?deleted=true", "")), &versions))
	for _, v := range versions {
		delete(v, "ts")
	}
	return versions
}

// record returns an Avro record whose fields are all optional, so that any two of one name are compatible.
func record(name string, fields ...string) string {
	var list []string
	for _, field := range fields {
		list = append(list, fmt.Sprintf(`{"name":%q,"type":"int","default":0}`, field))
	}
	return fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, name, strings.Join(list, ","))
}

const customer = `{"type":"record","name":"Customer","fields":[{"name":"home","type":"Address"}]}`

func refersTo(name, subject string) string {
	return fmt.Sprintf(`"references":[{"name":%q,"subject":%q,"version":1}]`, name, subject)
}

// A pair is a source's registry and Yarder's.
type pair struct {
	t            *testing.T
	source, here api
	catalog      *catalog.Catalog
	address      migration.Registry
	schemas      *carry.Schemas
	requests     atomic.Int64
	// intercept, if set, may answer a request to the source in its place.
	intercept atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
}

func newPair(t *testing.T, here *catalog.Catalog) *pair {
	p := &pair{t: t, source: newAPI(t, newCatalog(t)), here: newAPI(t, here), catalog: here}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, http.MethodGet, r.Method)
		p.requests.Add(1)
		if intercept := p.intercept.Load(); intercept == nil || !(*intercept)(w, r) {
			p.source.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	p.address = migration.Registry{URL: server.URL}
	p.takeOver()
	return p
}

// takeOver goes on as another broker would, which knows only what the catalog does.
func (p *pair) takeOver() {
	schemas, err := carry.NewSchemas(p.address, p.catalog)
	require.NoError(p.t, err)
	p.t.Cleanup(schemas.Close)
	p.schemas = schemas
}

func (p *pair) copy() int {
	p.t.Helper()
	count, err := p.schemas.Copy(p.t.Context())
	require.NoError(p.t, err)
	return count
}

// answer has the source answer a path with a fixed status and body.
func (p *pair) answer(path string, status int, body string) {
	p.intercept.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != path {
			return false
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
		return true
	}))
}

func TestARegistryIsCopiedAndFollowed(t *testing.T) {
	onBoth(t, func(t *testing.T, c *catalog.Catalog) {
		p := newPair(t, c)
		assert.Zero(t, p.copy())

		// The subjects that refer to others come first by name.
		p.source.register("z-address", record("Address"))
		p.source.register("customer", customer, refersTo("Address", "z-address"))
		p.source.register("shop%2Fmoney.proto", `syntax = "proto3"; message Money { int64 cents = 1; }`, `"schemaType":"PROTOBUF"`)
		p.source.register("price", `syntax = "proto3"; import "shop/money.proto"; message Price { Money net = 1; }`,
			`"schemaType":"PROTOBUF"`, refersTo("shop/money.proto", "shop/money.proto"))
		p.source.register("events", `{"type": "object"}`, `"schemaType":"JSON"`, `"metadata":{"properties":{"owner":"ann"}}`)
		first := p.source.register("orders", record("Order"))
		p.source.register("orders", record("Order", "a"))
		p.source.register("returns", record("Order"))
		p.source.register("gone", record("Gone"))
		p.source.ask("DELETE /subjects/orders/versions/2", "")
		p.source.ask("DELETE /subjects/gone", "")
		p.source.ask("PUT /config", `{"compatibility":"FULL"}`)
		p.source.ask("PUT /config/orders", `{"compatibility":"NONE","normalize":true}`)

		assert.Equal(t, 9, p.copy())
		assert.Equal(t, p.source.everything(), p.here.everything())
		for _, line := range []string{"GET /config", "GET /config/orders"} {
			assert.JSONEq(t, p.source.ask(line, ""), p.here.ask(line, ""))
		}
		assert.Equal(t, first, p.here.register("returns", record("Order")), "a producer that has moved registers its schema again")

		// Both what is referred to and what refers to it are deleted, and a mode does not follow.
		p.takeOver()
		p.source.register("orders", record("Order", "b"))
		p.source.ask("DELETE /subjects/price", "")
		p.source.ask("DELETE /subjects/shop%2Fmoney.proto", "")
		p.source.ask("DELETE /config/orders", "")
		p.source.ask("PUT /mode", `{"mode":"READONLY"}`)
		assert.Equal(t, 10, p.copy())
		assert.Equal(t, p.source.everything(), p.here.everything())
		assert.Contains(t, p.here.ask("GET /config/orders?defaultToGlobal=true", ""), "FULL")
		assert.Contains(t, p.here.ask("GET /mode", ""), "READWRITE")
	})
}

func TestChangesMadeHereAreKept(t *testing.T) {
	p := newPair(t, newCatalog(t))
	p.source.register("orders", record("Order"))
	p.source.register("returns", record("Return"))
	p.source.ask("PUT /config/orders", `{"compatibility":"NONE"}`)
	p.copy()

	p.here.register("orders", record("Order", "a"))
	p.here.ask("PUT /config/orders", `{"compatibility":"FULL"}`)
	p.here.ask("DELETE /subjects/returns", "")
	p.here.ask("DELETE /subjects/returns?permanent=true", "")
	want := p.here.everything()

	p.takeOver()
	p.copy()
	assert.Equal(t, want, p.here.everything())
	assert.Contains(t, p.here.ask("GET /config/orders", ""), "FULL")
}

func TestBothRegistriesCanGiveOutIDs(t *testing.T) {
	p := newPair(t, newCatalog(t))
	p.copy()
	own := p.here.register("new", record("New"))
	theirs := p.source.register("old", record("Old"))
	assert.Equal(t, 1, p.copy())
	assert.Greater(t, own, theirs+1_000_000)
}

func TestASubjectThatIsMadeAnewIsFollowed(t *testing.T) {
	p := newPair(t, newCatalog(t))
	p.source.register("orders", record("Order"))
	second := p.source.register("orders", record("Order", "a"))
	p.copy()

	p.source.ask("DELETE /subjects/orders", "")
	p.source.ask("DELETE /subjects/orders?permanent=true", "")
	p.copy()
	assert.JSONEq(t, "[1,2]", p.here.ask("GET /subjects/orders/versions", ""))

	anew := p.source.register("orders", record("Other"))
	p.copy()
	assert.Contains(t, p.here.ask("GET /subjects/orders/versions/latest", ""), fmt.Sprintf(`"version":1,"id":%d,`, anew))
	assert.Contains(t, p.here.ask(fmt.Sprint("GET /schemas/ids/", second), ""), `"deleted":true`)
}

func TestAConflictIsReportedUntilItIsMended(t *testing.T) {
	p := newPair(t, newCatalog(t))
	// Each is the first schema of its registry, and so has the id 1.
	p.here.register("address", record("Address", "here"))
	p.source.register("address", record("Address", "there"))
	p.source.register("customer", customer, refersTo("Address", "address"))
	p.source.register("orders", record("Order"))
	before := p.here.everything()

	report, err := p.schemas.Check(t.Context(), time.Minute)
	require.NoError(t, err)
	require.Len(t, report.Problems, 1)
	assert.Equal(t, `subject "address"`, report.Problems[0].Subject)
	assert.ErrorIs(t, report.Problems[0].Err, carry.ErrConflict)
	assert.Equal(t, before, p.here.everything())

	for range 2 {
		count, err := p.schemas.Copy(t.Context())
		assert.ErrorIs(t, err, carry.ErrConflict)
		assert.ErrorContains(t, err, `subject "address": version 1: the registries conflict: the id 1 is another schema's`)
		assert.ErrorContains(t, err, `subject "customer": version 1: it refers to version 1 of subject "address"`)
		assert.Equal(t, 1, count)
		assert.JSONEq(t, `["address","orders"]`, p.here.ask("GET /subjects", ""))
	}

	p.here.ask("DELETE /subjects/address", "")
	p.here.ask("DELETE /subjects/address?permanent=true", "")
	assert.Equal(t, 3, p.copy())
	assert.Equal(t, p.source.everything(), p.here.everything())

	// Now both give a subject its next version.
	p.here.register("orders", record("Order", "here"))
	p.source.register("orders", record("Order", "there"))
	for range 2 {
		_, err = p.schemas.Copy(t.Context())
		assert.ErrorContains(t, err, `subject "orders": version 2: the registries conflict: it has the id 4 in the source`)
		p.takeOver()
	}
}

func TestWhatYarderLacksIsReportedAndTheRestCopied(t *testing.T) {
	for _, test := range []struct{ path, body, want string }{
		{"/subjects", `[":.staging:orders","orders","returns"]`, "names a context"},
		{"/subjects/orders/versions/1", `{"id":1,"schema":"\"int\"","ruleSet":{"domainRules":[{"name":"encrypt"}]}}`, "rule sets"},
		{"/subjects/orders/versions/1", `{"id":1,"schema":"{"}`, `subject "orders": version 1`},
		{"/subjects/orders/versions/1", `{"id":1,"schema":"x","schemaType":"XML"}`, "XML"},
		{"/config/orders", `{"compatibilityLevel":"FULL","alias":"returns"}`, "alias"},
	} {
		p := newPair(t, newCatalog(t))
		p.source.register("orders", record("Order"))
		p.source.register("returns", record("Return"))
		p.answer(test.path, http.StatusOK, test.body)

		report, err := p.schemas.Check(t.Context(), time.Minute)
		require.NoError(t, err)
		require.Len(t, report.Problems, 1, test.body)
		assert.Contains(t, fmt.Sprintf("%s: %v", report.Problems[0].Subject, report.Problems[0].Err), test.want)

		_, err = p.schemas.Copy(t.Context())
		assert.ErrorContains(t, err, test.want)
		assert.NotErrorIs(t, err, carry.ErrConflict)
		assert.Contains(t, p.here.ask("GET /subjects", ""), "returns")
	}
}

func TestAFailingRegistryDeletesNothing(t *testing.T) {
	p := newPair(t, newCatalog(t))
	p.source.register("orders", record("Order"))
	p.source.ask("PUT /config/orders", `{"compatibility":"NONE"}`)
	p.copy()

	for _, path := range []string{"/subjects", "/subjects/orders/versions", "/config/orders"} {
		for _, status := range []int{http.StatusOK, http.StatusFound, http.StatusNotFound, http.StatusBadGateway} {
			p.answer(path, status, "<html>a proxy</html>")
			_, err := p.schemas.Copy(t.Context())
			assert.Error(t, err, "%s %d", path, status)
			assert.Equal(t, p.source.everything(), p.here.everything())
			assert.Contains(t, p.here.ask("GET /config/orders", ""), "NONE")
		}
	}
	p.intercept.Store(nil)
	assert.Equal(t, 1, p.copy())
}

func TestALargeRegistryIsCheapToFollow(t *testing.T) {
	const subjects = 100
	p := newPair(t, newCatalog(t))
	for i := range subjects {
		p.source.register(fmt.Sprintf("s%03d", i), record(fmt.Sprint("R", i)))
	}

	// A first copy that is cut short goes on where it was.
	ctx, cancel := context.WithCancel(t.Context())
	p.intercept.Store(new(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/subjects/s050/versions" {
			cancel()
		}
		return false
	}))
	count, err := p.schemas.Copy(ctx)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 50, count)
	assert.Equal(t, subjects, p.copy())

	// It stays cheap for a broker that has not copied before.
	for range 2 {
		p.requests.Store(0)
		assert.Equal(t, subjects, p.copy())
		assert.Less(t, p.requests.Load(), int64(subjects))
		p.takeOver()
	}

	// A new id is found at once, and a deletion when its subject's turn comes.
	p.source.register("s099", record("R99", "a"))
	p.source.ask("DELETE /subjects/s000", "")
	assert.Equal(t, subjects+1, p.copy())
	for range 4 {
		p.copy()
	}
	assert.Equal(t, p.source.everything(), p.here.everything())
}

func TestARegistryIsReachedWithItsCAAndPassword(t *testing.T) {
	source := newAPI(t, newCatalog(t))
	source.register("orders", record("Order"))
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "right/secret" {
			http.Error(w, password, http.StatusUnauthorized)
			return
		}
		r.Header.Del("Authorization")
		source.ServeHTTP(w, r)
	}))
	defer server.Close()
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))

	copyWith := func(password, ca string) (int, error) {
		address := migration.Registry{URL: strings.Replace(server.URL, "://", "://ann:"+password+"@", 1), CA: ca}
		schemas, err := carry.NewSchemas(address, newCatalog(t))
		if err != nil {
			return 0, err
		}
		defer schemas.Close()
		return schemas.Copy(t.Context())
	}
	count, err := copyWith("right%2Fsecret", ca)
	require.NoError(t, err)
	assert.Equal(t, 1, count)

	for _, test := range []struct{ password, ca, want string }{
		{"wrong-secret", ca, "401 Unauthorized"},
		{"right%2Fsecret", "", "certificate"},
		{"right%2Fsecret", "no PEM", "no certificate"},
		{"right/secret", ca, "percent-encoded"},
	} {
		_, err := copyWith(test.password, test.ca)
		require.ErrorContains(t, err, test.want)
		assert.NotContains(t, err.Error(), "secret")
	}
}
