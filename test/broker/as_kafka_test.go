package broker_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
)

func TestTheLongestTransactionCanBeRaised(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, "--max-transaction-timeout=1h")
	wire := rig.Dial(t, broker.Address)
	begin := func(timeout time.Duration) error {
		request := &kmsg.InitProducerIDRequest{TransactionalID: new("flink"), TransactionTimeoutMillis: int32(timeout.Milliseconds())}
		return kerr.ErrorForCode(rig.Ask[*kmsg.InitProducerIDResponse](t, wire, request).ErrorCode)
	}
	assert.NoError(t, begin(time.Hour))
	assert.ErrorIs(t, begin(time.Hour+time.Millisecond), kerr.InvalidTransactionTimeout)
	assert.Contains(t, broker.Log(), "above --max-transaction-timeout")

	cluster := rig.Ask[*kmsg.MetadataResponse](t, wire, &kmsg.MetadataRequest{})
	setting := kmsg.DescribeConfigsRequestResource{
		ResourceType: kmsg.ConfigResourceTypeBroker,
		ResourceName: fmt.Sprint(cluster.Brokers[0].NodeID),
		ConfigNames:  []string{"transaction.max.timeout.ms"},
	}
	twice := &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{setting, setting}}
	described := rig.Ask[*kmsg.DescribeConfigsResponse](t, wire, twice).Resources
	require.Len(t, described, 1)
	assert.Equal(t, "3600000", *described[0].Configs[0].Value)
}

func TestOffsetCommitsRetentionTimeIsHeeded(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, "--offset-retention=1s")
	groups := admin(t, broker)
	_, err := groups.CreateTopic(rig.Patient(t), 1, 1, nil, "orders")
	require.NoError(t, err)

	wire := rig.Dial(t, broker.Address)
	orders := kmsg.OffsetCommitRequestTopic{Topic: "orders", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: 0}}}
	commit := func(group string, version int16, retentionMillis int64) {
		answer := rig.Ask[*kmsg.OffsetCommitResponse](t, wire, &kmsg.OffsetCommitRequest{
			Version:             version,
			Group:               group,
			Generation:          -1,
			RetentionTimeMillis: retentionMillis,
			Topics:              []kmsg.OffsetCommitRequestTopic{orders},
		})
		require.Zero(t, answer.Topics[0].Partitions[0].ErrorCode)
	}
	commit("a-long", 2, time.Hour.Milliseconds())
	commit("b-default", 4, -1)
	// Version 5 has no retention time, so the broker's applies.
	commit("c-newer", 5, time.Hour.Milliseconds())

	var left []string
	rig.Eventually(t, func(c *assert.CollectT) {
		listed, err := groups.ListGroups(t.Context())
		require.NoError(c, err)
		left = listed.Groups()
		assert.NotContains(c, left, "b-default")
		assert.NotContains(c, left, "c-newer")
	})
	assert.Equal(t, []string{"a-long"}, left)
}

func TestNoPartitionIsUnderItsMinimumOfInSyncReplicas(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t)
	topics := admin(t, broker)
	_, err := topics.CreateTopic(rig.Patient(t), 2, 3, map[string]*string{"min.insync.replicas": new("2")}, "orders")
	require.NoError(t, err)

	const reports = " --under-min-isr-partitions --at-min-isr-partitions --under-replicated-partitions --unavailable-partitions"
	assert.Empty(t, rig.KafkaTool(t, "", "TopicCommand --describe --bootstrap-server "+broker.Address+reports))

	described, err := topics.DescribeTopicConfigs(rig.Patient(t), "orders")
	require.NoError(t, err)
	assert.Contains(t, described[0].Configs, kadm.Config{
		Key:      "min.insync.replicas",
		Value:    new("2"),
		Source:   kmsg.ConfigSourceDynamicTopicConfig,
		Synonyms: []kadm.ConfigSynonym{{Key: "min.insync.replicas", Value: new("2"), Source: kmsg.ConfigSourceDynamicTopicConfig}},
	})
	assert.NoError(t, connect(t, broker).ProduceSync(rig.Patient(t), &kgo.Record{Topic: "orders"}).FirstErr())
}

// selfSigned returns a client's certificate whose subject has a domain component and an e-mail address, as OpenSSL encodes them.
func selfSigned(t *testing.T, name string) tls.Certificate {
	var (
		domainComponent = asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 25}
		commonName      = asn1.ObjectIdentifier{2, 5, 4, 3}
		emailAddress    = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 1}
	)
	ia5 := func(text string) asn1.RawValue { return asn1.RawValue{Tag: asn1.TagIA5String, Bytes: []byte(text)} }
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour),
		NotAfter:  time.Now().Add(time.Hour),
		Subject: pkix.Name{ExtraNames: []pkix.AttributeTypeAndValue{
			{Type: domainComponent, Value: ia5("org")},
			{Type: commonName, Value: name},
			{Type: emailAddress, Value: ia5("a@b")},
		}},
	}
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
}

func TestADenialCopiedFromKafkaHoldsAndSoDoesOneOfAnEarlierRelease(t *testing.T) {
	t.Parallel()
	// These are two spellings of one subject: Kafka's, and that of earlier releases of Yarder.
	const (
		inJava = "User:1.2.840.113549.1.9.1=#1603614062,CN=%s,DC=org"
		inGo   = "User:1.2.840.113549.1.9.1=#0c03614062,CN=%s,0.9.2342.19200300.100.1.25=#13036f7267"
	)
	file := func(data []byte) string {
		path := filepath.Join(t.TempDir(), "file")
		require.NoError(t, os.WriteFile(path, data, 0o600))
		return path
	}

	certificates := map[string]tls.Certificate{}
	var trusted []byte
	for _, name := range []string{"admin", "alice"} {
		certificates[name] = selfSigned(t, name)
		block := &pem.Block{Type: "CERTIFICATE", Bytes: certificates[name].Certificate[0]}
		trusted = append(trusted, pem.EncodeToMemory(block)...)
	}
	authority := faultproxy.NewAuthority()
	certificate, key := authority.Issue("broker")
	broker := rig.Serve(t, "--tls-cert", file(certificate), "--tls-key", file(key), "--tls-client-ca", file(trusted),
		"--super-user", fmt.Sprintf(inGo, "admin"))
	as := func(name string) *kadm.Client {
		config := &tls.Config{RootCAs: authority.Pool(), Certificates: []tls.Certificate{certificates[name]}}
		return kadm.NewClient(connect(t, broker, kgo.DialTLSConfig(config)))
	}
	root := as("admin")
	alice := as("alice")

	for _, acl := range []*kadm.ACLBuilder{
		kadm.NewACLs().Allow("User:*").Topics("*"),
		kadm.NewACLs().Deny(fmt.Sprintf(inJava, "alice")).Topics("java"),
		kadm.NewACLs().Deny(fmt.Sprintf(inGo, "alice")).Topics("go"),
	} {
		results, err := root.CreateACLs(rig.Patient(t), acl.Operations(kadm.OpAll).ResourcePatternType(kadm.ACLPatternLiteral))
		require.NoError(t, err)
		require.NoError(t, results[0].Err)
	}

	for name, want := range map[string]error{"other": nil, "java": kerr.TopicAuthorizationFailed, "go": kerr.TopicAuthorizationFailed} {
		_, err := alice.CreateTopic(rig.Patient(t), 1, 1, nil, name)
		assert.ErrorIs(t, err, want, name)
	}
}
