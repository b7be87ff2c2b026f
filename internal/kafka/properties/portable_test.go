package properties

import (
	"crypto/tls"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/yarder-project/yarder/test/rig"
)

// optionOf returns one of the options of a client that is made from portable settings, and connects to nothing.
func optionOf(t *testing.T, settings map[string]string, option any) any {
	options, err := PortableClient(settings)
	require.NoError(t, err)
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers("127.0.0.1:0"), kgo.DisableClientMetrics())...)
	require.NoError(t, err)
	defer client.Close()
	return client.OptValue(option)
}

func firstSASLMessage(t *testing.T, settings map[string]string) string {
	mechanism := optionOf(t, settings, kgo.SASL).([]sasl.Mechanism)[0]
	_, message, err := mechanism.Authenticate(t.Context(), "")
	require.NoError(t, err)
	return string(message)
}

func TestStoresOfEachKindWorkWithoutTheirFiles(t *testing.T) {
	keys := rig.NewJavaKeys(t)
	for _, kind := range []string{"JKS", "PKCS12", "PEM"} {
		file := File(keys.Settings(kind))
		file["security.protocol"] = "ssl"
		portable, err := file.Portable()
		require.NoError(t, err, kind)
		assert.ElementsMatch(t, []string{keyProtocol, keyAuthorities, keyChain, keyPrivateKey}, slices.Collect(maps.Keys(portable)))
		assert.True(t, HoldsSecret(portable))
		require.NoError(t, os.Remove(file["ssl.keystore.location"]))
		require.NoError(t, os.Remove(file["ssl.truststore.location"]))

		config := optionOf(t, portable, kgo.DialTLSConfig).(*tls.Config)
		assert.False(t, config.InsecureSkipVerify)
		// This also checks that the key is the certificate's.
		own, err := tls.X509KeyPair([]byte(portable[keyChain]), []byte(portable[keyPrivateKey]))
		require.NoError(t, err, kind)
		assert.Equal(t, own.Certificate, config.Certificates[0].Certificate)
		assert.Equal(t, portable[keyChain], portable[keyAuthorities], "the certificate is its own authority")
	}
}

func TestPlaceholdersAndTokensAreReadOnceByTheSender(t *testing.T) {
	t.Setenv("PASSWORD", "hunter2")
	login := File{
		"security.protocol":     "SASL_PLAINTEXT",
		"sasl.mechanism":        "PLAIN",
		"sasl.jaas.config":      `Module required username="alice" password="${env:PASSWORD}";`,
		"ssl.keystore.password": "unused",
	}
	portable, err := login.Portable()
	require.NoError(t, err)
	assert.Len(t, portable, 3)
	assert.Equal(t, "\x00alice\x00hunter2", firstSASLMessage(t, portable))

	token := saved(t, "a-token\r\n")
	bearer := File{"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url": "file://" + token}
	portable, err = bearer.Portable()
	require.NoError(t, err)
	require.NoError(t, os.Remove(token))
	assert.True(t, HoldsToken(portable))
	assert.Contains(t, firstSASLMessage(t, portable), "auth=Bearer a-token\x01")

	portable, err = File{}.Portable()
	require.NoError(t, err)
	assert.False(t, HoldsSecret(portable))
}

func TestTheReceiverReadsNoFileAndNoVariable(t *testing.T) {
	t.Setenv("PASSWORD", "hunter2")
	path := saved(t, "password=hunter2")
	for _, placeholder := range []string{"${env:PASSWORD}", "${file:" + path + ":password}"} {
		settings := map[string]string{keyProtocol: "SASL_PLAINTEXT", keyMechanism: "PLAIN", keyLogin: `username="a" password="` + placeholder + `"`}
		assert.Equal(t, "\x00a\x00"+placeholder, firstSASLMessage(t, settings))
	}

	for _, key := range []string{"ssl.truststore.location", "ssl.keystore.location", "sasl.oauthbearer.token.endpoint.url"} {
		_, err := PortableClient(map[string]string{keyProtocol: "SASL_SSL", keyMechanism: oauthBearer, key: "file://" + path})
		assert.ErrorContains(t, err, key+`" is not one that a broker takes`)
	}
}
