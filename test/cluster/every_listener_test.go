package cluster_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/issuer"
	"github.com/yarder-project/yarder/test/rig"
)

// This file gives the walk in every_api_test.go a broker with a listener of every kind.

// An entrance is one of that broker's listeners.
type entrance struct {
	name string
	// nobody is a client that has come in as far as it can, and has no rights.
	nobody *rig.Wire
	// strangers make connections that lack something which the listener asks for.
	strangers []func() *rig.Wire
}

// serveEveryKindOfListener starts the broker, and returns its listeners and a client that may do anything.
func serveEveryKindOfListener(t *testing.T, database string) (entrances []entrance, admin *rig.Wire) {
	authority := faultproxy.NewAuthority()
	certificate, key := brokerCertificate(t, authority)
	tokens := issuer.Start(t)
	plaintext := freeAddress()
	mutual := freeAddress()
	passwords := freeAddress()
	sso := freeAddress()
	flags := slices.Concat(outsideFlags(t, passwords), tokens.Flags(), []string{
		"--listen=PLAINTEXT://" + plaintext, "--listen=MUTUAL=SSL://" + mutual, "--listen=SSO=SASL_SSL://" + sso,
		"--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", tempFile(t, authority.PEM()), "--tls-client-auth=MUTUAL,SSO",
		"--sasl=SSO=OAUTHBEARER", "--acls", "--group-initial-delay=0s",
		// SASL's user is the principal, so this certificate must give no rights on SSO.
		"--super-user=User:CN=root,O=Example",
	})
	// The rig's own listener names no protocol, and so becomes SSL.
	encrypted := rig.NewCluster(t, rig.Fake, database, flags...).Grow("").Brokers[0].Address

	dial := func(address string) func() *rig.Wire {
		return func() *rig.Wire { return rig.Dial(t, address) }
	}
	dialAs := func(address, name string) func() *rig.Wire {
		return func() *rig.Wire { return dialTLS(t, address, authority, name) }
	}
	afterHandshake := func(dial func() *rig.Wire, mechanism string) func() *rig.Wire {
		return func() *rig.Wire {
			wire := dial()
			rig.Ask[kmsg.Response](t, wire, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism})
			return wire
		}
	}

	bearer := dialAs(sso, "root")()
	require.Zero(t, authenticate(t, bearer, "OAUTHBEARER", "n,,\x01auth=Bearer "+tokens.Token("nobody")+"\x01\x01"))
	entrances = []entrance{
		{
			name:      "SASL_PLAINTEXT",
			nobody:    signIn(t, rig.Dial(t, passwords), "nobody"),
			strangers: []func() *rig.Wire{dial(passwords), afterHandshake(dial(passwords), "PLAIN")},
		},
		{
			name:      "SASL_SSL",
			nobody:    bearer,
			strangers: []func() *rig.Wire{dialAs(sso, "root"), afterHandshake(dialAs(sso, "root"), "OAUTHBEARER")},
		},
		{name: "SSL with certificates", nobody: dialAs(mutual, "nobody")(), strangers: []func() *rig.Wire{dialAs(mutual, "")}},
		{name: "SSL", nobody: dialAs(encrypted, "")()},
		{name: "PLAINTEXT", nobody: rig.Dial(t, plaintext)},
	}

	// A listener takes neither another's mechanism, nor SASL in place of a certificate.
	require.NotZero(t, handshake(t, dial(passwords)(), "OAUTHBEARER"))
	require.NotZero(t, handshake(t, dialAs(sso, "root")(), "PLAIN"))
	require.NotZero(t, handshake(t, dial(plaintext)(), "PLAIN"))
	require.False(t, isAnswered(dialAs(sso, "")(), &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "OAUTHBEARER"}))
	return entrances, signIn(t, rig.Dial(t, passwords), "admin")
}

func (e entrance) usesTLS() bool { return strings.Contains(e.name, "SSL") }

// requireTurnsStrangersAway requires that a request is not answered to a client that has not proved who it is.
func (e entrance) requireTurnsStrangersAway(t *testing.T, request kmsg.Request) {
	for i, dial := range e.strangers {
		stranger := dial()
		require.False(t, isAnswered(stranger, request), "%s answers %T to stranger %d", e.name, request, i)
		// TLS fails to say goodbye on a connection that the broker has closed.
		_ = stranger.Close()
	}
}

// handshake asks for a SASL mechanism, and returns the error code.
func handshake(t *testing.T, wire *rig.Wire, mechanism string) int16 {
	return rig.Ask[*kmsg.SASLHandshakeResponse](t, wire, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}).ErrorCode
}

// authenticate signs in by a mechanism that has one message, and returns the error code.
func authenticate(t *testing.T, wire *rig.Wire, mechanism, message string) int16 {
	require.Zero(t, handshake(t, wire, mechanism))
	return rig.Ask[*kmsg.SASLAuthenticateResponse](t, wire, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(message)}).ErrorCode
}

func signIn(t *testing.T, wire *rig.Wire, user string) *rig.Wire {
	require.Zero(t, authenticate(t, wire, "PLAIN", "\x00"+user+"\x00"+user+"-hunter2"))
	return wire
}
