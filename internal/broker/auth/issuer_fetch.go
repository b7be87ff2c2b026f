package auth

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-jose/go-jose/v4"
)

// This file has the HTTP requests to an OAuth issuer.

const (
	discoveryPath   = "/.well-known/openid-configuration"
	maxDocumentSize = 1 << 20
	maxRedirects    = 5
)

// IssuerTransport returns the transport for an Issuer. It trusts the authorities in caFile, or the system's if that is "".
func IssuerTransport(caFile string) (http.RoundTripper, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	if caFile == "" {
		return transport, nil
	}

	text, err := readPEM(caFile)
	if err != nil {
		return nil, err
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM([]byte(text)) {
		return nil, errors.New(caFile + " holds no certificate in PEM")
	}
	transport.TLSClientConfig = &tls.Config{RootCAs: authorities, MinVersion: tls.VersionTLS12}
	return transport, nil
}

// CheckIssuerURL fails unless keys from a URL can be trusted. Whoever could change them on their way could sign in as anybody.
func CheckIssuerURL(text string) error {
	address, err := url.Parse(text)
	if err != nil || address.Host == "" {
		return errors.New("it is not a URL such as https://login.example.com/realms/main")
	}

	isLoopback := address.Hostname() == "localhost" || net.ParseIP(address.Hostname()).IsLoopback()
	switch {
	case address.User != nil:
		return errors.New("it must have no user or password in it")
	case address.Scheme == "https", address.Scheme == "http" && isLoopback:
		return nil
	default:
		return errors.New("it must begin with https://, or with http:// on loopback")
	}
}

func checkRedirect(request *http.Request, earlier []*http.Request) error {
	if len(earlier) > maxRedirects {
		return errors.New("there are too many redirects")
	}
	if err := CheckIssuerURL(request.URL.String()); err != nil {
		return fmt.Errorf("a redirect leads to this URL: %w", err)
	}
	return nil
}

// fetchKeys returns the issuer's public keys for signatures. There is at least one.
func (i *Issuer) fetchKeys(ctx context.Context) ([]jose.JSONWebKey, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()

	keysURL, err := i.findKeysURL(ctx)
	if err != nil {
		return nil, err
	}
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := i.getJSON(ctx, keysURL, &set); err != nil {
		return nil, err
	}

	// A key of an unknown kind must not spoil the others (RFC 7517, section 5).
	var keys []jose.JSONWebKey
	for _, text := range set.Keys {
		var key jose.JSONWebKey
		if err := key.UnmarshalJSON(text); err != nil {
			continue
		}
		if key.IsPublic() && (key.Use == "" || key.Use == "sig") {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s has no public key for signatures", keysURL)
	}
	return keys, nil
}

// findKeysURL asks the issuer where its keys are, unless the settings say so.
func (i *Issuer) findKeysURL(ctx context.Context) (string, error) {
	if i.settings.KeysURL != "" {
		return i.settings.KeysURL, nil
	}

	var document struct {
		Issuer  string `json:"issuer"`
		KeysURL string `json:"jwks_uri"`
	}
	documentURL := strings.TrimSuffix(i.settings.Issuer, "/") + discoveryPath
	if err := i.getJSON(ctx, documentURL, &document); err != nil {
		return "", fmt.Errorf("%w (an issuer that has no discovery needs --oauth-jwks-url)", err)
	}
	if document.Issuer != i.settings.Issuer {
		return "", fmt.Errorf("%s calls the issuer %.200q, and --oauth-issuer must be exactly that", documentURL, document.Issuer)
	}
	if err := CheckIssuerURL(document.KeysURL); err != nil {
		return "", fmt.Errorf("the jwks_uri in %s: %w", documentURL, err)
	}
	return document.KeysURL, nil
}

func (i *Issuer) getJSON(ctx context.Context, address string, into any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept", "application/json, application/jwk-set+json")
	response, err := i.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()

	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("get %s: status %d", address, response.StatusCode)
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxDocumentSize)).Decode(into); err != nil {
		return fmt.Errorf("get %s: expected up to 1 MiB of JSON: %w", address, err)
	}
	return nil
}
