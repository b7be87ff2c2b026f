package warehouse_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse/warehousetest"
)

// These tests are of answers that a real catalog does not give on request. test/tables runs the contract against a real one.

// mockCatalog answers /v1/config by itself, and everything else by handle.
func mockCatalog(t *testing.T, config warehouse.OutsideConfig, handle http.HandlerFunc) *warehouse.Outside {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Path != "/v1/config" {
			handle(w, r)
			return
		}
		fmt.Fprintf(w, `{"defaults": {"snapshot-loading-mode": "refs"}, "overrides": {"prefix": %q}}`, r.URL.Query().Get("warehouse"))
	}))
	t.Cleanup(server.Close)
	config.URL = server.URL
	require.NoError(t, config.Check())
	_, files := inMemory(t)
	outside := warehouse.NewOutside(config, files, func() error { return nil })
	t.Cleanup(outside.Close)
	return outside
}

func writeTable(t *testing.T, w http.ResponseWriter, at string) {
	metadata, err := table.NewMetadata(warehousetest.Schema(), iceberg.UnpartitionedSpec, table.UnsortedSortOrder, at, nil)
	assert.NoError(t, err)
	assert.NoError(t, json.NewEncoder(w).Encode(map[string]any{"metadata-location": at + "/m.json", "metadata": metadata}))
}

func writeRefusal(w http.ResponseWriter, status int, message string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"error": {"message": %q, "type": "Exception", "code": %d}}`, message, status)
}

func TestOnlyADefiniteRefusalIsAConflict(t *testing.T) {
	// A status of 0 stands for a connection that is cut, and 200 has no table in its body.
	for _, status := range []int{0, 200, 307, 400, 401, 403, 404, 409, 429, 500, 502, 503, 504} {
		var commits atomic.Int32
		outside := mockCatalog(t, warehouse.OutsideConfig{}, func(w http.ResponseWriter, _ *http.Request) {
			commits.Add(1)
			if status == 0 {
				panic(http.ErrAbortHandler)
			}
			w.Header().Set("Location", "/moved")
			writeRefusal(w, status, "no")
		})
		_, err := outside.Commit(t.Context(), &warehouse.Table{Name: orders}, nil, warehousetest.SetProperty("a", "b"))
		require.Error(t, err, status)
		assert.Equal(t, status == http.StatusConflict, errors.Is(err, warehouse.ErrConflict), err)
		assert.Equal(t, status == http.StatusNotFound, errors.Is(err, warehouse.ErrNoSuchTable), err)
		assert.EqualValues(t, 1, commits.Load(), err)
	}
}

func TestACatalogThatChoosesAnotherLocationIsRefused(t *testing.T) {
	outside := mockCatalog(t, warehouse.OutsideConfig{}, func(w http.ResponseWriter, _ *http.Request) {
		writeTable(t, w, "s3://lake/orders")
	})
	_, err := outside.Create(t.Context(), orders, warehousetest.Schema(), nil)
	require.ErrorIs(t, err, warehouse.ErrElsewhere)
	assert.ErrorContains(t, err, "s3://lake/orders")
	_, err = outside.Load(t.Context(), orders)
	assert.ErrorContains(t, err, "must let the broker choose a table's location")
}

func TestARenewedTokenIsReadAndNoneIsRepeated(t *testing.T) {
	token := "old-secret"
	config := warehouse.OutsideConfig{
		Properties: map[string]string{"warehouse": "lake", "header.X-Realm": "eu"},
		Token:      func() (string, error) { return token, nil },
	}
	outside := mockCatalog(t, config, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/v1/lake/namespaces/default/tables/orders?snapshots=all", r.URL.String())
		assert.Equal(t, "eu", r.Header.Get("X-Realm"))
		if got := r.Header.Get("Authorization"); got != "Bearer new-secret" {
			writeRefusal(w, http.StatusUnauthorized, got+" has expired")
			return
		}
		writeTable(t, w, directory)
	})

	_, err := outside.Load(t.Context(), orders)
	require.ErrorContains(t, err, "Bearer [secret] has expired")
	token = "new-secret"
	_, err = outside.Load(t.Context(), orders)
	require.NoError(t, err)
}

func TestAClientsCredentialIsExchangedForAToken(t *testing.T) {
	credential := "yarder:wrong-secret"
	config := warehouse.OutsideConfig{
		Properties: map[string]string{"scope": "PRINCIPAL_ROLE:ALL"},
		Credential: func() (string, error) { return credential, nil },
	}
	outside := mockCatalog(t, config, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path != "/v1/oauth/tokens":
			assert.Equal(t, "Bearer issued", r.Header.Get("Authorization"))
			writeTable(t, w, directory)
		case r.FormValue("client_secret") == "right-secret" && r.FormValue("scope") == "PRINCIPAL_ROLE:ALL":
			fmt.Fprint(w, `{"access_token": "issued", "token_type": "bearer", "expires_in": 3600}`)
		default:
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"error": "invalid_client", "error_description": %q}`, r.FormValue("client_secret"))
		}
	})

	_, err := outside.Load(t.Context(), orders)
	require.ErrorContains(t, err, "invalid_client: [secret]")
	credential = "yarder:right-secret"
	_, err = outside.Load(t.Context(), orders)
	require.NoError(t, err)
}

func TestRequestsAreSignedForAWS(t *testing.T) {
	// rig.Main has turned off every other source of credentials.
	t.Setenv("AWS_ACCESS_KEY_ID", "key")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	properties := map[string]string{"rest.sigv4-enabled": "true", "rest.signing-name": "glue", "rest.signing-region": "eu-west-1"}
	outside := mockCatalog(t, warehouse.OutsideConfig{Properties: properties}, func(w http.ResponseWriter, r *http.Request) {
		assert.Regexp(t, `^AWS4-HMAC-SHA256 Credential=key/\d{8}/eu-west-1/glue/`, r.Header.Get("Authorization"))
		writeTable(t, w, directory)
	})
	_, err := outside.Load(t.Context(), orders)
	require.NoError(t, err)
}

func TestACallEndsWithItsContextWhileTheIssuerIsSilent(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	config := warehouse.OutsideConfig{Credential: func() (string, error) { return "a:b", nil }}
	outside := mockCatalog(t, config, func(http.ResponseWriter, *http.Request) {
		cancel()
		<-t.Context().Done()
	})
	_, err := outside.Load(ctx, orders)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestASuspendedBrokerCommitsToNoOtherCatalog(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the catalog was asked") }))
	defer server.Close()
	_, files := inMemory(t)
	stale := errors.New("the catalog is stale")
	outside := warehouse.NewOutside(warehouse.OutsideConfig{URL: server.URL}, files, func() error { return stale })

	_, err := outside.Create(t.Context(), orders, warehousetest.Schema(), nil)
	assert.ErrorIs(t, err, stale)
	_, err = outside.Commit(t.Context(), &warehouse.Table{Name: orders}, nil, nil)
	assert.ErrorIs(t, err, stale)
}

func TestABadConfigurationIsRefusedWithoutItsValues(t *testing.T) {
	const url = "http://127.0.0.1:1"
	read := func() (string, error) { return "", nil }
	for want, config := range map[string]warehouse.OutsideConfig{
		"not a URL":               {URL: "hunter2"},
		"takes no credentials":    {URL: "http://me:hunter2@127.0.0.1:1"},
		"goes in a file":          {URL: url, Properties: map[string]string{"header.authorization": "hunter2"}},
		"is not a property":       {URL: url, Properties: map[string]string{"s3.secret-access-key": "hunter2"}},
		"true or false":           {URL: url, Properties: map[string]string{"rest.sigv4-enabled": "hunter2"}},
		"oauth2-server-uri":       {URL: url, Properties: map[string]string{"oauth2-server-uri": url + "?hunter2"}},
		"needs rest.signing-name": {URL: url, Properties: map[string]string{"rest.sigv4-enabled": "true"}},
		"only one":                {URL: url, Token: read, Credential: read},
	} {
		err := config.Check()
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
