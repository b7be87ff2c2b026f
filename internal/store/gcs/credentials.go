package gcs

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/httptransport"
	sdk "google.golang.org/api/storage/v1"

	"github.com/yarder-project/yarder/internal/store"
)

// Credentials chooses an identity. With none set, requests are anonymous.
type Credentials struct {
	JSON string
	Path string
	// Default is Google's Application Default Credentials.
	Default bool
}

// signing returns a transport that adds the identity's token to each request.
func (c Credentials) signing(base http.RoundTripper) (_ http.RoundTripper, err error) {
	options := &credentials.DetectOptions{
		Scopes: []string{sdk.DevstorageReadWriteScope}, Client: &http.Client{Transport: base, Timeout: 20 * time.Second}, Logger: slog.New(slog.DiscardHandler),
	}
	s := &signer{base: base}
	content := []byte(c.JSON)
	switch {
	case c.Default: // finding them may ask the metadata service, so it waits for the first request
		s.find = func() (*auth.Credentials, error) { return credentials.DetectDefault(options) }
		return s, nil
	case c.Path != "":
		if content, err = os.ReadFile(c.Path); err != nil {
			return nil, err
		}
	case c.JSON == "":
		return base, nil
	}
	var header struct{ Type credentials.CredType }
	if json.Unmarshal(content, &header) != nil || header.Type == "" {
		return nil, errors.New(`the credentials are not JSON with a "type"`)
	}
	if s.found, err = credentials.NewCredentialsFromJSON(header.Type, content, options); err != nil {
		return nil, err
	}
	return s, nil
}

type signer struct {
	base http.RoundTripper
	find func() (*auth.Credentials, error)

	mu    sync.Mutex
	found *auth.Credentials
}

func (s *signer) identity() (_ *auth.Credentials, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.found == nil {
		s.found, err = s.find()
	}
	return s.found, err
}

func (s *signer) RoundTrip(request *http.Request) (*http.Response, error) {
	var token *auth.Token
	identity, err := s.identity()
	if err == nil {
		token, err = identity.Token(request.Context())
	}
	if err != nil {
		if request.Body != nil {
			_ = request.Body.Close() // as a RoundTripper must
		}
		return nil, &store.Error{Class: store.Denied, Err: fmt.Errorf("get Google credentials: %w", err)}
	}
	request = request.Clone(request.Context())
	httptransport.SetAuthHeader(token, request)
	return s.base.RoundTrip(request)
}
