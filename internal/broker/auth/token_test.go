package auth_test

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/issuer"
)

// unusedURL names an issuer that is only ever reached through a transport in this process.
const unusedURL = "http://127.0.0.1:1"

func settingsFor(server *issuer.Issuer) auth.OAuthSettings {
	return auth.OAuthSettings{Issuer: server.URL, Audiences: []string{"other", issuer.Audience}, PrincipalClaim: "sub"}
}

// follow runs an auth.Issuer until the test ends.
func follow(t testing.TB, settings auth.OAuthSettings, transport http.RoundTripper) *auth.Issuer {
	verifier := auth.NewIssuer(settings, transport, slog.New(slog.DiscardHandler))
	var running sync.WaitGroup
	running.Go(func() { verifier.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return verifier
}

func errorOf(_ auth.Bearer, err error) error { return err }

// signWithPublicKey makes an HS256 token whose secret is what the issuer publishes.
func signWithPublicKey(key issuer.Key, claims issuer.Claims) string {
	text := issuer.Unsigned(map[string]string{"alg": "HS256", "kid": key.ID}, claims)
	mac := hmac.New(sha256.New, []byte(key.Public()["n"]))
	mac.Write([]byte(text))
	return text + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func TestATokenIsRefusedForEachFlawWithItsReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := issuer.New(unusedURL)
		verifier := follow(t, settingsFor(server), server)
		key := server.Key()
		claims := server.Claims("alice")
		bad := server.BadTokens("alice")

		cases := []struct{ token, reason string }{
			{bad["expired"], "has expired"},
			{bad["forged"], "not signed by any"},
			{bad["unsigned"], "not a JSON Web Token"},
			{bad["audience"], "another audience"},
			{"hunter2", "not a JSON Web Token"},
			{signWithPublicKey(key, claims), "not a JSON Web Token"},
			{issuer.NewKey("unpublished").Sign(claims), "not signed by any"},
			{key.Sign(claims.With("exp", time.Now().Unix())), "has expired"},
			{key.Sign(claims.With("exp", nil)), "no time of expiry"},
			{key.Sign(claims.With("exp", nil).With("EXP", claims["exp"])), "no time of expiry"},
			{key.Sign(claims.With("exp", "never")), "malformed claims"},
			{key.Sign(claims.With("nbf", time.Now().Add(10*time.Minute).Unix())), "not valid yet"},
			{key.Sign(claims.With("iss", server.URL+"/")), "another issuer"},
			{key.Sign(claims.With("aud", nil)), "another audience"},
			{key.Sign(claims.With("sub", nil)), `claim "sub"`},
			{key.Sign(claims.With("sub", strings.Repeat("a", auth.MaxName+1))), `claim "sub"`},
		}
		for i, c := range cases {
			_, err := verifier.Verify(t.Context(), c.token)
			require.ErrorIs(t, err, kerr.SaslAuthenticationFailed, i)
			assert.ErrorContains(t, err, c.reason, i)
			assert.NotContains(t, err.Error(), c.token[:7], i)
		}
	})
}

func TestAGoodTokenNamesItsUserByTheChosenClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := issuer.New(unusedURL)
		settings := settingsFor(server)
		settings.PrincipalClaim = "email"
		// With the keys' URL, the issuer need not be a URL.
		settings.KeysURL = server.URL + "/keys"
		settings.Issuer = "urn:example"
		verifier := follow(t, settings, server)

		claims := server.Claims("1234").With("iss", "urn:example").With("email", "a@example.com").
			With("aud", []string{"payroll", issuer.Audience}).With("nbf", time.Now().Add(30*time.Second).Unix())
		unnamedKey := server.Key()
		unnamedKey.ID = ""
		for _, key := range []issuer.Key{server.Key(), unnamedKey} {
			bearer, err := verifier.Verify(t.Context(), key.Sign(claims))
			require.NoError(t, err)
			assert.Equal(t, "a@example.com", bearer.User)
			assert.Equal(t, claims["exp"], bearer.Expires.Unix())
		}
	})
}

func TestKeysOfEachKindAreAccepted(t *testing.T) {
	rsaKey, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	ecdsaKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	_, ed25519Key, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	keys := map[jose.SignatureAlgorithm]crypto.Signer{jose.PS256: rsaKey, jose.ES256: ecdsaKey, jose.EdDSA: ed25519Key}

	var published jose.JSONWebKeySet
	for algorithm, key := range keys {
		published.Keys = append(published.Keys, jose.JSONWebKey{Key: key.Public(), Algorithm: string(algorithm)})
	}
	transport := handlerTransport(func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(published) })

	synctest.Test(t, func(t *testing.T) {
		server := issuer.New(unusedURL)
		settings := settingsFor(server)
		settings.KeysURL = unusedURL
		verifier := follow(t, settings, transport)
		verify := func(algorithm jose.SignatureAlgorithm, key crypto.Signer) error {
			signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, nil)
			require.NoError(t, err)
			token, err := jwt.Signed(signer).Claims(map[string]any(server.Claims("alice"))).Serialize()
			require.NoError(t, err)
			return errorOf(verifier.Verify(t.Context(), token))
		}

		for algorithm, key := range keys {
			assert.NoError(t, verify(algorithm, key), algorithm)
		}
		assert.ErrorContains(t, verify(jose.RS256, rsaKey), "not signed by any", "the key is published for another algorithm")
	})
}

func TestANewKeyIsAcceptedAtOnceAndAWithdrawnOneLapses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := issuer.New(unusedURL)
		verifier := follow(t, settingsFor(server), server)
		old := server.Token("alice")
		require.NoError(t, errorOf(verifier.Verify(t.Context(), old)))

		second := issuer.NewKey("second")
		server.Publish(second, server.Key())
		assert.NoError(t, errorOf(verifier.Verify(t.Context(), server.Token("alice"))))
		assert.NoError(t, errorOf(verifier.Verify(t.Context(), old)))

		server.Publish(second)
		time.Sleep(5*time.Minute + time.Second)
		assert.ErrorContains(t, errorOf(verifier.Verify(t.Context(), old)), "not signed by any")
	})
}

func TestTokensOfUnknownKeysCannotFloodTheIssuer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := issuer.New(unusedURL)
		verifier := follow(t, settingsFor(server), server)
		token := issuer.NewKey("unpublished").Sign(server.Claims("alice"))

		// These arrive over ten seconds.
		var clients sync.WaitGroup
		for range 200 {
			clients.Go(func() { assert.ErrorContains(t, errorOf(verifier.Verify(t.Context(), token)), "not signed by any") })
			time.Sleep(50 * time.Millisecond)
		}
		clients.Wait()
		assert.LessOrEqual(t, server.Fetches(), 7)
	})
}

func TestWhileTheIssuerIsDownKnownKeysWorkAndOtherTokensAreLeftUndecided(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := issuer.New(unusedURL)
		server.SetDown(true)
		verifier := follow(t, settingsFor(server), server)
		token := server.Token("alice")
		assert.ErrorIs(t, errorOf(verifier.Verify(t.Context(), token)), auth.ErrIssuerUnavailable)

		server.SetDown(false)
		assert.NoError(t, errorOf(verifier.Verify(t.Context(), token)))

		server.SetDown(true)
		time.Sleep(30 * time.Minute)
		assert.NoError(t, errorOf(verifier.Verify(t.Context(), token)))
		server.Publish(issuer.NewKey("second"))
		assert.ErrorIs(t, errorOf(verifier.Verify(t.Context(), server.Token("alice"))), auth.ErrIssuerUnavailable)
	})
}

// A handlerTransport serves every request in this process, whatever its host.
type handlerTransport http.HandlerFunc

func (h handlerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	h(recorder, r)
	return recorder.Result(), r.Context().Err()
}

func TestKeysAreNotTakenFromAnIssuerThatMisbehaves(t *testing.T) {
	server := issuer.New(unusedURL)
	discovery := func(name, keysURL string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			_ = json.NewEncoder(w).Encode(map[string]string{"issuer": name, "jwks_uri": keysURL})
		}
	}
	const inTheClear = "http://keys.invalid/keys"
	answers := map[string]http.HandlerFunc{
		"must be exactly that":      discovery("another", server.URL+"/keys"),
		"the jwks_uri in":           discovery(server.URL, inTheClear),
		"no public key":             discovery(server.URL, server.URL+"/no-keys"),
		"a redirect leads":          http.RedirectHandler(inTheClear, http.StatusFound).ServeHTTP,
		"too many redirects":        http.RedirectHandler(server.URL, http.StatusFound).ServeHTTP,
		"needs --oauth-jwks-url":    http.NotFound,
		"expected up to 1 MiB":      func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "%*s{}", 2<<20, "") },
		"context deadline exceeded": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	}
	for logged, answer := range answers {
		synctest.Test(t, func(t *testing.T) {
			transport := handlerTransport(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/keys" {
					server.ServeHTTP(w, r)
					return
				}
				answer(w, r)
			})
			var log strings.Builder
			verifier := auth.NewIssuer(settingsFor(server), transport, slog.New(slog.NewTextHandler(&log, nil)))
			ctx, stop := context.WithCancel(t.Context())
			var running sync.WaitGroup
			running.Go(func() { verifier.Run(ctx) })

			assert.ErrorIs(t, errorOf(verifier.Verify(ctx, server.Token("alice"))), auth.ErrIssuerUnavailable, logged)
			time.Sleep(time.Minute)
			stop()
			running.Wait()
			assert.Equal(t, 1, strings.Count(log.String(), logged), "%q in %s", logged, log.String())
		})
	}
}

func TestAnIssuersHTTPSIsTrustedByItsAuthoritysFile(t *testing.T) {
	t.Parallel()
	authority := faultproxy.NewAuthority()
	server := issuer.New("")
	listener := httptest.NewUnstartedServer(server)
	listener.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	listener.TLS = authority.ServerConfig()
	server.URL = "https://" + strings.Replace(listener.Listener.Addr().String(), "127.0.0.1", "localhost", 1)
	listener.StartTLS()
	t.Cleanup(listener.Close)

	trusting := func(authority *faultproxy.Authority) *auth.Issuer {
		path := filepath.Join(t.TempDir(), "ca.pem")
		require.NoError(t, os.WriteFile(path, authority.PEM(), 0o600))
		transport, err := auth.IssuerTransport(path)
		require.NoError(t, err)
		return follow(t, settingsFor(server), transport)
	}
	right := trusting(authority)
	wrong := trusting(faultproxy.NewAuthority())
	assert.ErrorIs(t, errorOf(wrong.Verify(t.Context(), server.Token("alice"))), auth.ErrIssuerUnavailable)
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.NoError(c, errorOf(right.Verify(t.Context(), server.Token("alice"))))
	}, time.Minute, 10*time.Millisecond)
}

func TestOAuthBearerFindsTheTokenAmongExtensionsAndLetsNobodyActAsAnother(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		extensions := rapid.MapOf(rapid.StringMatching(`[b-z]{1,5}`), rapid.StringMatching(`(auth=Bearer )?[ -~]+`))
		sent := oauth.Auth{
			Token:      rapid.StringMatching(`[-_.a-zA-Z0-9]+=*`).Draw(t, "token"),
			Zid:        rapid.SampledFrom([]string{"", "alice", "admin"}).Draw(t, "actAs"),
			Extensions: extensions.Draw(t, "extensions"),
		}
		client, message, err := sent.AsMechanism().Authenticate(t.Context(), "")
		require.NoError(t, err)

		login := auth.NewTokenLogin(func(token string) (auth.Bearer, error) {
			assert.Equal(t, sent.Token, token)
			return auth.Bearer{User: "alice"}, nil
		})
		err = exchange(client, message, login, nil)
		assert.Equal(t, sent.Zid != "admin", err == nil, err)
		assert.Equal(t, sent.Zid != "admin", login.Done)
	})
}

func FuzzTokenLogin(f *testing.F) {
	server := issuer.New(unusedURL)
	verifier := follow(f, settingsFor(server), server)
	require.NoError(f, errorOf(verifier.Verify(f.Context(), server.Token("alice"))))
	for _, token := range server.BadTokens("alice") {
		f.Add("n,a=alice,\x01auth=Bearer " + token + "\x01trace=1\x01\x01")
	}

	// With a context that has ended, a token of an unknown key does not wait for a fetch.
	ended, cancel := context.WithCancel(f.Context())
	cancel()
	f.Fuzz(func(t *testing.T, message string) {
		login := auth.NewTokenLogin(func(token string) (auth.Bearer, error) { return verifier.Verify(ended, token) })
		_, err := login.Step([]byte(message), nil)
		assert.Error(t, err)
		assert.False(t, login.Done)
	})
}
