package restcatalog_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/tables/restcatalog"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse/warehousetest"
	"github.com/yarder-project/yarder/internal/storage/store/location"
)

// visitor may do anything, but to the topics whose names end in "hidden".
type visitor struct{}

func (visitor) May(_ kmsg.ACLOperation, resource auth.Resource) bool {
	return !strings.HasSuffix(resource.Name, "hidden")
}

func (v visitor) Authorize(op kmsg.ACLOperation, resource auth.Resource) error {
	if !v.May(op, resource) {
		return restcatalog.ErrorFor(http.StatusForbidden, "no")
	}
	return nil
}

func (visitor) AuthorizeWrites() error { return nil }

type harness struct {
	*testing.T
	rows   *catalog.Catalog
	server *restcatalog.Server
}

// newHarness creates tables, each of which is named NAMESPACE/TABLE.
func newHarness(t *testing.T, tables ...string) harness {
	rows := warehousetest.NewSQLite(t)
	files := warehousetest.NewFiles(t, location.Location{Dir: t.TempDir()})
	for _, each := range tables {
		namespace, table, _ := strings.Cut(each, "/")
		name := warehouse.Name{Namespace: namespace, Table: table}
		_, err := warehouse.NewBuiltIn(rows, files).Create(t.Context(), name, warehousetest.Schema(), nil)
		require.NoError(t, err)
	}
	return harness{T: t, rows: rows, server: &restcatalog.Server{Catalog: rows, Files: files}}
}

// expect sends a request such as "GET config", and returns the body.
func (h harness) expect(status int, request string) string {
	h.Helper()
	mux := http.NewServeMux()
	for _, route := range restcatalog.Routes() {
		mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) {
			err := route.Serve(h.Context(), h.server, visitor{}, w, r)
			if refused, ok := errors.AsType[*restcatalog.Error](err); ok {
				restcatalog.WriteError(w, refused)
				return
			}
			require.NoError(h, err)
		})
	}
	method, path, _ := strings.Cut(request, " ")
	recorder := httptest.NewRecorder()
	mux.ServeHTTP(recorder, httptest.NewRequest(method, "/iceberg/v1/"+path, nil))
	require.Equal(h, status, recorder.Code, "%s: %s", request, recorder.Body)
	return recorder.Body.String()
}

func TestListingsComeInPagesAndLeaveOutWhatIsHidden(t *testing.T) {
	h := newHarness(t, "a/1", "a/2-hidden", "a/2-hidden~dlq", "a/3", "a/3~dlq", "b/hidden", "c/1", "d/1")
	tables := func(next string, names ...string) string {
		for i, name := range names {
			names[i] = fmt.Sprintf(`{"namespace": ["a"], "name": %q}`, name)
		}
		return fmt.Sprintf(`{"identifiers": [%s], "next-page-token": %s}`, strings.Join(names, ","), next)
	}
	for path, want := range map[string]string{
		"namespaces?pageSize=1":                      `{"namespaces": [["a"], ["c"], ["d"]], "next-page-token": null}`,
		"namespaces?pageSize=2&pageToken=":           `{"namespaces": [["a"], ["c"]], "next-page-token": "c"}`,
		"namespaces?pageSize=2&pageToken=c":          `{"namespaces": [["d"]], "next-page-token": null}`,
		"namespaces?parent=a":                        `{"namespaces": [], "next-page-token": null}`,
		"namespaces/a":                               `{"namespace": ["a"], "properties": {}}`,
		"namespaces/a/tables":                        tables("null", "1", "3", "3~dlq"),
		"namespaces/a/tables?pageSize=2&pageToken=":  tables(`"3"`, "1", "3"),
		"namespaces/a/tables?pageSize=2&pageToken=3": tables("null", "3~dlq"),
		"namespaces/a/tables?pageToken=z":            tables("null"),
	} {
		assert.JSONEq(t, want, h.expect(http.StatusOK, "GET "+path), path)
	}

	for _, path := range []string{"namespaces/b", "namespaces/b/tables", "namespaces?parent=b", "namespaces/a%1Fb", "namespaces/%00%ff"} {
		assert.Contains(t, h.expect(http.StatusNotFound, "GET "+path), "NoSuchNamespaceException")
	}
	h.expect(http.StatusBadRequest, "GET namespaces?pageSize=0")
	h.expect(http.StatusForbidden, "GET namespaces/a/tables/2-hidden~dlq")
	assert.Contains(t, h.expect(http.StatusNotFound, "GET namespaces/a/tables/4"), "NoSuchTableException")
}

func TestAListingGoesOnPastManyHiddenTables(t *testing.T) {
	h := newHarness(t, "a/last")
	for i := range 1001 {
		_, err := h.rows.CreateIcebergTable(t.Context(), catalog.IcebergName{Namespace: "a", Table: fmt.Sprint(i, "hidden")}, "unread")
		require.NoError(t, err)
	}
	assert.Contains(t, h.expect(http.StatusOK, "GET namespaces/a/tables"), `"last"`)
}

func TestEnginesCannotWrite(t *testing.T) {
	h := newHarness(t, "a/1")
	for _, request := range []string{
		"POST namespaces", "DELETE namespaces/a", "POST namespaces/a/tables", "POST namespaces/a/tables/1",
		"POST namespaces/a/register", "POST tables/rename", "POST transactions/commit",
	} {
		assert.Contains(t, h.expect(http.StatusForbidden, request), "read-only")
	}
	h.server.Past = true
	h.expect(http.StatusForbidden, "DELETE namespaces/a/tables/1")
	h.expect(http.StatusNoContent, "HEAD namespaces/a/tables/1")
}

func TestOnlyAPurgeMakesGarbage(t *testing.T) {
	h := newHarness(t, "a/kept", "a/metadata", "metadata/moved")
	h.expect(http.StatusBadRequest, "DELETE namespaces/a/tables/kept?purgeRequested=perhaps")
	h.expect(http.StatusNoContent, "DELETE namespaces/a/tables/kept?purgeRequested=False")
	h.expect(http.StatusNoContent, "DELETE namespaces/a/tables/metadata?purgeRequested=True")
	h.expect(http.StatusNotFound, "HEAD namespaces/a")

	h.server.Files = warehousetest.NewFiles(t, location.Location{Dir: t.TempDir()})
	assert.Contains(t, h.expect(http.StatusBadRequest, "GET namespaces/metadata/tables/moved"), "outside this broker's tables")
	assert.Contains(t, h.expect(http.StatusBadRequest, "DELETE namespaces/metadata/tables/moved?purgeRequested=true"), "without a purge")
	h.expect(http.StatusNoContent, "DELETE namespaces/metadata/tables/moved")

	garbage, err := h.rows.Objects(t.Context(), catalog.TableDirectory, catalog.Garbage, 10)
	require.NoError(t, err)
	require.Len(t, garbage, 1)
	assert.Regexp(t, `^tables/a/metadata-\w{12}$`, garbage[0].Key)
}

func TestClientsAreToldOfAnotherCatalog(t *testing.T) {
	h := newHarness(t)
	assert.Contains(t, h.expect(http.StatusOK, "GET config"), `"GET /v1/{prefix}/namespaces/{namespace}/tables/{table}"`)
	h.server.Outside = "http://127.0.0.1:1/catalog"
	assert.Contains(t, h.expect(http.StatusNotFound, "GET config"), h.server.Outside)
	h.server = nil
	assert.Contains(t, h.expect(http.StatusNotFound, "GET config"), "has no tables")
}
