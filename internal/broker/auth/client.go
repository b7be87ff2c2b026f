package auth

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"encoding/hex"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

// A Client is a principal, such as User:alice, at an IP address.
//
// Kafka compares both with an ACL's as text, so they are spelt as Java spells them. Earlier releases spelt
// certificates' subjects and IPv6 addresses as Go does, and what was stored in that spelling must go on matching.
type Client struct {
	Principal, Host string

	// Go's spellings, or "" where they are the same as Java's.
	goPrincipal, goHost string
}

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
	_, _ = asn1.Unmarshal(certificate.RawSubject, &subject) // it has been parsed once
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
	return slices.Contains(principals, c.Principal) || c.goPrincipal != "" && slices.Contains(principals, c.goPrincipal)
}

// isAt reports whether an ACL's host covers the client's address, in either spelling.
func (c Client) isAt(host string) bool {
	return host == wildcard || host == c.Host || c.goHost != "" && host == c.goHost
}

// javaAddress spells an IP address as InetAddress.getHostAddress does: IPv6 has all eight groups, and a zone is a number.
func javaAddress(host string) string {
	address, err := netip.ParseAddr(host)
	if err != nil {
		return host
	}
	address = address.Unmap()
	if address.Is4() {
		return address.String()
	}
	var groups []string
	for group := range slices.Chunk(address.AsSlice(), 2) {
		groups = append(groups, strconv.FormatUint(uint64(binary.BigEndian.Uint16(group)), 16))
	}
	text := strings.Join(groups, ":")
	zone := address.Zone()
	if zone == "" {
		return text
	}
	if device, err := net.InterfaceByName(zone); err == nil {
		zone = strconv.Itoa(device.Index)
	}
	return text + "%" + zone
}

// keywords has the attributes that RFC 2253 names. Java writes any other, such as emailAddress, in numbers.
var keywords = map[string]string{
	"2.5.4.3":                    "CN",
	"2.5.4.6":                    "C",
	"2.5.4.7":                    "L",
	"2.5.4.8":                    "ST",
	"2.5.4.9":                    "STREET",
	"2.5.4.10":                   "O",
	"2.5.4.11":                   "OU",
	"0.9.2342.19200300.100.1.1":  "UID",
	"0.9.2342.19200300.100.1.25": "DC",
}

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// An attributeSET is a relative distinguished name. Package asn1 reads it as a SET because of how its name ends.
type attributeSET []attribute

// javaSubject spells a distinguished name as X500Principal.getName does.
func javaSubject(der []byte) (string, error) {
	var sets []attributeSET
	if _, err := asn1.Unmarshal(der, &sets); err != nil {
		return "", err
	}
	var names []string
	for _, set := range slices.Backward(sets) {
		var attributes []string
		for _, a := range set {
			attributes = append(attributes, a.String())
		}
		names = append(names, strings.Join(attributes, "+"))
	}
	return strings.Join(names, ","), nil
}

func (a attribute) String() string {
	keyword, named := keywords[a.Type.String()]
	if !named {
		keyword = a.Type.String()
	}
	text, isText := decodeString(a.Value)
	if !named || !isText {
		return keyword + "=#" + hex.EncodeToString(a.Value.FullBytes)
	}
	return keyword + "=" + escape(text)
}

// decodeString returns a value of one of the types that Java takes for text.
func decodeString(value asn1.RawValue) (text string, ok bool) {
	if value.Class != asn1.ClassUniversal || value.IsCompound {
		return "", false
	}
	var units []uint16
	switch value.Tag {
	case asn1.TagUTF8String:
		return string(value.Bytes), true
	case asn1.TagPrintableString, asn1.TagT61String, asn1.TagIA5String, asn1.TagGeneralString:
		for _, latin1 := range value.Bytes {
			units = append(units, uint16(latin1))
		}
	case asn1.TagBMPString:
		if len(value.Bytes)%2 != 0 {
			return "", false
		}
		for pair := range slices.Chunk(value.Bytes, 2) {
			units = append(units, binary.BigEndian.Uint16(pair))
		}
	default:
		return "", false
	}
	return string(utf16.Decode(units)), true
}

// escape marks the signs that have a meaning in a name, and white space at either end of a value.
func escape(text string) string {
	const space = " \r"
	start := len(text) - len(strings.TrimLeft(text, space))
	end := len(strings.TrimRight(text, space))
	var escaped strings.Builder
	for i, r := range text {
		if r == 0 {
			escaped.WriteString(`\00`)
			continue
		}
		if i < start || i >= end || strings.ContainsRune(`,=+<>#;"\`, r) {
			escaped.WriteByte('\\')
		}
		escaped.WriteRune(r)
	}
	return escaped.String()
}
