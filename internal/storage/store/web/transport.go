// Package web is what the stores that speak HTTP have in common: a transport that reports moving bytes, the check
// that a reply holds the range that was asked for, and the classes of HTTP failures.
//
// It errs toward doubt: a request that may have reached the store and got no answer is reported as unsettled.
package web

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	maxIdleConnsPerHost = 128
	// idleConnTimeout is below the 20 s or so after which S3 closes an idle connection.
	idleConnTimeout = 15 * time.Second
)

// Network says how a store is reached.
type Network struct {
	// RootCAs replaces the system's trust anchors.
	RootCAs *x509.CertPool
	// SkipVerify accepts any certificate from the store.
	SkipVerify bool
	// Proxy takes the place of HTTPS_PROXY and its companions.
	Proxy *url.URL
}

// ProxyFor returns the proxy for a request. A cloud's metadata service is always reached directly.
func (n Network) ProxyFor(request *http.Request) (*url.URL, error) {
	address, err := netip.ParseAddr(request.URL.Hostname())
	if err == nil && address.IsLinkLocalUnicast() {
		return nil, nil
	}
	if n.Proxy != nil {
		return n.Proxy, nil
	}
	return http.ProxyFromEnvironment(request)
}

// A Transport sends requests and reports their bytes to the store.Meter in their
// context. It follows no redirect, since a signature holds for one host.
type Transport struct{ plain *http.Transport }

// NewTransport returns a Transport.
func NewTransport(n Network) *Transport {
	// With its own TLS settings the transport keeps to HTTP/1.1, which gives
	// each part a connection and a congestion window of its own.
	config := &tls.Config{
		RootCAs:            n.RootCAs,
		InsecureSkipVerify: n.SkipVerify,
		ClientSessionCache: tls.NewLRUClientSessionCache(0),
	}
	return &Transport{plain: &http.Transport{
		Proxy:       n.ProxyFor,
		DialContext: dial,
		DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			return dialTLS(ctx, network, address, config)
		},
		// A connection through a proxy does not use DialTLSContext, so it needs the settings too.
		TLSClientConfig:     config,
		TLSHandshakeTimeout: connectTimeout,
		DisableCompression:  true,
		MaxIdleConnsPerHost: maxIdleConnsPerHost,
		IdleConnTimeout:     idleConnTimeout,
	}}
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	request = request.Clone(ctx)
	request.Header.Set("Accept-Encoding", "identity")
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = outgoing(request)
	}

	response, err := t.plain.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	store.Moved(ctx)
	response.Body = store.Incoming(ctx, response.Body)
	return response, nil
}

// Do is RoundTrip, by the name that SDKs ask for.
func (t *Transport) Do(request *http.Request) (*http.Response, error) { return t.RoundTrip(request) }

// Close frees idle connections.
func (t *Transport) Close() { t.plain.CloseIdleConnections() }
