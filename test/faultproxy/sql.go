package faultproxy

import (
	"bytes"
	"net"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"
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
	// RoundTrips counts the times that a client has sent something after the server said that it was ready for a query.
	// Statements that are sent together count once, whatever their size. Connecting and logging in do not count.
	RoundTrips atomic.Int64

	delay    atomic.Int64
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
		state := &sqlConn{}
		go p.relayRequests(client, server, state)
		go p.relayReplies(server, client, state)
	}
}

// Redirect sends new connections to the server at another address.
func (p *SQL) Redirect(address string) { p.upstream.Store(&address) }

// SetDelay adds a time to every round trip, as a distant server would.
func (p *SQL) SetDelay(roundTrip time.Duration) { p.delay.Store(int64(roundTrip)) }

// sqlConn is what the two directions of a connection share.
type sqlConn struct {
	// Once a connection is silenced, not even its closing is passed on.
	silenced atomic.Bool
	// ready says that the server has sent ReadyForQuery since the client last sent anything.
	ready atomic.Bool
}

// chunk is what one read from a client returned, with the time at which the server is to have it.
type chunk struct {
	data []byte
	due  time.Time
}

const (
	chunkBytes     = 64 << 10
	chunksInFlight = 256
)

// relayRequests copies from the client to the server. The whole delay is spent in this direction. Reading goes on while
// earlier chunks wait, so a large message or a pipeline is late by the delay once, as it is on a long wire.
func (p *SQL) relayRequests(client, server net.Conn, state *sqlConn) {
	p.conns.Store(client, nil)
	defer p.conns.Delete(client)
	defer client.Close()

	inFlight := make(chan chunk, chunksInFlight)
	defer close(inFlight)
	go deliver(inFlight, server, state)

	buffer := make([]byte, chunkBytes)
	for {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		if state.ready.Swap(false) {
			p.RoundTrips.Add(1)
		}
		if p.passes(state) {
			inFlight <- chunk{data: bytes.Clone(buffer[:n]), due: time.Now().Add(time.Duration(p.delay.Load()))}
		}
	}
}

// deliver writes each chunk when it is due, and then closes the connection.
func deliver(inFlight <-chan chunk, server net.Conn, state *sqlConn) {
	timer := newExactTimer()
	defer timer.close()

	for next := range inFlight {
		timer.sleepUntil(next.due)
		// If this fails, the relay of the other direction meets the same failure.
		_, _ = server.Write(next.data)
	}
	if !state.silenced.Load() {
		_ = server.Close()
	}
}

// relayReplies copies from the server to the client.
func (p *SQL) relayReplies(server, client net.Conn, state *sqlConn) {
	p.conns.Store(server, nil)
	defer p.conns.Delete(server)
	defer server.Close()

	// These are PostgreSQL's CommandComplete message for a COMMIT, and the start of ReadyForQuery.
	commitReply := streamSearch{pattern: []byte("C\x00\x00\x00\x0bCOMMIT\x00")}
	readyForQuery := streamSearch{pattern: []byte("Z\x00\x00\x00\x05")}

	buffer := make([]byte, chunkBytes)
	for {
		n, err := server.Read(buffer)
		if err != nil {
			break
		}
		passes := p.passes(state)
		if commitReply.endsIn(buffer[:n]) && p.isCommitToLose() {
			p.Lost.Add(1)
			break
		}
		if readyForQuery.endsIn(buffer[:n]) {
			state.ready.Store(true)
		}
		if passes {
			// If this fails, the relay of the other direction meets the same failure.
			_, _ = client.Write(buffer[:n])
		}
	}
	if !state.silenced.Load() {
		_ = client.Close()
	}
}

// passes says whether bytes that have just arrived go on.
func (p *SQL) passes(state *sqlConn) bool {
	if p.Silent.Load() {
		state.silenced.Store(true)
	}
	return !state.silenced.Load()
}

// isCommitToLose counts a reply to COMMIT, and picks every LoseEvery-th.
func (p *SQL) isCommitToLose() bool {
	every := p.LoseEvery.Load()
	if every <= 0 {
		return false
	}
	return p.commits.Add(1)%every == 0
}

// streamSearch finds a pattern in a stream, also where two reads divide it, as they may in the long reply to a pipeline.
type streamSearch struct {
	pattern []byte
	// tail is the end of the stream so far. It is shorter than the pattern.
	tail []byte
}

// endsIn takes the stream's next bytes, and says whether an occurrence of the pattern ends in them.
func (s *streamSearch) endsIn(data []byte) bool {
	keep := len(s.pattern) - 1
	seam := slices.Concat(s.tail, data[:min(keep, len(data))])
	found := bytes.Contains(seam, s.pattern) || bytes.Contains(data, s.pattern)
	if len(data) < keep {
		data = seam
	}
	s.tail = append(s.tail[:0], data[max(0, len(data)-keep):]...)
	return found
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
