package cluster_test

import (
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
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
)

// tempFile writes data to a new file, and returns its path.
func tempFile(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

// properties writes settings to a new file in Java's format, and returns its path.
func properties(t *testing.T, settings map[string]string) string {
	var text []byte
	for key, value := range settings {
		text = fmt.Appendf(text, "%s=%s\n", key, value)
	}
	return tempFile(t, text)
}

// brokerCertificate returns the paths of a new certificate and of its key.
func brokerCertificate(t *testing.T, authority *faultproxy.Authority) (certificatePath, keyPath string) {
	certificate, key := authority.Issue("broker")
	return tempFile(t, certificate), tempFile(t, key)
}

// saslFlags gives a broker two users: admin, who is a super user, and nobody, who has no rights.
func saslFlags(t *testing.T) []string {
	// The file is as a Windows editor would write it, with a byte order mark and CRLF.
	users := tempFile(t, []byte("\ufeffadmin = admin-hunter2\r\nnobody=nobody-hunter2\r\n"))
	return []string{"--sasl=SCRAM-SHA-256,scram-sha-512,PLAIN", "--super-user=User:admin", "--sasl-users", users}
}

func TestKafkasToolsManageUsersAndACLsForTheWholeCluster(t *testing.T) {
	t.Parallel()
	authority := faultproxy.NewAuthority()
	trusted := tempFile(t, authority.PEM())
	certificate, key := brokerCertificate(t, authority)
	flags := append([]string{"--tls-cert", certificate, "--tls-key", key}, saslFlags(t)...)
	cluster := newCluster(t, flags...).Grow("", "")

	// The administrator creates alice and her ACLs through the first broker.
	const login = `org.apache.kafka.common.security.scram.ScramLoginModule required username="admin" password="admin-hunter2";`
	admin := " --bootstrap-server " + cluster.Brokers[0].Address + " --command-config " + properties(t, map[string]string{
		"security.protocol":       "SASL_SSL",
		"sasl.mechanism":          "SCRAM-SHA-512",
		"sasl.jaas.config":        login,
		"ssl.truststore.type":     "PEM",
		"ssl.truststore.location": trusted,
	})
	user := "kafka.admin.ConfigCommand --entity-type users --entity-name alice" + admin
	rig.KafkaTool(t, "", user+" --alter --add-config SCRAM-SHA-256=[iterations=8192,password=alice-hunter2]")
	assert.Contains(t, rig.KafkaTool(t, "", user+" --describe"), "SCRAM-SHA-256=iterations=8192")
	acls := "AclCommand --allow-principal User:alice --resource-pattern-type prefixed --topic team-" + admin
	rig.KafkaTool(t, "", acls+" --add --producer --consumer --group team- --transactional-id team-")
	listed := rig.KafkaTool(t, "", "AclCommand --list --topic team-a --resource-pattern-type match"+admin)
	assert.Contains(t, listed, "principal=User:alice, host=*, operation=WRITE, permissionType=ALLOW")

	// The second broker enforces them.
	kcat := func(status int, mechanism, password, line string) string {
		connection := "-m 2 -b " + cluster.Brokers[1].Address + " -X security.protocol=SASL_SSL -X ssl.ca.location=" + trusted
		credentials := "-X sasl.username=alice -X sasl.mechanism=" + mechanism + " -X sasl.password=" + password
		cmd := exec.Command("kcat", strings.Fields(connection+" "+credentials+" "+line)...)
		cmd.Stdin = strings.NewReader("hello\n")
		stdout, stderr := rig.Output(t, status, cmd)
		return stdout + stderr
	}
	kcat(0, "SCRAM-SHA-256", "alice-hunter2", "-m 60 -P -t team-a -X transactional.id=team-x")
	assert.Contains(t, kcat(0, "PLAIN", "alice-hunter2", "-m 60 -G team-g -X auto.offset.reset=earliest -e team-a"), "hello\n")
	assert.Contains(t, kcat(1, "PLAIN", "alice-hunter2", "-P -t other"), "Topic authorization failed")
	assert.Contains(t, kcat(1, "SCRAM-SHA-256", "wrong-hunter2", "-L"), "the user or the password is wrong")

	// A right that is taken away is also lost by a client that is already connected.
	alice := cluster.Client(
		kgo.DialTLSConfig(&tls.Config{RootCAs: authority.Pool()}),
		kgo.SASL(scram.Auth{User: "alice", Pass: "alice-hunter2"}.AsSha256Mechanism()),
	)
	require.NoError(t, alice.ProduceSync(rig.Patient(t), &kgo.Record{Topic: "team-a"}).FirstErr())
	rig.KafkaTool(t, "", acls+" --remove --force --operation Write")
	rig.Eventually(t, func(c *assert.CollectT) {
		assert.ErrorIs(c, alice.ProduceSync(t.Context(), &kgo.Record{Topic: "team-a"}).FirstErr(), kerr.TopicAuthorizationFailed)
	})

	log := cluster.Brokers[0].Log() + cluster.Brokers[1].Log()
	assert.Contains(t, log, "msg=denied principal=User:alice")
	assert.NotContains(t, log, "hunter2")
}

func TestMutualTLSNamesClientsAndCertificatesAreReloaded(t *testing.T) {
	t.Parallel()
	// The broker's certificate comes from the first authority, and its renewal from the second.
	first := faultproxy.NewAuthority()
	second := faultproxy.NewAuthority()
	clients := faultproxy.NewAuthority()
	certificatePath, keyPath := brokerCertificate(t, first)
	broker := rig.Serve(t, "--tls-cert", certificatePath, "--tls-key", keyPath,
		"--tls-client-ca", tempFile(t, clients.PEM()), "--super-user", "User:CN=admin,O=Example")

	created := 0
	createAs := func(name string, issuer, trusted *faultproxy.Authority) error {
		pair, err := tls.X509KeyPair(issuer.Issue(name))
		require.NoError(t, err)
		config := &tls.Config{RootCAs: trusted.Pool(), Certificates: []tls.Certificate{pair}}
		client, err := kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.RequestRetries(0), kgo.DialTLSConfig(config))
		require.NoError(t, err)
		defer client.Close()
		created++
		_, err = kadm.NewClient(client).CreateTopic(t.Context(), 1, 1, nil, fmt.Sprint("t", created))
		return err
	}
	require.NoError(t, createAs("admin", clients, first))
	assert.ErrorIs(t, createAs("bob", clients, first), kerr.TopicAuthorizationFailed)
	assert.Error(t, createAs("admin", second, first))

	certificate, key := second.Issue("broker")
	require.NoError(t, os.WriteFile(certificatePath, certificate, 0o600))
	rig.Eventually(t, func(c *assert.CollectT) {
		assert.NoError(t, createAs("admin", clients, first), "half a renewal changes nothing")
		assert.Contains(c, broker.Log(), "cannot use the TLS files")
	})
	require.NoError(t, os.WriteFile(keyPath, key, 0o600))
	rig.Eventually(t, func(c *assert.CollectT) { assert.NoError(c, createAs("admin", clients, second)) })
}

func TestTheOldestHandshakeSendsSASLWithNoHeader(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, saslFlags(t)...)
	for password, right := range map[string]bool{"admin-hunter2": true, "nobody-hunter2": false} {
		wire := rig.Dial(t, broker.Address)
		handshake := &kmsg.SASLHandshakeRequest{Version: 0, Mechanism: "PLAIN"}
		require.Zero(t, rig.Ask[*kmsg.SASLHandshakeResponse](t, wire, handshake).ErrorCode)

		message := "\x00admin\x00" + password
		size := binary.BigEndian.AppendUint32(nil, uint32(len(message)))
		_, err := wire.Write(append(size, message...))
		require.NoError(t, err)

		_, err = wire.Receive()
		signedIn := err == nil
		assert.Equal(t, right, signedIn)
		if right && signedIn {
			createTopic(t, wire, "orders", 1)
		}
	}
}
