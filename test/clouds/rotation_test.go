package clouds_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/test/rig"
)

// writeGoogleAccount writes a service account whose tokens come from tokenURL.
func writeGoogleAccount(t *testing.T, path, tokenURL string) {
	key, err := os.ReadFile(rig.KeyPair(t, "k")["encryption.key.pairs.k.private.key.file"])
	require.NoError(t, err)
	account := map[string]string{
		"type": "service_account", "client_email": "kafka@example.com", "private_key": string(key), "token_uri": tokenURL,
	}
	data, err := json.Marshal(account)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

// whoAmI makes a request, and returns the header that it went with.
func (c cloud) whoAmI(t *testing.T, bucket store.Bucket) string {
	t.Helper()
	require.NoError(t, bucket.Delete(t.Context(), "k"))
	seen := c.proxy.Seen()
	return seen[len(seen)-1].Header.Get("Authorization")
}

func TestGooglesKeyFileIsReloadedAsItChanges(t *testing.T) {
	c := newGCS(t, nil)
	tokens := tokenService(t)
	path := filepath.Join(t.TempDir(), "account.json")
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", path)
	for key, value := range map[string]string{"storage.gcs.credentials.path": path, "storage.gcs.credentials.default": "true"} {
		writeGoogleAccount(t, path, tokens+"/broken")
		bucket, err := open(t, nil, c.settings, map[string]string{key: value})
		require.NoError(t, err)
		require.ErrorContains(t, bucket.Delete(t.Context(), "k"), "invalid_grant")

		for _, name := range []string{"corrected", "rotated"} {
			writeGoogleAccount(t, path, tokens+"/"+name)
			assert.Equal(t, "Bearer "+name, c.whoAmI(t, bucket), key)
		}
		for _, halfWritten := range []string{"", `{"type": "serv`} {
			require.NoError(t, os.WriteFile(path, []byte(halfWritten), 0o600))
			assert.Equal(t, "Bearer rotated", c.whoAmI(t, bucket), key)
		}
	}
}

func TestAFailedRenewalFailsNoRequestWhileGooglesTokenIsValid(t *testing.T) {
	var asked atomic.Int32
	tokens := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if asked.Add(1) > 1 {
			http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, `{"access_token": "first", "token_type": "Bearer", "expires_in": 200}`)
	}))
	defer tokens.Close()
	c := newGCS(t, nil)
	path := filepath.Join(t.TempDir(), "account.json")
	writeGoogleAccount(t, path, tokens.URL)
	bucket, err := open(t, nil, c.settings, map[string]string{"storage.gcs.credentials.path": path})
	require.NoError(t, err)
	assert.Equal(t, "Bearer first", c.whoAmI(t, bucket))
	assert.Equal(t, "Bearer first", c.whoAmI(t, bucket))
	rig.Eventually(t, func(c *assert.CollectT) { assert.Greater(c, asked.Load(), int32(1)) })
	assert.Equal(t, "Bearer first", c.whoAmI(t, bucket))
}
