package protocol

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

const (
	// A client has loginTimeout to say who it is, in requests that draw on no budget.
	loginTimeout    = 15 * time.Second
	maxLoginRequest = readBuffer - 4
	// failureDelay slows guessing down.
	failureDelay = 200 * time.Millisecond
)

// signIn is how far a connection has come in proving who it is. Only the goroutine that reads changes it.
type signIn struct {
	client auth.Client
	known  bool
	login  *auth.Login
	bare   bool // after version 0 of the handshake, SASL's messages come with no header
}

// greet runs TLS's handshake, if there is one.
func (c *conn) greet(ctx context.Context) error {
	host, _, _ := net.SplitHostPort(c.socket.RemoteAddr().String())
	c.client = auth.ClientAt(host)
	if secure, ok := c.socket.(tlsSocket); ok {
		ctx, cancel := context.WithTimeout(ctx, loginTimeout)
		defer cancel()
		if err := secure.HandshakeContext(ctx); errors.Is(err, io.EOF) { // a probe of the port
			return err
		} else if err != nil {
			return stranger{violated("the TLS handshake failed: %w", err)}
		} else if c.MutualTLS {
			c.client = c.client.WithCertificate(secure.ConnectionState().PeerCertificates[0])
		}
	}
	c.known = len(c.Mechanisms) == 0
	return nil
}

// A stranger is a violation by a client that has not proved who it is.
type stranger struct{ error }

// A tlsSocket cannot go on after a timeout, so it gives each piece of a large write its own.
type tlsSocket struct{ *tls.Conn }

func (s tlsSocket) Write(data []byte) (written int, err error) {
	for piece := range slices.Chunk(data, 256<<10) {
		_ = s.SetWriteDeadline(time.Now().Add(stallTimeout)) // the write reports a closed socket
		n, err := s.Conn.Write(piece)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (c *call) saslHandshake(request *kmsg.SASLHandshakeRequest) *kmsg.SASLHandshakeResponse {
	switch {
	case c.known || c.login != nil:
		return &kmsg.SASLHandshakeResponse{ErrorCode: c.code(kerr.IllegalSaslState)}
	case !slices.Contains(c.Mechanisms, request.Mechanism):
		c.last = stranger{violated("the client asked for the SASL mechanism %.30q", request.Mechanism)}
		return &kmsg.SASLHandshakeResponse{ErrorCode: c.code(kerr.UnsupportedSaslMechanism), SupportedMechanisms: c.Mechanisms}
	}
	c.login, c.bare = auth.NewLogin(request.Mechanism), c.version == 0
	return &kmsg.SASLHandshakeResponse{SupportedMechanisms: c.Mechanisms}
}

func (c *call) saslAuthenticate(request *kmsg.SASLAuthenticateRequest) *kmsg.SASLAuthenticateResponse {
	response, err := &kmsg.SASLAuthenticateResponse{}, kafkaerr.New(kerr.IllegalSaslState, "no SASL exchange is under way")
	if !c.known && c.login != nil {
		response.SASLAuthBytes, err = c.step(request.SASLAuthBytes)
	}
	response.ErrorCode, response.ErrorMessage = c.explain(err)
	return response
}

func (c *call) step(message []byte) ([]byte, error) {
	answer, err := c.login.Step(message, c.guard.Load().users)
	if err != nil {
		time.Sleep(failureDelay)
		if _, exists := c.guard.Load().users[c.login.User]; exists { // any other name may be a password in the wrong place
			c.last = stranger{violated("%q failed to authenticate: %w", c.login.User, err)}
		} else {
			c.last = stranger{violated("an unknown user failed to authenticate: %w", err)}
		}
	} else if c.login.Done {
		c.client = c.client.WithUser(c.login.User)
		c.known, c.bare = true, false
	}
	return answer, err
}

// beginBare takes a message of SASL that has no header. Such a client learns of a failure by losing its connection.
func (c *call) beginBare(message []byte) error {
	c.key = kmsg.SASLAuthenticate
	answer, err := c.step(message)
	if err == nil {
		c.later(func() (net.Buffers, error) { return net.Buffers{append(make([]byte, 4), answer...)}, nil })
	}
	return c.last
}
