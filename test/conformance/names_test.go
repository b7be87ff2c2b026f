package conformance_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomAttribute leaves out BMPString, which Java 17 does not read as UTF-16 and Java 25 does.
func randomAttribute(random *rand.Rand) pkix.AttributeTypeAndValue {
	kind := oneOf(random,
		asn1.ObjectIdentifier{2, 5, 4, 3 + random.IntN(15)},
		asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, oneOf(random, 1, 25)},
		asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 1},
	)
	tag := oneOf(random, asn1.TagUTF8String, asn1.TagIA5String, asn1.TagPrintableString, asn1.TagT61String, asn1.TagNumericString)
	alphabet := "ab  \r\n\x00,=+<>#;\"\\@"
	switch tag {
	case asn1.TagUTF8String:
		alphabet += "é世😀"
	case asn1.TagPrintableString:
		alphabet = "ab  ,=+"
	case asn1.TagNumericString:
		alphabet = "01 "
	}
	var text []rune
	for range random.IntN(6) {
		text = append(text, oneOf(random, []rune(alphabet)...))
	}
	return pkix.AttributeTypeAndValue{Type: kind, Value: asn1.RawValue{Tag: tag, Bytes: []byte(string(text))}}
}

func TestSubjectsAndAddressesAreSpeltAsJavaSpellsThem(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 1))
	var input strings.Builder
	var ours []string
	for range 1000 {
		subject := make(pkix.RDNSequence, 1+random.IntN(4))
		for i := range subject {
			for range 1 + random.IntN(2) {
				subject[i] = append(subject[i], randomAttribute(random))
			}
		}
		der, err := asn1.Marshal(subject)
		require.NoError(t, err)

		var ip [16]byte
		for i := range ip {
			ip[i] = oneOf[byte](random, 0, 0, 0, 0, 0, 0, 1, 0xff)
		}

		fmt.Fprintf(&input, "subject %x\naddress %x\n", der, ip)
		client := auth.ClientAt(netip.AddrFrom16(ip).String()).WithCertificate(&x509.Certificate{RawSubject: der})
		ours = append(ours, client.Principal, client.Host)
	}

	java := exec.Command("java", slices.Concat(servers.QuickJVM, []string{"testdata/Names.java"})...)
	java.Stdin = strings.NewReader(input.String())
	output, _ := rig.Output(t, 0, java)
	lines := strings.Fields(output)
	require.Len(t, lines, len(ours))
	for i, line := range lines {
		javas, err := hex.DecodeString(line)
		require.NoError(t, err)
		require.Equal(t, string(javas), ours[i])
	}
}
