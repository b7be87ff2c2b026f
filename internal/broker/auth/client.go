package auth

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"slices"
)

// A Client is a principal, such as User:alice, at an IP address.
//
// Kafka compares both with an ACL's as text, so they are spelt as Java spells them. Earlier releases spelt
// certificates' subjects and IPv6 addresses as Go does, and what was stored in that spelling must go on matching.
type Client struct {
	Principal string
	Host      string

	// These are Go's spellings, or "" where they are the same as Java's.
	goPrincipal string
	goHost      string
}

// Anonymous is the user of every client whose listener does not ask who it is.
const Anonymous = "ANONYMOUS"

// ClientAt returns a client at an IP address, which has no principal yet.
func ClientAt(host string) Client {
	client := Client{Host: javaAddress(host)}
	if client.Host != host {
		client.goHost = host
	}
	return client
}

// WithUser returns the client as a user of SASL, whatever certificate it has shown.
func (c Client) WithUser(name string) Client {
	c.Principal = "User:" + name
	c.goPrincipal = ""
	return c
}

// WithCertificate returns the client as the holder of a certificate.
func (c Client) WithCertificate(certificate *x509.Certificate) Client {
	var subject pkix.RDNSequence
	// This cannot fail for a certificate that package x509 has parsed.
	_, _ = asn1.Unmarshal(certificate.RawSubject, &subject)
	goName := subject.String()

	javaName, err := javaSubject(certificate.RawSubject)
	if err != nil || javaName == goName {
		return c.WithUser(goName)
	}
	c.Principal = "User:" + javaName
	c.goPrincipal = "User:" + goName
	return c
}

// IsAnyOf reports whether one of the principals is the client's, in either spelling.
func (c Client) IsAnyOf(principals []string) bool {
	if slices.Contains(principals, c.Principal) {
		return true
	}
	return c.goPrincipal != "" && slices.Contains(principals, c.goPrincipal)
}

// isAt reports whether an ACL's host covers the client's address, in either spelling.
func (c Client) isAt(host string) bool {
	if host == wildcard || host == c.Host {
		return true
	}
	return c.goHost != "" && host == c.goHost
}
