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
	// If LoseEvery is n, the proxy breaks the connection in place of every nth reply to COMMIT. Zero loses none.
	LoseEvery atomic.Int64
	// Lost counts those replies.
	Lost atomic.Int64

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
	go p.accept()
	return p
}

func (p *SQL) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", *p.upstream.Load())
		if err != nil {
			_ = client.Close()
			continue
		}
		var silenced atomic.Bool
		go p.relay(client, server, &silenced)
		go p.relay(server, client, &silenced)
	}
}

// Redirect sends new connections to the server at another address.
func (p *SQL) Redirect(address string) { p.upstream.Store(&address) }

// commitReply is PostgreSQL's CommandComplete message for a COMMIT.
var commitReply = []byte("C\x00\x00\x00\x0bCOMMIT\x00")

// relay copies one direction of a connection. Once that is silenced, not even its closing is passed on.
func (p *SQL) relay(from, to net.Conn, silenced *atomic.Bool) {
	p.conns.Store(from, nil)
	defer p.conns.Delete(from)
	defer from.Close()

	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			break
		}
		if p.Silent.Load() {
			silenced.Store(true)
		}
		if p.isReplyToLose(buffer[:n]) {
			p.Lost.Add(1)
			break
		}
		if !silenced.Load() {
			// If this fails, the relay of the other direction meets the same failure.
			_, _ = to.Write(buffer[:n])
		}
	}
	if !silenced.Load() {
		_ = to.Close()
	}
}

// isReplyToLose counts the replies to COMMIT, and picks every LoseEvery-th.
func (p *SQL) isReplyToLose(data []byte) bool {
	every := p.LoseEvery.Load()
	if every <= 0 || !bytes.Contains(data, commitReply) {
		return false
	}
	return p.commits.Add(1)%every == 0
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
