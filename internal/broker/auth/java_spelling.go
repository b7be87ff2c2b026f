package auth

import (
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

// This file spells addresses and certificates' subjects as Java does, so that ACLs written for Kafka match. See Client.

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

// attributeKeywords has the attributes that RFC 2253 names. Java writes any other, such as emailAddress, in numbers.
var attributeKeywords = map[string]string{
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

// An attribute is one part of a distinguished name, such as CN=alice.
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

	// A name is written in the reverse of the order in which it is encoded.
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
	keyword, named := attributeKeywords[a.Type.String()]
	if !named {
		keyword = a.Type.String()
	}
	text, isText := decodeString(a.Value)
	if !named || !isText {
		return keyword + "=#" + hex.EncodeToString(a.Value.FullBytes)
	}
	return keyword + "=" + escapeValue(text)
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

// escapeValue puts a backslash before the characters that have a meaning in a name, and before white space at either end.
func escapeValue(text string) string {
	const space = " \r"
	start := len(text) - len(strings.TrimLeft(text, space))
	end := len(strings.TrimRight(text, space))

	var escaped strings.Builder
	for i, r := range text {
		if r == 0 {
			escaped.WriteString(`\00`)
			continue
		}
		isOuterSpace := i < start || i >= end
		if isOuterSpace || strings.ContainsRune(`,=+<>#;"\`, r) {
			escaped.WriteByte('\\')
		}
		escaped.WriteRune(r)
	}
	return escaped.String()
}
