package commands_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/tools/admin"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// securedShell has a broker with TLS and SASL. The first shell trusts it and has no user, and the second is its super user's.
func securedShell(t *testing.T) (anonymous, root shell) {
	t.Parallel()
	authority := faultproxy.NewAuthority()
	certificate, key := authority.Issue("broker")
	broker := rig.Serve(t, "--config", saved(t, `
tls-cert: `+saved(t, certificate)+`
tls-key: `+saved(t, key)+`
sasl: [PLAIN, SCRAM-SHA-256, SCRAM-SHA-512]
sasl-users: `+saved(t, "admin=admin-"+secret)+`
super-user: [User:admin]
group-initial-delay: 0s
`))
	anonymous = shell{t: t, address: broker.Address, flags: "--tls-ca " + saved(t, authority.PEM())}
	return anonymous, anonymous.with("--config " + saved(t, "sasl-user: admin\nsasl-password-file: "+saved(t, "admin-"+secret+"\r\n")))
}

func TestAUserSignsInWithItsLatestPasswordUntilItIsDeleted(t *testing.T) {
	anonymous, root := securedShell(t)
	first := "first " + secret
	second := saved(t, "second,é="+secret)
	root.feed(0, first+"\n", "user create alice")
	assert.Equal(t, []admin.User{{Name: "alice", Mechanisms: []string{"SCRAM-SHA-256", "SCRAM-SHA-512"}}},
		reported[[]admin.User](root, 0, "user list"))

	before := anonymous.with("--sasl-user alice --sasl-password-file " + saved(t, first))
	after := anonymous.with("--sasl-user alice --sasl-password-file " + second)
	before.run("topic list")
	assert.Contains(t, before.fails("user list"), "CLUSTER_AUTHORIZATION_FAILED")

	root.run("user create alice --password-file " + second)
	for _, mechanism := range []string{"PLAIN", "scram-sha-256", "SCRAM-SHA-512"} {
		after.run("topic list --sasl-mechanism " + mechanism)
		assert.Contains(t, before.fails("topic list --sasl-mechanism "+mechanism), "signing in failed")
	}

	root.run("user delete alice")
	assert.Contains(t, after.fails("topic list"), "signing in failed")
	assert.Contains(t, root.fails("user delete alice"), "it does not exist")
	assert.Contains(t, root.fails("user create alice"), "it is empty")
	assert.Contains(t, root.fails("user create alice --password-file "+secret), "no such file")
	root.feed(2, "", "user create alice "+secret)
	root.feed(2, "", "user create alice --password="+secret)
}

func TestACLsGiveAndTakeRights(t *testing.T) {
	anonymous, root := securedShell(t)
	password := saved(t, secret)
	root.run("user create alice --password-file " + password)
	root.run("topic create team-a other")
	root.feed(0, "x\n", "produce other")
	alice := anonymous.with("--sasl-user alice --sasl-password-file " + password)
	assert.Contains(t, alice.fails("produce team-a"), "no ACL allows this user")

	const grant = "acl create --principal User:alice --producer --consumer --topic team- --group team- --pattern prefixed"
	created := reported[[]admin.ACL](root, 0, grant)
	require.Len(t, created, 3)
	assert.Equal(t, created, reported[[]admin.ACL](root, 0, "acl list"))
	alice.feed(0, "hello\n", "produce team-a")
	assert.Contains(t, alice.fails("consume team-a --group other"), "GROUP_AUTHORIZATION_FAILED")
	assert.Equal(t, "hello\n", alice.run("consume team-a --group team-g"))
	assert.Contains(t, alice.fails("acl create --principal User:alice --cluster --operation all"), "CLUSTER_AUTHORIZATION_FAILED")
	assert.Contains(t, alice.fails("acl delete --all"), "CLUSTER_AUTHORIZATION_FAILED")

	// A user that may see a topic and no more is told so, and is not left waiting.
	root.run("acl create --principal User:alice --topic other --operation describe")
	assert.Contains(t, alice.fails("consume other"), "TOPIC_AUTHORIZATION_FAILED")
	_, stderr := alice.feed(1, "x\n", "produce other")
	assert.Contains(t, stderr, "line 1: no ACL allows")

	assert.Len(t, reported[[]admin.ACL](root, 0, "acl list --topic team-a --pattern match"), 2)
	assert.Len(t, reported[[]admin.ACL](root, 0, "acl delete --principal User:alice --dry-run"), 4)
	assert.Contains(t, root.fails("acl delete --principal User:bob"), "no ACL matches")
	deleted := root.run("acl delete --operation write,alter")
	assert.Regexp(t, `^PRINCIPAL.*\nUser:alice +allow +write +topic +team- +prefixed +\*\n$`, deleted)
	alice.feed(1, "again\n", "produce team-a")

	root.run("acl create --principal User:* --permission deny --operation read --topic team-a --host 127.0.0.1")
	assert.Contains(t, alice.fails("consume team-a"), "TOPIC_AUTHORIZATION_FAILED")
	assert.Len(t, reported[[]admin.ACL](root, 0, "acl delete --all"), 4)
	assert.Equal(t, "[]\n", root.run("acl list --json"))
}

func TestAClientCertificateComesFromFlagsOrFromKafkasProperties(t *testing.T) {
	t.Parallel()
	authority := faultproxy.NewAuthority()
	trusted := saved(t, authority.PEM())
	certificate, key := authority.Issue("broker")
	broker := rig.Serve(t, "--tls-cert", saved(t, certificate), "--tls-key", saved(t, key),
		"--tls-client-ca", trusted, "--super-user", "User:CN=admin,O=Example")
	s := shell{t: t, address: broker.Address}

	certificate, key = authority.Issue("admin")
	s.run("topic create orders --tls-ca " + trusted + " --tls-client-cert " + saved(t, certificate) + " --tls-client-key " + saved(t, key))
	keystore := saved(t, append(certificate, key...))
	properties := "security.protocol=SSL\nssl.truststore.location=" + trusted + "\nssl.keystore.location=" + keystore
	assert.Contains(t, s.run("topic list --command-config "+saved(t, properties)), "orders")
	assert.Contains(t, s.fails("topic list --tls-ca "+trusted), "--tls-client-cert")
}

func TestAFailureToConnectSaysWhatToCheck(t *testing.T) {
	anonymous, _ := securedShell(t)
	assert.Contains(t, anonymous.fails("topic list"), "--sasl-user")
	assert.Contains(t, anonymous.fails("topic list --sasl-token-file "+saved(t, secret)), "does not take this --sasl-mechanism")
	secured := shell{t: t, address: anonymous.address}
	assert.Contains(t, secured.fails("topic list"), "--tls")
	assert.Contains(t, secured.fails("topic list --tls"), "--tls-ca must name its authority")

	// This listener accepts connections in the kernel, and never answers.
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	assert.Contains(t, shell{t: t, address: silent.Addr().String()}.fails("topic list --timeout 1s"), "no answer came within 1s")

	nowhere := servers.NewYarder(t.TempDir()).Address
	assert.Contains(t, shell{t: t, address: nowhere}.fails("consume orders"), "cannot use "+nowhere+": nothing listens there")

	plain := rig.Serve(t).Address
	shell{t: t, address: silent.Addr().String() + "," + nowhere + "," + plain}.run("topic list")
	assert.Contains(t, shell{t: t, address: plain}.fails("acl list"), "does not have ACLs switched on")
	assert.Contains(t, shell{t: t, address: plain}.fails("topic list --tls"), "--tls")

	misplaced := rig.Serve(t, "--advertise", nowhere).Address
	assert.Regexp(t, `(?s)--advertise.*`+nowhere, shell{t: t, address: misplaced}.fails("topic list"))
}
