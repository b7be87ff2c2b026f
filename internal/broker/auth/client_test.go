package auth_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/auth"
)

var commonName = asn1.ObjectIdentifier{2, 5, 4, 3}

func certificateOf(t *testing.T, subject pkix.RDNSequence) *x509.Certificate {
	der, err := asn1.Marshal(subject)
	require.NoError(t, err)
	return &x509.Certificate{RawSubject: der}
}

func TestAnACLMatchesInJavasSpellingAndInGos(t *testing.T) {
	const (
		inJava = "User:CN=alice,DC=example"
		inGo   = "User:CN=alice,0.9.2342.19200300.100.1.25=#13076578616d706c65"
	)
	domainComponent := asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 25}
	client := auth.ClientAt("2001:db8::1").WithCertificate(certificateOf(t, pkix.RDNSequence{
		{{Type: domainComponent, Value: asn1.RawValue{Tag: asn1.TagIA5String, Bytes: []byte("example")}}},
		{{Type: commonName, Value: "alice"}},
	}))
	assert.Equal(t, []string{inJava, "2001:db8:0:0:0:0:0:1"}, []string{client.Principal, client.Host})

	mayRead := func(client auth.Client, lines ...string) bool {
		var acls []auth.ACL
		for _, line := range lines {
			acls = append(acls, parseACL(t, line+" Read orders"))
		}
		return auth.NewRules(acls).Allow(client, auth.Read, auth.Topic("orders"))
	}
	for _, principal := range []string{inJava, inGo} {
		for _, host := range []string{"2001:db8:0:0:0:0:0:1", "2001:db8::1"} {
			rule := principal + " " + host
			assert.True(t, mayRead(client, "allow "+rule), rule)
			assert.False(t, mayRead(client, "allow "+inJava+" *", "allow "+inGo+" *", "deny "+rule), rule)
			assert.False(t, mayRead(client.WithUser("bob"), "allow "+rule), "SASL's name replaces the certificate's")
		}
		assert.False(t, mayRead(client, "allow "+principal+" 2001:db8::2"))
		assert.True(t, client.IsAnyOf([]string{principal}))
		assert.False(t, client.WithUser("bob").IsAnyOf([]string{principal, ""}))
	}
}

func TestASubjectInUTF16IsRead(t *testing.T) {
	name := asn1.RawValue{Tag: asn1.TagBMPString, Bytes: []byte{0, 'a', 0x4e, 0x16}}
	client := auth.Client{}.WithCertificate(certificateOf(t, pkix.RDNSequence{{{Type: commonName, Value: name}}}))
	assert.Equal(t, "User:CN=a世", client.Principal)
}

func FuzzSubject(f *testing.F) {
	der, err := asn1.Marshal(pkix.Name{CommonName: " a=b ", SerialNumber: "1"}.ToRDNSequence())
	require.NoError(f, err)
	f.Add(der)
	f.Fuzz(func(t *testing.T, der []byte) {
		client := auth.Client{}.WithCertificate(&x509.Certificate{RawSubject: der})
		assert.Regexp(t, "^User:", client.Principal)
	})
}
