package admin

import (
	"crypto/tls"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestSecretsAreInTheClearIfAnyBrokerIsElsewhereAndThereIsNoTLS(t *testing.T) {
	inTheClear := func(advertised []string, options ...kgo.Opt) bool {
		// The client only holds the options. It connects to nothing, and is not given the advertised addresses.
		kafka, err := kgo.NewClient(append(options, kgo.SeedBrokers("127.0.0.1:0"), kgo.DisableClientMetrics())...)
		require.NoError(t, err)
		defer kafka.Close()
		migrator := Migrator{cluster: &Client{kafka: kafka, advertised: advertised}}
		return migrator.InTheClear()
	}
	assert.False(t, inTheClear([]string{"localhost:9092", "127.0.0.2:9092", "[::1]:9092"}))
	assert.True(t, inTheClear([]string{"localhost:9092", "yarder.invalid:9092"}))
	assert.False(t, inTheClear([]string{"yarder.invalid:9092"}, kgo.DialTLSConfig(&tls.Config{})))
}
