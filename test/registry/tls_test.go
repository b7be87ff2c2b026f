package registry_test

import (
	"crypto/tls"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestTheRegistryHasTheCertificateOfHTTP(t *testing.T) {
	t.Parallel()
	authority := faultproxy.NewAuthority()
	certificate, key := authority.Issue("127.0.0.1")
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "cert.pem"), certificate, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "key.pem"), key, 0o600))
	b := newBroker(t, "--http-tls-cert", filepath.Join(dir, "cert.pem"), "--http-tls-key", filepath.Join(dir, "key.pem"))
	require.NoError(t, b.Launch())

	address := strings.TrimPrefix(b.url, "http://")
	trusting := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authority.Pool()}}}
	client := b.registry(t, sr.URLs("https://"+address), sr.HTTPClient(trusting))
	rig.Eventually(t, func(c *assert.CollectT) {
		_, err := client.CreateSchema(t.Context(), "s", recordWith("a", "int"))
		assert.NoError(c, err)
	})
	_, body, _ := servers.Get(t.Context(), address, "/subjects")
	assert.NotContains(t, body, `"s"`)
}
