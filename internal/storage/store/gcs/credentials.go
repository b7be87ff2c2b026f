package gcs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/httptransport"
	sdk "google.golang.org/api/storage/v1"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/credential"
)

// Credentials chooses an identity. With none set, requests are anonymous.
type Credentials struct {
	JSON string
	// Path is a file of such JSON, which is read again whenever it changes.
	Path string
	// Default is Google's Application Default Credentials. The file that
	// GOOGLE_APPLICATION_CREDENTIALS names is followed as Path is.
	Default bool
}

// identityTimeout limits a request for a token.
const identityTimeout = 20 * time.Second

type tokenCache = credential.Cache[*auth.Token]

// signing returns a transport that adds the identity's token to each request.
func (c Credentials) signing(base http.RoundTripper) (http.RoundTripper, error) {
	if c == (Credentials{}) {
		return base, nil
	}
	options := &credentials.DetectOptions{
		Scopes: []string{sdk.DevstorageReadWriteScope},
		Client: &http.Client{Transport: base, Timeout: identityTimeout},
		Logger: slog.New(slog.DiscardHandler),
		// The SDK tries an early renewal only once, and then lets the token run out. A tokenCache goes on trying.
		DisableAsyncRefresh: true,
	}
	s := &signer{base: base}
	s.tokens.Read = c.reader()
	s.tokens.Build = func(content []byte) (*tokenCache, error) { return c.load(content, options) }
	if c.Default {
		// Finding default credentials may ask the metadata service, so that waits for the first request.
		return s, nil
	}
	_, err := s.tokens.Get()
	return s, err
}

// reader returns the function that reads the credentials' JSON. Default credentials may have none.
func (c Credentials) reader() func() ([]byte, error) {
	path := c.Path
	if c.Default {
		path = os.Getenv("GOOGLE_APPLICATION_CREDENTIALS")
	}
	if path == "" {
		return func() ([]byte, error) { return []byte(c.JSON), nil }
	}
	return credential.File(path)
}

func (c Credentials) load(content []byte, options *credentials.DetectOptions) (*tokenCache, error) {
	identity, err := c.identity(content, options)
	if err != nil {
		return nil, err
	}
	return &tokenCache{Fetch: func(ctx context.Context) (*auth.Token, time.Time, error) {
		token, err := identity.Token(ctx)
		if err != nil {
			return nil, time.Time{}, err
		}
		return token, token.Expiry, nil
	}}, nil
}

func (c Credentials) identity(content []byte, options *credentials.DetectOptions) (*auth.Credentials, error) {
	if c.Default && len(content) == 0 {
		return credentials.DetectDefault(options)
	}
	var header struct{ Type credentials.CredType }
	if json.Unmarshal(content, &header) != nil || header.Type == "" {
		return nil, errors.New(`the credentials are not JSON with a "type"`)
	}
	return credentials.NewCredentialsFromJSON(header.Type, content, options)
}

// A signer is an http.RoundTripper that adds the current access token to each request.
type signer struct {
	base   http.RoundTripper
	tokens credential.Reloader[*tokenCache]
}

func (s *signer) RoundTrip(request *http.Request) (*http.Response, error) {
	var token *auth.Token
	cache, err := s.tokens.Get()
	if err == nil {
		token, err = cache.Get(request.Context())
	}
	if err != nil {
		if request.Body != nil {
			// A RoundTripper must close the body even when it fails.
			_ = request.Body.Close()
		}
		return nil, &store.Error{Class: store.Denied, Err: fmt.Errorf("get Google credentials: %w", err)}
	}
	request = request.Clone(request.Context())
	httptransport.SetAuthHeader(token, request)
	return s.base.RoundTrip(request)
}
