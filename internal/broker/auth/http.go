package auth

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// ErrNoCredentials says that an HTTP request has neither a password nor a token.
var ErrNoCredentials = errors.New("the request has no credentials")

// An Authenticator knows a broker's users. protocol.Server documents the methods.
type Authenticator interface {
	AuthenticatePassword(user, password, host string) (Client, error)
	AuthenticateToken(ctx context.Context, token, host string) (Client, error)
}

// SignInHTTP returns the client whose password or bearer token is in a request.
// It fails with ErrIssuerUnavailable if a token cannot be checked for now.
func SignInHTTP(r *http.Request, users Authenticator) (Client, error) {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	if user, password, ok := r.BasicAuth(); ok {
		return users.AuthenticatePassword(user, password, host)
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return Client{}, ErrNoCredentials
	}
	return users.AuthenticateToken(r.Context(), strings.TrimSpace(token), host)
}

// RequestedHost returns the name by which an HTTP request knows its listener.
func RequestedHost(r *http.Request) string { return (&url.URL{Host: r.Host}).Hostname() }

// IsOwnHost reports whether host is an IP address, localhost or one of the names. That guards against DNS rebinding, in which a
// hostile site points its own name at a listener, and so has a browser take the listener for a part of that site.
// A browser gives such a name no password, so a listener that asks for one needs no guard.
func IsOwnHost(host string, names ...string) bool {
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	isHost := func(name string) bool { return strings.EqualFold(name, host) }
	return isHost("localhost") || slices.ContainsFunc(names, isHost)
}
