package clouds_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// tokenService gives out tokens that are named for the last element of the path that was asked, and refuses "broken".
func tokenService(t *testing.T) string {
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := filepath.Base(r.URL.Path)
		if name == "broken" {
			http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token": %q, "token_type": "Bearer", "expires_in": 3600}`, name)
	}))
	t.Cleanup(mock.Close)
	return mock.URL
}

// authorization writes an object, and returns the header that it went with.
func (c cloud) authorization(t *testing.T, authority *faultproxy.Authority, more map[string]string) (string, error) {
	bucket, err := open(t, authority, c.settings, more)
	if err != nil {
		return "", err
	}
	if err := bucket.Put(t.Context(), "k", store.BytesBody([]byte("x"))); err != nil {
		return "", err
	}
	seen := c.proxy.Seen()
	return seen[len(seen)-1].Header.Get("Authorization"), nil
}

func TestEachFormOfGoogleCredentialsSignsRequests(t *testing.T) {
	c := newGCS(t, nil)
	tokens := tokenService(t)
	key, err := os.ReadFile(rig.KeyPair(t, "k")["encryption.key.pairs.k.private.key.file"])
	require.NoError(t, err)
	account := func(name string) (text, path string) {
		data, err := json.Marshal(map[string]string{
			"type":         "service_account",
			"client_email": "kafka@example.com",
			"private_key":  string(key),
			"token_uri":    tokens + "/" + name,
		})
		require.NoError(t, err)
		path = filepath.Join(t.TempDir(), "account.json")
		require.NoError(t, os.WriteFile(path, data, 0o600))
		return string(data), path
	}
	inline, _ := account("inline")
	_, file := account("file")
	_, ambient := account("ambient")
	broken, _ := account("broken")
	const prefix = "storage.gcs.credentials."
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", ambient)

	settingsByHeader := map[string]map[string]string{
		"":               {},
		"Bearer inline":  {prefix + "json": inline},
		"Bearer file":    {prefix + "path": file},
		"Bearer ambient": {prefix + "default": "true"},
	}
	for want, more := range settingsByHeader {
		got, err := c.authorization(t, nil, more)
		require.NoError(t, err, want)
		assert.Equal(t, want, got)
	}

	requests := len(c.proxy.Seen())
	settingsByError := map[string]map[string]string{
		"invalid_grant": {prefix + "json": broken},
		"not JSON":      {prefix + "json": inline[:200]},
		"/no/such":      {prefix + "path": "/no/such"},
	}
	for want, more := range settingsByError {
		_, err := c.authorization(t, nil, more)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "PRIVATE")
	}
	assert.Len(t, c.proxy.Seen(), requests, "a broken source fell back to another")
}

func TestEachFormOfAzureCredentialsSignsRequests(t *testing.T) {
	const prefix = "storage.azure."
	c := newAzure(t, nil)
	signed, err := c.azure.GetSASURL(sas.ContainerPermissions{Read: true, Write: true}, time.Now().Add(time.Hour), nil)
	require.NoError(t, err)
	_, token, _ := strings.Cut(signed, "?")
	connection := "DefaultEndpointsProtocol=http;AccountName=" + servers.AzureAccount +
		";AccountKey=" + servers.AzureKey + ";BlobEndpoint=" + c.settings[prefix+"endpoint.url"]

	forms := map[string]map[string]string{
		"a key":       {},
		"a SAS token": {prefix + "account.key": "", prefix + "account.name": "", prefix + "sas.token": "?" + token},
		"a connection string": {
			prefix + "account.key":       "",
			prefix + "account.name":      "",
			prefix + "endpoint.url":      "",
			prefix + "connection.string": connection,
		},
	}
	for name, more := range forms {
		got, err := c.authorization(t, nil, more)
		require.NoError(t, err, name)
		assert.Equal(t, name != "a SAS token", strings.HasPrefix(got, "SharedKey "), name)
	}
	_, err = c.authorization(t, nil, map[string]string{prefix + "account.key": "d3Jvbmc="})
	assert.Equal(t, store.Denied, store.ClassOf(err), "%v", err)
	c.proxy.Add(faultproxy.Reset)
	_, err = c.authorization(t, nil, map[string]string{prefix + "account.key": "", prefix + "sas.token": token})
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "sig=")

	// A managed identity, as App Service offers it. Azurite takes no made-up token, so the proxy answers.
	authority := faultproxy.NewAuthority()
	c = newAzure(t, authority)
	c.proxy.Add(faultproxy.Status(http.StatusCreated, ""))
	t.Setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
	t.Setenv("IDENTITY_ENDPOINT", tokenService(t)+"/managed")
	t.Setenv("IDENTITY_HEADER", "header")
	got, err := c.authorization(t, authority, map[string]string{prefix + "account.key": ""})
	require.NoError(t, err)
	assert.Equal(t, "Bearer managed", got)
}
