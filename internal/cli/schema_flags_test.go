package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASchemaRegistryThatWouldBeMoreOpenThanItsBrokerIsRefused(t *testing.T) {
	for line, want := range map[string]string{
		"SASL --schema-registry 127.0.0.1:8081":                          "--schema-registry needs --http-auth",
		"SASL --schema-registry :8081 --allow-unauthenticated":           "--schema-registry needs --http-auth",
		"SASL --schema-registry :8081 --http-auth":                       "would reach :8081 in the clear",
		"--schema-registry :8081":                                        "anyone who reaches :8081 could change the schemas",
		"--schema-registry 127.0.0.1:8081 --http= --http-auth":           "it goes with --sasl",
		"--schema-registry 127.0.0.1:8081 --http= --http-tls-key k.pem":  "needs both",
		"--schema-registry 127.0.0.1:8081 --attach --store /bucket":      "only with --at",
		"--schema-registry http://localhost:8081":                        "takes HOST:PORT",
		"--schema-registry http://user:hunter2@localhost":                "takes HOST:PORT",
		"--schema-registry-url https://user:hunter2/@registry.test:8081": "--schema-registry-url",
	} {
		_, err := checkedServeFlags(t, line)
		require.ErrorContains(t, err, want, line)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestASchemaRegistryThatIsAsClosedAsItsBrokerIsAccepted(t *testing.T) {
	for _, line := range []string{
		"--schema-registry 127.0.0.1:8081",
		"--schema-registry :8081 --allow-unauthenticated",
		"SASL --schema-registry 127.0.0.1:8081 --http-auth --http=",
		"SASL --schema-registry :8081 --http-auth --http-tls-cert c.pem --http-tls-key k.pem",
		"--schema-registry 127.0.0.1:8081 --attach --at 5m --store /bucket",
	} {
		_, err := checkedServeFlags(t, line)
		assert.NoError(t, err, line)
	}
}

func TestAnotherRegistryIsAskedWithThePasswordInAFile(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		fmt.Fprintf(w, `{"schema":%q}`, r.URL.Path+" as "+user+" with "+password)
	}))
	defer other.Close()
	path := filepath.Join(t.TempDir(), "password")
	require.NoError(t, os.WriteFile(path, []byte("a/b@c\n"), 0o600))

	flags := "--schema-registry-password-file " + path + " --schema-registry-url "
	_, err := checkedServeFlags(t, flags+other.URL)
	require.ErrorContains(t, err, "names a user")

	f, err := checkedServeFlags(t, flags+"http://yarder@"+other.Listener.Addr().String())
	require.NoError(t, err)
	found, err := f.RemoteSchemas.ByID(t.Context(), 7)
	require.NoError(t, err)
	assert.Equal(t, "/schemas/ids/7 as yarder with a/b@c", found.Text)
}
