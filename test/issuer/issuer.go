// Package issuer is an OAuth authorization server for tests. It serves discovery, its keys, and tokens for client credentials.
//
// It signs with the standard library alone, so that the broker's library is not checked against itself.
package issuer

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"maps"
	"math/big"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"
)

// Audience is whom the tokens are for, unless a test changes that.
const Audience = "yarder"

// Claims are a token's payload.
type Claims map[string]any

// With returns a copy in which a claim has this value, or is missing if the value is nil.
func (c Claims) With(name string, value any) Claims {
	changed := maps.Clone(c)
	changed[name] = value
	if value == nil {
		delete(changed, name)
	}
	return changed
}

// A Key signs tokens by RS256.
type Key struct {
	ID      string
	private *rsa.PrivateKey
}

// NewKey makes a key that no issuer has published.
func NewKey(id string) Key { return Key{ID: id, private: must(rsa.GenerateKey(rand.Reader, 2048))} }

// Sign returns a token.
func (k Key) Sign(claims Claims) string {
	text := Unsigned(map[string]string{"alg": "RS256", "typ": "JWT", "kid": k.ID}, claims)
	digest := sha256.Sum256([]byte(text))
	return text + "." + encode(must(rsa.SignPKCS1v15(nil, k.private, crypto.SHA256, digest[:])))
}

// Public returns the key as a JSON Web Key.
func (k Key) Public() map[string]string {
	exponent := big.NewInt(int64(k.private.E))
	return map[string]string{"kty": "RSA", "use": "sig", "kid": k.ID, "n": encode(k.private.N.Bytes()), "e": encode(exponent.Bytes())}
}

// Unsigned returns the two parts of a token that its signature covers.
func Unsigned(header map[string]string, claims Claims) string {
	return encode(must(json.Marshal(header))) + "." + encode(must(json.Marshal(claims)))
}

// An Issuer is an http.Handler. It is also an http.RoundTripper, for tests that use no network.
type Issuer struct {
	URL string

	mu sync.Mutex
	// published begins with the key that signs.
	published []Key
	down      bool
	fetches   int
	// canned has the tokens that the token endpoint gives to some client ids.
	canned map[string]string
}

// New returns an issuer that has one key, and does not listen.
func New(url string) *Issuer {
	return &Issuer{URL: url, published: []Key{NewKey("first")}, canned: map[string]string{}}
}

// Start returns an issuer that listens on loopback until the test ends.
func Start(t testing.TB) *Issuer {
	i := New("")
	server := httptest.NewUnstartedServer(i)
	i.URL = "http://" + server.Listener.Addr().String()
	server.Start()
	t.Cleanup(server.Close)
	return i
}

// Flags returns what a broker needs in order to accept the issuer's tokens.
func (i *Issuer) Flags() []string {
	return []string{"--oauth-issuer", i.URL, "--oauth-audience", Audience}
}

// Claims returns those of a token that is good for an hour.
func (i *Issuer) Claims(user string) Claims {
	now := time.Now()
	return Claims{"iss": i.URL, "aud": Audience, "sub": user, "iat": now.Unix(), "exp": now.Add(time.Hour).Unix()}
}

// Key returns the key that signs.
func (i *Issuer) Key() Key {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.published[0]
}

// Token returns a good token.
func (i *Issuer) Token(user string) string { return i.Key().Sign(i.Claims(user)) }

// BadTokens returns tokens for a user that must be refused, by what is wrong with them.
func (i *Issuer) BadTokens(user string) map[string]string {
	claims := i.Claims(user)
	anHourAgo := time.Now().Add(-time.Hour).Unix()
	return map[string]string{
		"expired":  i.Key().Sign(claims.With("iat", anHourAgo-60).With("exp", anHourAgo)),
		"forged":   NewKey(i.Key().ID).Sign(claims),
		"unsigned": Unsigned(map[string]string{"alg": "none"}, claims) + ".",
		"audience": i.Key().Sign(claims.With("aud", "payroll")),
	}
}

// Publish replaces the issuer's keys. The first one signs from now on.
func (i *Issuer) Publish(keys ...Key) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.published = keys
}

// SetDown has every request answered with 503, or ends that.
func (i *Issuer) SetDown(down bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.down = down
}

// Give has the token endpoint answer a client id with this token. Any other id gets a good token for the user of that name.
func (i *Issuer) Give(clientID, token string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.canned[clientID] = token
}

// Fetches returns how often the keys have been served.
func (i *Issuer) Fetches() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.fetches
}

func (i *Issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	defer i.mu.Unlock()
	var answer any
	switch {
	case i.down:
		http.Error(w, "down", http.StatusServiceUnavailable)
		return
	case r.URL.Path == "/.well-known/openid-configuration":
		answer = map[string]string{"issuer": i.URL, "jwks_uri": i.URL + "/keys"}
	case r.URL.Path == "/keys":
		i.fetches++
		answer = i.keySet()
	case r.URL.Path == "/token":
		clientID, _, _ := r.BasicAuth()
		answer = map[string]string{"token_type": "Bearer", "access_token": i.tokenFor(clientID)}
	default:
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer)
}

// RoundTrip serves a request in this process.
func (i *Issuer) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	i.ServeHTTP(recorder, r)
	return recorder.Result(), nil
}

// keySet begins with a key of a kind that nobody knows, which a broker must pass over. The caller holds i.mu.
func (i *Issuer) keySet() any {
	keys := []map[string]string{{"kty": "unheard-of", "kid": "future"}}
	for _, key := range i.published {
		keys = append(keys, key.Public())
	}
	return map[string]any{"keys": keys}
}

// tokenFor is called with i.mu held.
func (i *Issuer) tokenFor(clientID string) string {
	if token, ok := i.canned[clientID]; ok {
		return token
	}
	return i.published[0].Sign(i.Claims(clientID))
}

func encode(data []byte) string { return base64.RawURLEncoding.EncodeToString(data) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
