package admin_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/yarder-project/yarder/internal/tools/admin"
)

func TestEachSignInSendsTheTokenThatTheFileThenHolds(t *testing.T) {
	token := filepath.Join(t.TempDir(), "token")
	properties := filepath.Join(t.TempDir(), "client.properties")
	settings := "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=file://" + token
	require.NoError(t, os.WriteFile(properties, []byte(settings), 0o600))

	for _, connection := range []admin.Connection{{TokenFile: token}, {PropertiesFile: properties}} {
		_, err := connection.Security()
		require.ErrorContains(t, err, "no such file")

		require.NoError(t, os.WriteFile(token, []byte("stale"), 0o600))
		options, err := connection.Security()
		require.NoError(t, err)
		// The client only holds the options, and connects to nothing.
		client, err := kgo.NewClient(append(options, kgo.SeedBrokers("127.0.0.1:0"), kgo.DisableClientMetrics())...)
		require.NoError(t, err)
		mechanism := client.OptValue(kgo.SASL).([]sasl.Mechanism)[0]
		client.Close()

		require.NoError(t, os.WriteFile(token, []byte("fresh\n"), 0o600))
		_, message, err := mechanism.Authenticate(t.Context(), "")
		require.NoError(t, err)
		assert.Equal(t, "OAUTHBEARER", mechanism.Name())
		assert.Contains(t, string(message), "\x01auth=Bearer fresh\x01")
		require.NoError(t, os.Remove(token))
	}
}
