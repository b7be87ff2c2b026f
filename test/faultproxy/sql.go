package faultproxy

import (
	"bytes"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
)

// SQL stands between Yarder and PostgreSQL.
type SQL struct {
	// URL is the database's, through the proxy.
	URL string
	// Silent makes it take bytes and pass none on. A connection that has met that never works again.
	Silent atomic.Bool
	// LoseEvery, unless it is 0, breaks the connection in place of every so many replies to COMMIT. Lost counts them.
	LoseEvery, Lost atomic.Int64

	listener net.Listener
	upstream atomic.Pointer[string]
	commits  atomic.Int64
	conns    sync.Map
}

// StartSQL runs a proxy for a database, whose URL must turn TLS off.
func StartSQL(database string) *SQL {
	address := must(url.Parse(database))
	p := &SQL{listener: must(net.Listen("tcp", "127.0.0.1:0"))}
	p.Redirect(address.Host)
	address.Host = p.listener.Addr().String()
	p.URL = address.String()
	go func() {
		for client, err := p.listener.Accept(); err == nil; client, err = p.listener.Accept() {
			server, err := net.Dial("tcp", *p.upstream.Load())
			if err != nil {
				_ = client.Close()
				continue
			}
			var dead atomic.Bool
			go p.relay(client, server, &dead)
			go p.relay(server, client, &dead)
		}
	}()
	return p
}

// Redirect sends new connections to the server at another address.
func (p *SQL) Redirect(address string) { p.upstream.Store(&address) }

var committed = []byte("C\x00\x00\x00\x0bCOMMIT\x00")

func (p *SQL) relay(from, to net.Conn, dead *atomic.Bool) {
	p.conns.Store(from, nil)
	defer p.conns.Delete(from)
	defer from.Close()
	buffer := make([]byte, 32<<10)
	for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
		if p.Silent.Load() {
			dead.Store(true)
		}
		if every := p.LoseEvery.Load(); every > 0 && bytes.Contains(buffer[:n], committed) && p.commits.Add(1)%every == 0 {
			p.Lost.Add(1)
			break
		} else if !dead.Load() {
			_, _ = to.Write(buffer[:n]) // the other relay meets the same failure
		}
	}
	if !dead.Load() {
		_ = to.Close()
	}
}

// Break closes the connections that there are now.
func (p *SQL) Break() {
	for conn := range p.conns.Range {
		_ = conn.(net.Conn).Close()
	}
}

// Close ends the proxy and its connections.
func (p *SQL) Close() {
	_ = p.listener.Close()
	p.Break()
}
