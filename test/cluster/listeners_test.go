package cluster_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func freeAddress() string { return fmt.Sprint("127.0.0.1:", servers.FreePort()) }

// connect returns a client that is closed when the test ends.
func connect(t *testing.T, address string, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(address), kgo.AllowAutoTopicCreation())...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// consume returns the values of the next records, once there are at least count.
func consume(t *testing.T, client *kgo.Client, count int) (values []string) {
	ctx := rig.Patient(t)
	for len(values) < count {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	return values
}

func withPassword(user string) kgo.Opt {
	return kgo.SASL(scram.Auth{User: user, Pass: user + "-hunter2"}.AsSha512Mechanism())
}

// outsideFlags add a listener with SASL, beside the plain one that the rig gives each broker.
func outsideFlags(t *testing.T, address string) []string {
	return []string{
		"--listen=OUTSIDE=SASL_PLAINTEXT://" + address, "--sasl=OUTSIDE=SCRAM-SHA-512,PLAIN",
		"--sasl-users", tempFile(t, []byte("admin=admin-hunter2\nnobody=nobody-hunter2")), "--super-user=User:admin",
	}
}

// serveFromFile starts a broker whose settings file gives it the listeners of outsideFlags. more is further lines of the file.
func serveFromFile(t *testing.T, outside, more string, flags ...string) *servers.Yarder {
	const settings = `listen:
  - %s
  - OUTSIDE=SASL_PLAINTEXT://%s
sasl: ["OUTSIDE=SCRAM-SHA-512,PLAIN"]
sasl-users: %s
super-user: [User:admin]
%s
`
	broker := rig.NewYarder(t, flags...)
	users := tempFile(t, []byte("admin=admin-hunter2\nnobody=nobody-hunter2"))
	broker.Flags = append(broker.Flags, "--config", tempFile(t, fmt.Appendf(nil, settings, broker.Address, outside, users, more)))
	broker.ListensByConfig = true
	require.NoError(t, broker.Start(t.Context()))
	return broker
}

// addressesTold returns the addresses that each API gives, by the API's name, sorted and without repeats.
func addressesTold(t require.TestingT, wire *rig.Wire) map[string][]string {
	told := map[string][]string{}
	note := func(api, host string, port int32) {
		told[api] = append(told[api], net.JoinHostPort(host, strconv.Itoa(int(port))))
		told[api] = slices.Compact(sorted(told[api]))
	}

	for _, b := range rig.Ask[*kmsg.MetadataResponse](t, wire, &kmsg.MetadataRequest{Version: 12}).Brokers {
		note("Metadata", b.Host, b.Port)
	}
	for _, b := range rig.Ask[*kmsg.DescribeClusterResponse](t, wire, &kmsg.DescribeClusterRequest{}).Brokers {
		note("DescribeCluster", b.Host, b.Port)
	}
	for keyType, api := range []string{"groups", "transactions"} {
		request := &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorType: int8(keyType)}
		for i := range 100 {
			request.CoordinatorKeys = append(request.CoordinatorKeys, fmt.Sprint("key", i))
		}
		for _, c := range rig.Ask[*kmsg.FindCoordinatorResponse](t, wire, request).Coordinators {
			if c.ErrorCode == 0 {
				note(api, c.Host, c.Port)
			} else {
				told["errors of "+api] = []string{kerr.TypedErrorForCode(c.ErrorCode).Message}
			}
		}
	}
	return told
}

func sorted(texts []string) []string { return slices.Sorted(slices.Values(texts)) }

// inEveryAPI is what addressesTold returns if each API names exactly these addresses.
func inEveryAPI(addresses ...string) map[string][]string {
	addresses = sorted(addresses)
	return map[string][]string{"Metadata": addresses, "DescribeCluster": addresses, "groups": addresses, "transactions": addresses}
}

func TestEachListenerOfABrokerHasItsOwnAddressAndItsOwnWayIn(t *testing.T) {
	t.Parallel()
	outside := freeAddress()
	broker := serveFromFile(t, outside, "advertise: [OUTSIDE=localhost:1]")

	assert.Equal(t, inEveryAPI(broker.Address), addressesTold(t, rig.Dial(t, broker.Address)))
	assert.Equal(t, inEveryAPI("localhost:1"), addressesTold(t, signIn(t, rig.Dial(t, outside), "admin")))

	// Without --acls, the plain listener's clients may do anything.
	createTopic(t, rig.Dial(t, broker.Address), "orders", 1)
	denied := metadata(t, signIn(t, rig.Dial(t, outside), "nobody"), "orders").Topics[0]
	assert.Equal(t, kerr.TopicAuthorizationFailed.Code, denied.ErrorCode)
	assert.Contains(t, broker.Log(), "msg=ready listen="+broker.Address+" advertise="+broker.Address+" broker=1 security=PLAINTEXT")
}

// produceToTwelvePartitions writes a record to each partition of orders as admin, and returns their values.
func produceToTwelvePartitions(t *testing.T, address, prefix string) (values []string) {
	producer := connect(t, address, withPassword("admin"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	var records []*kgo.Record
	for partition := range int32(12) {
		values = append(values, fmt.Sprint(prefix, partition))
		records = append(records, &kgo.Record{Topic: "orders", Partition: partition, Value: []byte(values[partition])})
	}
	require.NoError(t, producer.ProduceSync(rig.Patient(t), records...).FirstErr())
	return values
}

// awaitValues reads until each of the values has come. It allows for errors and repeats, which a busy machine's rebalances cause.
func awaitValues(t *testing.T, client *kgo.Client, values []string) {
	ctx := rig.Patient(t)
	missing := slices.Clone(values)
	for len(missing) > 0 {
		for _, record := range client.PollFetches(ctx).Records() {
			missing = slices.DeleteFunc(missing, func(value string) bool { return value == string(record.Value) })
		}
		require.NoError(t, ctx.Err(), "these have not come: %s", missing)
	}
}

func TestAClusterTellsAClientOfTheBrokersOnItsListener(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Fake)
	common := []string{"--catalog", rig.NewDatabase(t), "--store", storeURL(store), "--default-partitions=12", "--group-initial-delay=0s"}
	var brokers []*servers.Yarder
	var inside, outside []string
	for i := range 3 {
		outside = append(outside, freeAddress())
		brokers = append(brokers, serveFromFile(t, outside[i], "", common...))
		inside = append(inside, brokers[i].Address)
	}
	for i := range brokers {
		insider := rig.Dial(t, inside[i])
		outsider := signIn(t, rig.Dial(t, outside[i]), "admin")
		rig.Eventually(t, func(c *assert.CollectT) {
			assert.Equal(c, inEveryAPI(inside...), addressesTold(c, insider))
			assert.Equal(c, inEveryAPI(outside...), addressesTold(c, outsider))
		})
	}

	written := produceToTwelvePartitions(t, outside[0], "first")
	awaitValues(t, connect(t, inside[1], kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("inside")), written)

	// The third broker comes back without the listener. The others take over its partitions there, but cannot take its groups.
	brokers[2].Kill()
	brokers[2].Flags = common
	brokers[2].ListensByConfig = false
	require.NoError(t, brokers[2].Start(t.Context()))
	want := inEveryAPI(outside[:2]...)
	want["errors of groups"] = []string{kerr.CoordinatorNotAvailable.Message}
	insider := rig.Dial(t, inside[0])
	outsider := signIn(t, rig.Dial(t, outside[0]), "admin")
	rig.Eventually(t, func(c *assert.CollectT) {
		assert.Equal(c, inEveryAPI(inside...), addressesTold(c, insider))
		assert.Equal(c, want, addressesTold(c, outsider))
	})
	written = append(written, produceToTwelvePartitions(t, outside[0], "second")...)
	awaitValues(t, connect(t, outside[1], withPassword("admin"), kgo.ConsumeTopics("orders")), written)
}

func TestACLsForAnonymousApplyToAPlainListener(t *testing.T) {
	t.Parallel()
	outside := freeAddress()
	broker := rig.Serve(t, append(outsideFlags(t, outside), "--acls")...)
	admin := signIn(t, rig.Dial(t, outside), "admin")
	createTopic(t, admin, "orders", 1)
	anonymous := rig.Dial(t, broker.Address)
	request := produceRequest("orders", 0, plain("hello"))
	assert.Equal(t, kerr.TopicAuthorizationFailed.Code, produce(t, anonymous, request).ErrorCode)
	assert.Contains(t, broker.Log(), "msg=denied principal=User:ANONYMOUS")

	acl := kadm.NewACLs().Allow("User:ANONYMOUS").AllowHosts().Topics("orders").
		ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpWrite)
	_, err := kadm.NewClient(connect(t, outside, withPassword("admin"))).CreateACLs(rig.Patient(t), acl)
	require.NoError(t, err)
	assert.Zero(t, produce(t, anonymous, request).ErrorCode)
	assert.Equal(t, kerr.TopicAuthorizationFailed.Code, fetch(t, anonymous, fetchOrders(0, 0)).ErrorCode)
}

// dialTLS connects with the certificate of a name, or with none if that is "". The authority vouches for both sides.
func dialTLS(t *testing.T, address string, authority *faultproxy.Authority, name string) *rig.Wire {
	config := &tls.Config{RootCAs: authority.Pool(), ServerName: "127.0.0.1"}
	if name != "" {
		pair, err := tls.X509KeyPair(authority.Issue(name))
		require.NoError(t, err)
		config.Certificates = []tls.Certificate{pair}
	}
	conn := tls.Client(rig.Dial(t, address).Conn, config)
	// A broker does not wait long for a handshake, so that cannot be left to the first request. A refusal shows at that request.
	_ = conn.HandshakeContext(rig.Patient(t))
	return &rig.Wire{Conn: conn}
}

// isAnswered reports whether a request gets a response, rather than ending its connection.
func isAnswered(wire *rig.Wire, request kmsg.Request) bool {
	if wire.Send(request) != nil {
		return false
	}
	_, err := wire.Receive()
	return err == nil
}

func TestRulesNameTheHoldersOfCertificatesAndTurnTheRestAway(t *testing.T) {
	t.Parallel()
	authority := faultproxy.NewAuthority()
	certificate, key := brokerCertificate(t, authority)
	broker := rig.Serve(t, "--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", tempFile(t, authority.PEM()),
		"--tls-principal-rules", `RULE:^CN=team-(\w+),O=Example$/$1/L`, "--super-user=User:admin")

	createTopic(t, dialTLS(t, broker.Address, authority, "team-Admin"), "orders", 1)
	denied := metadata(t, dialTLS(t, broker.Address, authority, "team-bob"), "orders").Topics[0]
	assert.Equal(t, kerr.TopicAuthorizationFailed.Code, denied.ErrorCode)
	assert.Contains(t, broker.Log(), "msg=denied principal=User:bob")

	assert.False(t, isAnswered(dialTLS(t, broker.Address, authority, "admin"), &kmsg.ApiVersionsRequest{}))
	assert.Contains(t, broker.Log(), "none of --tls-principal-rules matches the subject")
}

func TestARemovedUsersConnectionEndsWithItsSession(t *testing.T) {
	t.Parallel()
	outside := freeAddress()
	broker := rig.Serve(t, append(outsideFlags(t, outside), "--sasl-max-session=2s")...)
	admin := kadm.NewClient(connect(t, broker.Address))
	added := kadm.UpsertSCRAM{User: "alice", Mechanism: kadm.ScramSha512, Iterations: 4096, Password: "alice-hunter2"}
	_, err := admin.AlterUserSCRAMs(rig.Patient(t), nil, []kadm.UpsertSCRAM{added})
	require.NoError(t, err)
	silent := signIn(t, rig.Dial(t, outside), "alice")
	renewing := signIn(t, rig.Dial(t, outside), "alice")
	signIn(t, renewing, "alice")

	_, err = admin.AlterUserSCRAMs(rig.Patient(t), []kadm.DeleteSCRAM{{User: "alice", Mechanism: kadm.ScramSha512}}, nil)
	require.NoError(t, err)
	assert.Equal(t, kerr.SaslAuthenticationFailed.Code, authenticate(t, renewing, "PLAIN", "\x00alice\x00alice-hunter2"))
	assert.False(t, isAnswered(renewing, &kmsg.MetadataRequest{}))
	rig.Eventually(t, func(c *assert.CollectT) { assert.False(c, isAnswered(silent, &kmsg.MetadataRequest{})) })
	assert.Contains(t, broker.Log(), `principal=User:alice cause="the SASL session has expired"`)
}
