package s3

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/store"
)

// httpClient sends the SDK's requests and reports their bytes to the store.Meter
// in their context. It follows no redirect, since a signature holds for one host.
type httpClient struct {
	transport *http.Transport
}

func newHTTPClient(roots *x509.CertPool, skipVerify bool) *httpClient {
	return &httpClient{transport: &http.Transport{
		Proxy:       http.ProxyFromEnvironment,
		DialContext: dial,
		// With its own TLS settings the transport keeps to HTTP/1.1, which gives
		// each part a connection and a congestion window of its own.
		TLSClientConfig: &tls.Config{
			RootCAs: roots, InsecureSkipVerify: skipVerify, ClientSessionCache: tls.NewLRUClientSessionCache(0),
		},
		TLSHandshakeTimeout: 30 * time.Second,
		DisableCompression:  true,
		MaxIdleConnsPerHost: 128,
		IdleConnTimeout:     15 * time.Second, // S3 closes idle connections after about 20 s
	}}
}

// dial connects to address. Names under .localhost are loopback (RFC 6761), so
// virtual-host addressing works against a store on this machine.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	if host, port, err := net.SplitHostPort(address); err == nil && strings.HasSuffix(host, ".localhost") {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	return (&net.Dialer{Timeout: 30 * time.Second}).DialContext(ctx, network, address)
}

func (c *httpClient) Do(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	req.Header.Set("Accept-Encoding", "identity")
	if req.Body != nil && req.Body != http.NoBody {
		req.Body = struct {
			io.Reader
			io.Closer
		}{store.Outgoing(ctx, req.Body), req.Body}
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	store.Moved(ctx)
	resp.Body = store.Incoming(ctx, resp.Body)
	return resp, nil
}

// trustAnchors returns roots, or the system's if nil, together with AWS_CA_BUNDLE.
func trustAnchors(roots *x509.CertPool) (*x509.CertPool, error) {
	path := os.Getenv("AWS_CA_BUNDLE")
	if path == "" {
		return roots, nil
	}
	bundle, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("AWS_CA_BUNDLE: %w", err)
	}
	if roots != nil {
		roots = roots.Clone()
	} else if roots, err = x509.SystemCertPool(); err != nil {
		roots = x509.NewCertPool()
	}
	if !roots.AppendCertsFromPEM(bundle) {
		return nil, fmt.Errorf("AWS_CA_BUNDLE: %s holds no PEM certificate", path)
	}
	return roots, nil
}
