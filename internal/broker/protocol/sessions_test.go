package protocol_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/test/issuer"
	"github.com/yarder-project/yarder/test/rig"
)

// A saslHarness has the users alice, who may do anything, and bob. Both have the password hunter2, and can get tokens.
type saslHarness struct {
	*harness
	issuer *issuer.Issuer
}

func newSASLHarness(t *testing.T, maxSession time.Duration) saslHarness {
	h := saslHarness{harness: newHarness(t), issuer: issuer.New("http://127.0.0.1:1")}
	settings := auth.OAuthSettings{Issuer: h.issuer.URL, Audiences: []string{issuer.Audience}, PrincipalClaim: "sub"}
	h.mechanisms = []string{auth.Plain, auth.OAuthBearer}
	h.security.Issuer = auth.NewIssuer(settings, h.issuer, slog.New(slog.DiscardHandler))
	h.security.MaxSession = maxSession
	h.security.SuperUsers = []string{"User:alice"}
	for _, user := range []string{"alice", "bob"} {
		credentials, err := auth.FromPassword(user, "hunter2")
		require.NoError(t, err)
		h.security.Users = append(h.security.Users, credentials...)
	}
	return h
}

func (h saslHarness) handshake(wire *rig.Wire, mechanism string) int16 {
	return rig.Ask[*kmsg.SASLHandshakeResponse](h, wire, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}).ErrorCode
}

func (h saslHarness) signIn(wire *rig.Wire, mechanism string, request kmsg.Request) *kmsg.SASLAuthenticateResponse {
	require.Zero(h, h.handshake(wire, mechanism))
	return rig.Ask[*kmsg.SASLAuthenticateResponse](h, wire, request)
}

func withPassword(user string) kmsg.Request {
	return &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("\x00" + user + "\x00hunter2")}
}

func withToken(token string) kmsg.Request {
	return &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("n,,\x01auth=Bearer " + token + "\x01\x01")}
}

// isAnswered reports whether a request gets a response, rather than ending its connection.
func isAnswered(wire *rig.Wire, request kmsg.Request) bool {
	if wire.Send(request) != nil {
		return false
	}
	_, err := wire.Receive()
	return err == nil
}

func isServed(wire *rig.Wire) bool { return isAnswered(wire, &kmsg.MetadataRequest{}) }

func TestASessionEndsWithItsTokenOrItsLimitWhicheverIsSooner(t *testing.T) {
	cases := []struct{ maxSession, token, lifetime time.Duration }{
		{maxSession: 0, token: 3 * time.Minute, lifetime: 3 * time.Minute},
		{maxSession: 5 * time.Minute, token: 3 * time.Minute, lifetime: 3 * time.Minute},
		{maxSession: time.Minute, token: 3 * time.Minute, lifetime: time.Minute},
	}
	for _, c := range cases {
		synctest.Test(t, func(t *testing.T) {
			h := newSASLHarness(t, c.maxSession)
			wire := h.start().dial()
			synctest.Wait()
			token := h.issuer.Key().Sign(h.issuer.Claims("alice").With("exp", time.Now().Add(c.token).Unix()))
			assert.Equal(t, c.lifetime.Milliseconds(), h.signIn(wire, auth.OAuthBearer, withToken(token)).SessionLifetimeMillis)

			time.Sleep(c.lifetime - time.Second)
			assert.True(t, isServed(wire))
			time.Sleep(2 * time.Second)
			assert.False(t, isServed(wire))
			assert.EqualValues(t, 1, h.metric("yarder_connections_dropped_total", "expired"))
		})
	}
}

func TestAClientMaySignInAgainEvenAfterItsSessionHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newSASLHarness(t, time.Minute)
		wire := h.start().dial()
		for _, pause := range []time.Duration{0, 50 * time.Second, 50 * time.Second, 5 * time.Minute} {
			time.Sleep(pause)
			assert.EqualValues(t, 60_000, h.signIn(wire, auth.Plain, withPassword("alice")).SessionLifetimeMillis)
			assert.True(t, isServed(wire))
		}
	})
}

func TestSigningInAgainChangesNeitherUserNorMechanismAndServesNothingMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newSASLHarness(t, time.Minute)
		h.start()
		asBob := func() *rig.Wire {
			wire := h.dial()
			require.Zero(t, h.signIn(wire, auth.Plain, withPassword("bob")).ErrorCode)
			return wire
		}

		wire := asBob()
		assert.Equal(t, kerr.SaslAuthenticationFailed.Code, h.signIn(wire, auth.Plain, withPassword("alice")).ErrorCode)
		assert.False(t, isServed(wire))

		wire = asBob()
		assert.Equal(t, kerr.UnsupportedSaslMechanism.Code, h.handshake(wire, auth.OAuthBearer))
		assert.False(t, isServed(wire))

		for _, request := range []kmsg.Request{&kmsg.MetadataRequest{}, &kmsg.ApiVersionsRequest{}, &kmsg.ApiVersionsRequest{Version: 99}} {
			wire = asBob()
			require.Zero(t, h.handshake(wire, auth.Plain))
			assert.False(t, isAnswered(wire, request))
		}
	})
}

func TestAPasswordsSessionHasNoEndByDefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newSASLHarness(t, 0)
		wire := h.start().dial()
		assert.Zero(t, h.signIn(wire, auth.Plain, withPassword("alice")).SessionLifetimeMillis)
		assert.Equal(t, kerr.IllegalSaslState.Code, h.handshake(wire, auth.Plain))
		assert.True(t, isServed(wire))
	})
}

func TestARequestThatWaitedBehindALongPollDoesNotOutliveItsSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newSASLHarness(t, 10*time.Second)
		wire := h.start().dial()
		require.Zero(t, h.signIn(wire, auth.Plain, withPassword("alice")).ErrorCode)
		rig.Ask[kmsg.Response](t, wire, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("orders")}}})

		topics := []kmsg.FetchRequestTopic{{Topic: "orders", Partitions: []kmsg.FetchRequestTopicPartition{{PartitionMaxBytes: mib}}}}
		poll := &kmsg.FetchRequest{Version: 4, ReplicaID: -1, MaxWaitMillis: 20_000, MinBytes: 1, MaxBytes: mib, Topics: topics}
		require.NoError(t, wire.Send(poll))
		require.NoError(t, wire.Send(poll))
		assert.Zero(t, rig.Answer[*kmsg.FetchResponse](t, wire, poll).Topics[0].Partitions[0].ErrorCode)
		_, err := wire.Receive()
		assert.Error(t, err)
	})
}

func TestOnlyATokenMayBeLargeBeforeAClientHasSignedIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newSASLHarness(t, 0)
		h.start()
		withGroups := func(size int) kmsg.Request {
			return withToken(h.issuer.Key().Sign(h.issuer.Claims("alice").With("groups", strings.Repeat("g", size))))
		}
		after := func(mechanism string) *rig.Wire {
			wire := h.dial()
			require.Zero(t, h.handshake(wire, mechanism))
			return wire
		}

		assert.Zero(t, h.signIn(h.dial(), auth.OAuthBearer, withGroups(20*kib)).ErrorCode)
		assert.False(t, isAnswered(after(auth.OAuthBearer), withGroups(32*kib)))
		assert.False(t, isAnswered(after(auth.Plain), withGroups(5*kib)))
		assert.False(t, isAnswered(h.dial(), withGroups(5*kib)))
		large := &kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: strings.Repeat("a", 5*kib), ClientSoftwareVersion: "1"}
		assert.False(t, isAnswered(after(auth.OAuthBearer), large))
	})
}

func TestATokenThatCannotBeCheckedLosesItsConnectionAndIsNotRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newSASLHarness(t, 0)
		h.issuer.SetDown(true)
		wire := h.start().dial()
		require.Zero(t, h.handshake(wire, auth.OAuthBearer))
		assert.False(t, isAnswered(wire, withToken(h.issuer.Token("alice"))))
		assert.Zero(t, h.signIn(h.dial(), auth.Plain, withPassword("alice")).ErrorCode)

		h.issuer.SetDown(false)
		assert.Zero(t, h.signIn(h.dial(), auth.OAuthBearer, withToken(h.issuer.Token("alice"))).ErrorCode)
	})
}

func TestVisitorsOfTheConsoleAreTheSameUsersWithTheSameRights(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newSASLHarness(t, 0)
		server := h.start().server
		assert.True(t, server.Authenticates())

		alice, err := server.AuthenticatePassword("alice", "hunter2", "127.0.0.1")
		require.NoError(t, err)
		assert.True(t, server.Allows(alice, auth.Read, auth.Topic("orders")))
		bob, err := server.AuthenticateToken(t.Context(), h.issuer.Token("bob"), "127.0.0.1")
		require.NoError(t, err)
		assert.Equal(t, "User:bob", bob.Principal)
		assert.False(t, server.Allows(bob, auth.Read, auth.Topic("orders")))

		_, err = server.AuthenticatePassword("alice", "hunter3", "127.0.0.1")
		assert.ErrorIs(t, err, kerr.SaslAuthenticationFailed)
		_, err = server.AuthenticateToken(t.Context(), h.issuer.BadTokens("alice")["forged"], "127.0.0.1")
		assert.ErrorIs(t, err, kerr.SaslAuthenticationFailed)
	})
}
