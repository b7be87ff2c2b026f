// Package faultproxy stands between Yarder and a store, and misbehaves on request.
package faultproxy

import (
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
)

// A Fault handles a call in the store's place. It may pass it on with c.Next.
type Fault func(c *Call)

// A Proxy forwards S3 requests through its faults, in the order of their adding.
type Proxy struct {
	// URL is the proxy's endpoint. Its host is localhost, so a bucket's name can go in front.
	URL string

	upstream  *url.URL
	server    *httptest.Server
	transport *http.Transport
	closed    chan struct{}

	mu     sync.Mutex
	faults []*Fault
	seen   []Request
}

// Start runs a proxy for the S3 server at upstream. With an authority it speaks TLS.
func Start(upstream string, authority *Authority) *Proxy {
	target, err := url.Parse(upstream)
	if err != nil {
		panic(err)
	}
	p := &Proxy{
		upstream:  target,
		transport: &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 64},
		closed:    make(chan struct{}),
	}
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	p.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	if authority == nil {
		p.server.Start()
	} else {
		p.server.TLS = authority.ServerConfig()
		p.server.StartTLS()
	}
	p.URL = strings.Replace(p.server.URL, "127.0.0.1", "localhost", 1)
	return p
}

// Close ends the proxy and every call that it holds.
func (p *Proxy) Close() {
	close(p.closed)
	p.server.CloseClientConnections()
	p.server.Close()
	p.transport.CloseIdleConnections()
}

// Add switches faults on, until off is called.
func (p *Proxy) Add(faults ...Fault) (off func()) {
	added := make([]*Fault, len(faults))
	for i := range faults {
		added[i] = &faults[i]
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = slices.Concat(p.faults, added)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.faults = slices.DeleteFunc(slices.Clone(p.faults), func(f *Fault) bool { return slices.Contains(added, f) })
	}
}

// Seen returns the requests so far that match, in the order of their arrival.
func (p *Proxy) Seen(matches ...Match) []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.seen), func(r Request) bool { return !All(matches...)(r) })
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	c := &Call{Request: Describe(r), HTTP: r, Writer: w, proxy: p}
	p.mu.Lock()
	p.seen = append(p.seen, c.Request)
	c.rest = p.faults
	p.mu.Unlock()
	c.Next()
}

// forward sends a call to the store as it is, so that the store checks Yarder's
// own signature. Only a request that had to be rewritten is signed again.
func (p *Proxy) forward(c *Call) {
	out := c.HTTP.Clone(c.HTTP.Context())
	out.RequestURI = ""
	out.URL.Scheme = p.upstream.Scheme
	out.URL.Host = p.upstream.Host
	if out.ContentLength == 0 {
		out.Body = http.NoBody
	}
	if c.VirtualHost {
		// The store is always asked in path style.
		out.Host = ""
		out.URL.RawPath = "/" + c.Bucket + out.URL.EscapedPath()
		out.URL.Path = "/" + c.Bucket + out.URL.Path
	}
	if c.VirtualHost || c.signAgain {
		sign(out)
	}

	response, err := p.transport.RoundTrip(out)
	if err != nil {
		Reset(c)
	}
	defer response.Body.Close()
	maps.Copy(c.Writer.Header(), response.Header)
	c.Writer.WriteHeader(response.StatusCode)
	if _, err := io.Copy(c.Writer, response.Body); err != nil {
		Reset(c)
	}
}
