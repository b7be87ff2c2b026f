package protocol

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/yarder-project/yarder/internal/broker/auth"
)

const (
	// loginTimeout is how long a client has, from connecting, to authenticate.
	loginTimeout = 15 * time.Second
	// tlsWriteSize is how much a TLS client must read within each stallTimeout.
	tlsWriteSize = 256 << 10
)

// authState is how far a connection has come in authenticating. Only the reader changes it.
type authState struct {
	client auth.Client
	// authenticated is set once SASL has succeeded, or right after the handshake if the listener does not use SASL.
	// It is cleared again for the time of a re-authentication.
	authenticated bool
	// mechanism is the SASL mechanism that the client has chosen.
	mechanism string
	// sessionEnd is nil unless the client has signed in for a limited time. See conn_session.go.
	sessionEnd atomic.Pointer[time.Time]
	// login is the SASL exchange. It is nil until the client has chosen a mechanism.
	login *auth.Login
	// rawSASL is set while SASL tokens come with no Kafka header, as they do after version 0 of SaslHandshake.
	rawSASL bool
}

// handshake learns what it can of the client before its first request: its address, and under TLS its certificate.
func (c *conn) handshake(ctx context.Context) error {
	host, _, _ := net.SplitHostPort(c.socket.RemoteAddr().String())
	c.client = auth.ClientAt(host).WithUser(auth.Anonymous)

	if socket, ok := c.socket.(tlsSocket); ok {
		if err := c.handshakeTLS(ctx, socket); err != nil {
			return err
		}
	}
	c.authenticated = !c.listener.usesSASL()
	return nil
}

func (c *conn) handshakeTLS(ctx context.Context, socket tlsSocket) error {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()

	err := socket.HandshakeContext(ctx)
	if errors.Is(err, io.EOF) {
		// Something only checked that the port is open, which is not worth a warning.
		return err
	}
	if err != nil {
		return authenticationErrorf("the TLS handshake failed: %w", err)
	}

	// Under SASL a certificate only admits the client, and the user that signs in is its principal.
	if !c.listener.MutualTLS || c.listener.usesSASL() {
		return nil
	}
	c.client, err = c.PrincipalRules.Identify(c.client, socket.ConnectionState().PeerCertificates[0])
	if err != nil {
		return authenticationError{error: err}
	}
	return nil
}

// A tlsSocket is a TLS connection that gives each piece of a large write a deadline of its own.
// A plain socket can go on after a write has timed out, and conn.write relies on that; a TLS connection cannot.
type tlsSocket struct{ *tls.Conn }

func (s tlsSocket) Write(data []byte) (int, error) {
	written := 0
	for piece := range slices.Chunk(data, tlsWriteSize) {
		setWriteTimeout(s.Conn, stallTimeout)
		n, err := s.Conn.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}
