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

func saved(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func properties(t *testing.T, settings map[string]string) string {
	var text []byte
	for key, value := range settings {
		text = fmt.Appendf(text, "%s=%s\n", key, value)
	}
	return saved(t, text)
}

func tlsFlags(t *testing.T, authority *faultproxy.Authority) []string {
	certificate, key := authority.Issue("broker")
	return []string{"--tls-cert", saved(t, certificate), "--tls-key", saved(t, key)}
}

func saslFlags(t *testing.T) []string {
	return []string{"--sasl=SCRAM-SHA-256,scram-sha-512,PLAIN", "--super-user=User:admin", "--sasl-users", saved(t, []byte("\ufeffadmin = admin-hunter2\r\nnobody=nobody-hunter2\r\n"))}
}

func TestKafkasToolsManageUsersAndACLsForTheWholeCluster(t *testing.T) {
	t.Parallel()
	authority := faultproxy.NewAuthority()
	c, trusted := newCluster(t, append(tlsFlags(t, authority), saslFlags(t)...)...).Grow("", ""), saved(t, authority.PEM())
	admin := " --bootstrap-server " + c.Brokers[0].Address + " --command-config " + properties(t, map[string]string{
		"security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-512", "ssl.truststore.type": "PEM", "ssl.truststore.location": trusted,
		"sasl.jaas.config": `org.apache.kafka.common.security.scram.ScramLoginModule required username="admin" password="admin-hunter2";`,
	})
	user := "kafka.admin.ConfigCommand --entity-type users --entity-name alice" + admin
	rig.KafkaTool(t, "", user+" --alter --add-config SCRAM-SHA-256=[iterations=8192,password=alice-hunter2]")
	assert.Contains(t, rig.KafkaTool(t, "", user+" --describe"), "SCRAM-SHA-256=iterations=8192")
	acls := "AclCommand --allow-principal User:alice --resource-pattern-type prefixed --topic team-" + admin
	rig.KafkaTool(t, "", acls+" --add --producer --consumer --group team- --transactional-id team-")
	assert.Contains(t, rig.KafkaTool(t, "", "AclCommand --list --topic team-a --resource-pattern-type match"+admin), "principal=User:alice, host=*, operation=WRITE, permissionType=ALLOW")

	kcat := func(status int, mechanism, password, line string) string {
		cmd := exec.Command("kcat", strings.Fields(fmt.Sprint("-m 2 -b ", c.Brokers[1].Address, " -X security.protocol=SASL_SSL -X ssl.ca.location=", trusted,
			" -X sasl.username=alice -X sasl.mechanism=", mechanism, " -X sasl.password=", password, " ", line))...)
		cmd.Stdin = strings.NewReader("hello\n")
		stdout, stderr := rig.Output(t, status, cmd)
		return stdout + stderr
	}
	kcat(0, "SCRAM-SHA-256", "alice-hunter2", "-m 60 -P -t team-a -X transactional.id=team-x")
	assert.Contains(t, kcat(0, "PLAIN", "alice-hunter2", "-m 60 -G team-g -X auto.offset.reset=earliest -e team-a"), "hello\n")
	assert.Contains(t, kcat(1, "PLAIN", "alice-hunter2", "-P -t other"), "Topic authorization failed")
	assert.Contains(t, kcat(1, "SCRAM-SHA-256", "wrong-hunter2", "-L"), "the user or the password is wrong")

	alice := c.Client(kgo.DialTLSConfig(&tls.Config{RootCAs: authority.Pool()}), kgo.SASL(scram.Auth{User: "alice", Pass: "alice-hunter2"}.AsSha256Mechanism()))
	require.NoError(t, alice.ProduceSync(rig.Patient(t), &kgo.Record{Topic: "team-a"}).FirstErr())
	rig.KafkaTool(t, "", acls+" --remove --force --operation Write")
	rig.Eventually(t, func(c *assert.CollectT) {
		assert.ErrorIs(c, alice.ProduceSync(t.Context(), &kgo.Record{Topic: "team-a"}).FirstErr(), kerr.TopicAuthorizationFailed)
	})
	log := c.Brokers[0].Log() + c.Brokers[1].Log()
	assert.Contains(t, log, "msg=denied principal=User:alice")
	assert.NotContains(t, log, "hunter2")
}

func TestMutualTLSNamesClientsAndCertificatesAreReloaded(t *testing.T) {
	t.Parallel()
	first, second, clients := faultproxy.NewAuthority(), faultproxy.NewAuthority(), faultproxy.NewAuthority()
	flags := tlsFlags(t, first)
	y := rig.Serve(t, append(flags, "--tls-client-ca", saved(t, clients.PEM()), "--super-user", "User:CN=admin,O=Example")...)
	created := 0
	createAs := func(name string, issuer, trusted *faultproxy.Authority) error {
		pair, err := tls.X509KeyPair(issuer.Issue(name))
		require.NoError(t, err)
		client, err := kgo.NewClient(kgo.SeedBrokers(y.Address), kgo.RequestRetries(0), kgo.DialTLSConfig(&tls.Config{RootCAs: trusted.Pool(), Certificates: []tls.Certificate{pair}}))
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
	require.NoError(t, os.WriteFile(flags[1], certificate, 0o600))
	rig.Eventually(t, func(c *assert.CollectT) {
		assert.NoError(t, createAs("admin", clients, first), "half a renewal changes nothing")
		assert.Contains(c, y.Log(), "cannot use the TLS files")
	})
	require.NoError(t, os.WriteFile(flags[3], key, 0o600))
	rig.Eventually(t, func(c *assert.CollectT) { assert.NoError(c, createAs("admin", clients, second)) })
}

func TestTheOldestHandshakeSendsSASLWithNoHeader(t *testing.T) {
	t.Parallel()
	y := rig.Serve(t, saslFlags(t)...)
	for password, right := range map[string]bool{"admin-hunter2": true, "nobody-hunter2": false} {
		w, message := rig.Dial(t, y.Address), "\x00admin\x00"+password
		require.Zero(t, rig.Ask[*kmsg.SASLHandshakeResponse](t, w, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}).ErrorCode)
		_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...))
		require.NoError(t, err)
		if _, err = w.Receive(); assert.Equal(t, right, err == nil) && right {
			create(t, w, "orders", 1)
		}
	}
}
