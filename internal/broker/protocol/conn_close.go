package protocol

import (
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/yarder-project/yarder/internal/panics"
)

// A protocolError is a client's breach of the protocol or of a limit. It closes the connection.
type protocolError struct{ error }

func protocolErrorf(format string, args ...any) error {
	return protocolError{error: fmt.Errorf(format, args...)}
}

// An authenticationError closes the connection of a client that has not proved who it is.
// Anybody who can reach the port can cause one, so they are logged at a limited rate.
type authenticationError struct{ error }

func (e authenticationError) Unwrap() error { return e.error }

func authenticationErrorf(format string, args ...any) error {
	return authenticationError{error: fmt.Errorf(format, args...)}
}

// resetOnClose makes a socket end with a TCP reset, until undo is called.
//
// If a connection is closed in the ordinary way before it has been served, a client concludes that its security
// settings are wrong, and gives up. A broker that dies or shuts down must reset it instead, so that the client retries.
func resetOnClose(socket net.Conn) (undo func()) {
	tcp, ok := socket.(*net.TCPConn)
	if !ok {
		return func() {}
	}

	// SetLinger fails only once the socket is closed.
	_ = tcp.SetLinger(0)
	return sync.OnceFunc(func() { _ = tcp.SetLinger(-1) })
}

// reportClose counts and logs the reason why a connection ends, unless the client has simply left.
func (c *conn) reportClose(err error) {
	paused := errors.Is(err, errProcessPaused)
	if c.draining.Err() == nil && !paused {
		c.disableReset()
	}

	switch {
	case paused:
		c.metrics.droppedConnections.WithLabelValues("stale").Inc()
	case errors.Is(err, errSessionExpired):
		c.metrics.droppedConnections.WithLabelValues("expired").Inc()
		if c.limitLog.Allow() {
			c.Log.Info("closing a connection", "client", c.socket.RemoteAddr(), "principal", c.client.Principal, "cause", err)
		}
	case isErrorOfType[authenticationError](err):
		c.metrics.droppedConnections.WithLabelValues("authentication").Inc()
		if c.denialLog.Allow() {
			c.Log.Warn("closing a connection", "client", c.socket.RemoteAddr(), "cause", err, "listener", c.listener.Name)
		}
	case isErrorOfType[*panics.PanicError](err):
		c.metrics.droppedConnections.WithLabelValues("panic").Inc()
		c.Log.Error("closing a connection after a panic", "client", c.socket.RemoteAddr(), "cause", err)
	case isErrorOfType[protocolError](err):
		c.metrics.droppedConnections.WithLabelValues("violation").Inc()
		c.Log.Warn("closing a connection", "client", c.socket.RemoteAddr(), "cause", err)
	}
}

func isErrorOfType[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func (c *conn) reportEviction() {
	c.metrics.droppedConnections.WithLabelValues("slow").Inc()
	if c.limitLog.Allow() {
		c.Log.Warn("closing the connection of a slow client, since others need its memory; --buffer-bytes sets how much there is",
			"client", c.socket.RemoteAddr())
	}
}
