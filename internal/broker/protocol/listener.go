package protocol

import (
	"crypto/tls"
	"net"
	"slices"
)

// A Listener is one of the addresses at which a broker serves clients, with its own means of signing in.
type Listener struct {
	// Name is the same on every broker of a cluster. A client is told each broker's address on the listener that it came by.
	Name string
	// Address is the host:port to listen on.
	Address string
	// Advertise is the host:port that clients are told to use, or "" if that is Address.
	Advertise string
	// Socket is set once the listener has been opened.
	Socket net.Listener

	// TLS is nil if connections are not encrypted.
	TLS *tls.Config
	// MutualTLS says that TLS requires a certificate of each client.
	MutualTLS bool
	// Mechanisms are the SASL mechanisms that clients may use. If there are none, SASL is off.
	Mechanisms []string
}

// Authenticates reports whether the listener's clients must prove who they are.
func (l Listener) Authenticates() bool { return l.MutualTLS || l.usesSASL() }

func (l Listener) usesSASL() bool { return len(l.Mechanisms) > 0 }

// SecurityProtocol returns what clients must set security.protocol to.
func (l Listener) SecurityProtocol() string {
	transport := "PLAINTEXT"
	if l.TLS != nil {
		transport = "SSL"
	}
	if l.usesSASL() {
		return "SASL_" + transport
	}
	return transport
}

// offersAny reports whether some listener offers one of the SASL mechanisms.
func (s *Server) offersAny(mechanisms ...string) bool {
	for _, listener := range s.Listeners {
		for _, offered := range listener.Mechanisms {
			if slices.Contains(mechanisms, offered) {
				return true
			}
		}
	}
	return false
}
