package protocol

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// SASL sessions (KIP-368)
//
// A session ends when its token expires, or after Security.MaxSession. The client is told when, and signs in again on the same
// connection, as the same user and by the same mechanism. It may do that late, since an idle client does so only before its
// next request. Any other request after the end closes the connection.

var errSessionExpired = errors.New("the SASL session has expired")

// beginSession notes when the session ends that a login has just begun. It returns the session's lifetime, or 0 if it has no end.
func (c *conn) beginSession(credentialExpires time.Time) time.Duration {
	lifetime := c.MaxSession
	if !credentialExpires.IsZero() {
		// The client gets the lifetime in milliseconds, and would take 0 for a session with no end.
		remaining := max(time.Until(credentialExpires), time.Millisecond)
		if lifetime == 0 || remaining < lifetime {
			lifetime = remaining
		}
	}

	if lifetime > 0 {
		c.sessionEnd.Store(new(time.Now().Add(lifetime)))
	}
	return lifetime
}

// hasLimitedSession reports whether the client has signed in for a limited time, and so may sign in again.
func (c *conn) hasLimitedSession() bool { return c.sessionEnd.Load() != nil }

// isReauthenticating reports whether the client is in the middle of signing in again.
func (c *conn) isReauthenticating() bool { return !c.authenticated && c.hasLimitedSession() }

// checkSession fails once the session has ended.
func (c *conn) checkSession() error {
	if end := c.sessionEnd.Load(); end != nil && time.Now().After(*end) {
		return errSessionExpired
	}
	return nil
}

// checkSignedIn fails unless the client may send this request at this point of signing in.
func (c *call) checkSignedIn() error {
	switch {
	case c.authenticated && c.key == kmsg.SASLHandshake:
		return nil
	case c.authenticated:
		return c.checkSession()
	case c.key == kmsg.SASLAuthenticate:
		return nil
	case c.isReauthenticating():
		return authenticationErrorf("a %s request came in the middle of re-authentication", c.key.Name())
	case c.key != kmsg.SASLHandshake && c.key != kmsg.ApiVersions:
		return authenticationErrorf(
			"a %s request came before SASL; the client needs security.protocol %s", c.key.Name(), c.listener.SecurityProtocol())
	case c.requestSize > maxLoginRequestSize:
		return authenticationErrorf("a %s request before SASL has %d bytes", c.key.Name(), c.requestSize)
	default:
		return nil
	}
}
