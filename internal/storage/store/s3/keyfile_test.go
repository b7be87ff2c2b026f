package s3

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/yarder-project/yarder/test/seeded"
)

func TestAKeyFileIsReadHoweverItWasTyped(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "choice") }
		secret := rapid.StringMatching(`[A-Za-z0-9/+][A-Za-z0-9/+=$#{}]{0,40}`).Draw(t, "secret")
		newline := pick("\n", "\r\n")
		line := func(name, value string) string {
			indent := pick("", "  ")
			separator := pick("=", " = ", ":", " ", "=\\"+newline+"  ")
			trailingSpace := pick("", " ")
			return indent + name + separator + value + trailingSpace + newline
		}
		preamble := pick("", "\ufeff") + pick("", "# keys"+newline)
		keys, err := parseKeyFile([]byte(preamble + line("aws.access.key.id", "id") + line("aws.secret.access.key", secret)))
		require.NoError(t, err)
		assert.Equal(t, []string{"id", secret}, []string{keys.AccessKeyID, keys.SecretAccessKey})
	})
}

func FuzzKeyFile(f *testing.F) {
	f.Add([]byte("aws.access.key.id=a\naws.secret.access.key=\\u0041\\\n b"))
	f.Add([]byte("aws.secret.access.key=\\u00"))
	f.Fuzz(func(t *testing.T, content []byte) {
		keys, err := parseKeyFile(content)
		assert.Equal(t, err == nil, keys.HasKeys())
	})
}
