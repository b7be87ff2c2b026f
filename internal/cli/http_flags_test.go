package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// checkedServeFlags only checks the flags, so no address in them is listened on.
func checkedServeFlags(t *testing.T, line string) (*serveFlags, error) {
	var f serveFlags
	cmd := &cobra.Command{}
	f.define(cmd)
	line = strings.ReplaceAll(line, "SASL", "--sasl PLAIN --super-user User:admin")
	require.NoError(t, cmd.ParseFlags(strings.Fields(line)))
	return &f, f.check(cmd.Flags())
}

func TestHTTPFlagsThatWouldBeUnsafeOrUselessAreRefused(t *testing.T) {
	for line, want := range map[string]string{
		"--http-tls-cert c.pem":             "needs both --http-tls-cert and --http-tls-key",
		"--http-auth":                       "it goes with --sasl",
		"SASL --http-auth --http :9480":     "would reach :9480 in the clear",
		"SASL --console-writes":             "--console-writes needs --http-auth",
		"--console-writes --http :9480":     "anyone who reaches :9480 could write",
		"--http= --http-pprof":              "need an address in --http",
		"--http-host https://kafka.example": "with no scheme, port or wildcard",
	} {
		_, err := checkedServeFlags(t, line)
		assert.ErrorContains(t, err, want, line)
	}
}

func TestAListenerBeyondLoopbackIsExposedUnlessTheOperatorAllowsIt(t *testing.T) {
	for line, exposed := range map[string]bool{
		"--console-writes": false,
		"SASL --http-auth": false,
		"--http :9480":     true,
		"--http :9480 --console-writes --allow-unauthenticated":                    false,
		"SASL --http :9480 --http-auth --http-allow-plaintext":                     true,
		"SASL --http :9480 --http-auth --http-tls-cert c.pem --http-tls-key k.pem": true,
	} {
		f, err := checkedServeFlags(t, line)
		require.NoError(t, err, line)
		assert.Equal(t, exposed, f.http.options.Exposed, line)
	}
}
