package cluster_test

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/test/issuer"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// refusals has what a client is told of each of an issuer's BadTokens.
var refusals = map[string]string{
	"expired":  "the token has expired",
	"forged":   "the token is not signed by any of the issuer's keys",
	"unsigned": "the token is not a JSON Web Token that is signed",
	"audience": "the token is for another audience",
}

// serveOAuth starts a broker that takes an issuer's tokens, and on which alice may do anything.
// When the test ends, the broker's log must have no token in it.
func serveOAuth(t *testing.T, server *issuer.Issuer, flags ...string) *servers.Yarder {
	own := []string{"--sasl=OAUTHBEARER", "--super-user=User:alice", "--log-level=debug"}
	broker := rig.Serve(t, slices.Concat(own, server.Flags(), flags)...)
	// A token's header and its claims both begin with {", which is eyJ in base64.
	t.Cleanup(func() { assert.NotRegexp(t, `eyJ[\w-]{20}`, broker.Log()) })
	return broker
}

func withTokens(next func() string) kgo.Opt {
	return kgo.SASL(oauth.Oauth(func(context.Context) (oauth.Auth, error) { return oauth.Auth{Token: next()}, nil }))
}

func withToken(token string) kgo.Opt { return withTokens(func() string { return token }) }

func reauthentications(broker *servers.Yarder) int {
	return strings.Count(broker.Log(), "a client has re-authenticated")
}

func TestFranzGoSignsInByOAuthOnceTheIssuerIsUp(t *testing.T) {
	t.Parallel()
	server := issuer.Start(t)
	server.SetDown(true)
	broker := serveOAuth(t, server)
	rig.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, broker.Log(), "cannot fetch the OAuth issuer's keys") })
	server.SetDown(false)

	produceAs := func(token string) error {
		client := connect(t, broker.Address, withToken(token))
		return client.ProduceSync(rig.Patient(t), &kgo.Record{Topic: "orders"}).FirstErr()
	}
	require.NoError(t, produceAs(server.Token("alice")))
	assert.ErrorIs(t, produceAs(server.Token("bob")), kerr.TopicAuthorizationFailed)
	assert.Contains(t, broker.Log(), "msg=denied principal=User:bob")

	for flaw, token := range server.BadTokens("alice") {
		err := connect(t, broker.Address, withToken(token)).Ping(rig.Patient(t))
		assert.ErrorIs(t, err, kerr.SaslAuthenticationFailed, flaw)
		assert.ErrorContains(t, err, refusals[flaw])
	}
}

func TestLibrdkafkaSignsInByOAuth(t *testing.T) {
	t.Parallel()
	rig.Needs(t, "librdkafka-dev")
	program := filepath.Join(t.TempDir(), "produce")
	rig.Output(t, 0, exec.Command(rig.Program(t, "gcc"), "-o", program, "testdata/produce_with_token.c", "-lrdkafka"))
	server := issuer.Start(t)
	broker := serveOAuth(t, server)

	rig.Output(t, 0, exec.Command(program, broker.Address, "orders", server.Token("alice")))
	for flaw, token := range server.BadTokens("alice") {
		_, stderr := rig.Output(t, 1, exec.Command(program, broker.Address, "orders", token))
		assert.Contains(t, stderr, refusals[flaw])
	}
	reader := connect(t, broker.Address, withToken(server.Token("alice")), kgo.ConsumeTopics("orders"))
	assert.Equal(t, []string{"librdkafka"}, consume(t, reader, 1))
}

// javaWithOAuth returns one of Kafka's tools, which gets its tokens from the issuer by client credentials.
func javaWithOAuth(t *testing.T, server *issuer.Issuer, clientID, line string) *exec.Cmd {
	const module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
	tokenURL := server.URL + "/token"
	settings := map[string]string{
		// A busy machine may let a session lapse, which costs the connection. VerifiableProducer would not retry by itself.
		"retries": "1000",

		"security.protocol":                 "SASL_PLAINTEXT",
		"sasl.mechanism":                    "OAUTHBEARER",
		"sasl.jaas.config":                  module + ";",
		"sasl.login.callback.handler.class": "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",

		"sasl.oauthbearer.token.endpoint.url":               tokenURL,
		"sasl.oauthbearer.client.credentials.client.id":     clientID,
		"sasl.oauthbearer.client.credentials.client.secret": "hunter2",
	}
	if clientID == "unsigned" {
		// That handler will not pass on a token with no signature, but Java's default one makes such tokens itself.
		delete(settings, "sasl.login.callback.handler.class")
		settings["sasl.jaas.config"] = fmt.Sprintf(
			`%s unsecuredLoginStringClaim_sub="alice" unsecuredLoginStringClaim_iss=%q unsecuredLoginStringClaim_aud=%q;`,
			module, server.URL, issuer.Audience)
	}

	cmd := rig.KafkaCommand(t, line+" --command-config "+properties(t, settings))
	cmd.Args = slices.Insert(cmd.Args, 1, "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="+tokenURL)
	return cmd
}

func TestJavaSignsInByOAuthAndAgainWhenItsSessionEnds(t *testing.T) {
	t.Parallel()
	server := issuer.Start(t)
	broker := serveOAuth(t, server, "--sasl-max-session=2s")

	for flaw, token := range server.BadTokens("alice") {
		server.Give(flaw, token)
		stdout, stderr := rig.Output(t, 1, javaWithOAuth(t, server, flaw, "TopicCommand --list --bootstrap-server "+broker.Address))
		assert.Contains(t, stdout+stderr, refusals[flaw])
	}

	cmd := javaWithOAuth(t, server, "alice", "VerifiableProducer --topic orders --throughput 20 --bootstrap-server "+broker.Address)
	producer, err := servers.Start(cmd, filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	t.Cleanup(producer.Kill)
	rig.Eventually(t, func(c *assert.CollectT) { assert.GreaterOrEqual(c, reauthentications(broker), 2) })

	acknowledged := func() int { return strings.Count(producer.Log(), "producer_send_success") }
	before := acknowledged()
	rig.Eventually(t, func(c *assert.CollectT) { assert.Greater(c, acknowledged(), before) })
	assert.NotContains(t, producer.Log(), "producer_send_error")
}

func TestTheIssuersKeyIsRotatedUnderLoad(t *testing.T) {
	t.Parallel()
	server := issuer.Start(t)
	broker := serveOAuth(t, server, "--sasl-max-session=3s")
	asAlice := withTokens(func() string { return server.Token("alice") })
	ofFirstKey := server.Token("alice")

	var load errgroup.Group
	var stop atomic.Bool
	var written []string
	producer := connect(t, broker.Address, asAlice)
	load.Go(func() error {
		for !stop.Load() {
			value := strconv.Itoa(len(written))
			if err := producer.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Value: []byte(value)}).FirstErr(); err != nil {
				return err
			}
			written = append(written, value)
		}
		return nil
	})
	consumer := connect(t, broker.Address, asAlice, kgo.ConsumeTopics("orders"))
	read := consume(t, consumer, 1)

	// Each new key is published beside the one before it, and the broker hears of it only from a client's token.
	for _, id := range []string{"second", "third"} {
		server.Publish(issuer.NewKey(id), server.Key())
		rig.Eventually(t, func(c *assert.CollectT) { assert.Regexp(c, "fetched the OAuth issuer's keys.*"+id, broker.Log()) })
		before := reauthentications(broker)
		rig.Eventually(t, func(c *assert.CollectT) { assert.Greater(c, reauthentications(broker), before) })
		read = append(read, consume(t, consumer, 1)...)
	}
	stop.Store(true)
	require.NoError(t, load.Wait())
	read = append(read, consume(t, consumer, len(written)-len(read))...)
	assert.Equal(t, written, read)

	assert.ErrorContains(t, connect(t, broker.Address, withToken(ofFirstKey)).Ping(rig.Patient(t)), refusals["forged"])
}
