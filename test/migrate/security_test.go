package migrate_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

const (
	sourcePassword = "hunter2-right"
	wrongPassword  = "hunter2-wrong"
)

// secretFile saves text in a file that only its owner can read.
func secretFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// runClient runs one of the commands for a running cluster, which must succeed.
func runClient(t require.TestingT, broker *servers.Yarder, stdin, line string) string {
	cmd := servers.YarderCommand(append(strings.Fields(line), "--brokers", broker.Address)...)
	cmd.Stdin = strings.NewReader(stdin)
	stdout, _ := rig.Output(t, 0, cmd)
	return stdout
}

// A securedSource is a Yarder that asks for TLS, and for either a password or a client certificate.
type securedSource struct {
	*servers.Yarder
	// good is a client's properties that it accepts, and secret a part of what they hold or name.
	good, secret string
	// bad has properties that it does not accept, by a pattern for the error.
	bad map[string]string
}

func sourceWithPassword(t *testing.T) securedSource {
	authority := faultproxy.NewAuthority()
	certificate, key := authority.Issue("source")
	broker := rig.Serve(t, "--tls-cert", secretFile(t, string(certificate)), "--tls-key", secretFile(t, string(key)),
		"--sasl", "SCRAM-SHA-512", "--sasl-users", secretFile(t, "mover="+sourcePassword), "--super-user", "User:mover")

	trust := "ssl.truststore.location=" + secretFile(t, string(authority.PEM())) + "\n"
	const login = "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\nsasl.jaas.config=Module required username=mover password=\"%s\";\n"
	provided := "${file:" + secretFile(t, "password="+sourcePassword) + ":password}"
	return securedSource{Yarder: broker, good: trust + fmt.Sprintf(login, provided), secret: sourcePassword, bad: map[string]string{
		"SASL_AUTHENTICATION_FAILED": trust + fmt.Sprintf(login, wrongPassword),
		"unknown authority":          fmt.Sprintf(login, sourcePassword),
	}}
}

func sourceWithCertificates(t *testing.T) securedSource {
	authority := faultproxy.NewAuthority()
	trusted := secretFile(t, string(authority.PEM()))
	certificate, key := authority.Issue("source")
	broker := rig.Serve(t, "--tls-cert", secretFile(t, string(certificate)), "--tls-key", secretFile(t, string(key)),
		"--tls-client-ca", trusted, "--super-user", "User:CN=mover,O=Example")

	certificate, key = authority.Issue("mover")
	trust := "security.protocol=SSL\nssl.truststore.location=" + trusted + "\n"
	return securedSource{
		Yarder: broker,
		good:   trust + "ssl.keystore.location=" + secretFile(t, string(key)+string(certificate)),
		secret: strings.Split(string(key), "\n")[2],
		bad:    map[string]string{"certificate": trust},
	}
}

func TestASecuredSourceIsFollowedAndItsSecretsAppearNowhere(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) securedSource{"SASL_SSL": sourceWithPassword, "mutual TLS": sourceWithCertificates} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			followSecuredSource(t, start(t))
		})
	}
}

func followSecuredSource(t *testing.T, source securedSource) {
	good := secretFile(t, source.good)
	runClient(t, source.Yarder, "", "topic create orders --command-config "+good)
	runClient(t, source.Yarder, "one\n", "produce orders --command-config "+good)
	store := rig.NewStore(t, rig.Fake)
	yarder := rig.Serve(t, "--store", store.StoreURL(store.Proxy.URL, "kafka"), "--log-level", "debug")
	start := []string{"start", "--source", source.Address, "--topics", "orders", "--command-config"}

	shown := map[string]string{}
	for cause, properties := range source.bad {
		shown[cause] = migrate(t, 1, yarder.Address, append(start, secretFile(t, properties))...)
		assert.Regexp(t, cause, shown[cause])
		t.Log(shown[cause])
	}
	assert.Empty(t, migrations(t, yarder.Address))
	shown["start"] = migrate(t, 0, yarder.Address, append(start, good)...)

	// The broker has all that it needs in its catalog.
	yarder.Kill()
	shown["the first log"] = yarder.Log()
	require.NoError(t, yarder.Start(t.Context()))
	runClient(t, source.Yarder, "two\n", "produce orders --command-config "+good)
	shown["finish"] = migrate(t, 0, yarder.Address, "finish", "--topics", "orders")
	assert.Equal(t, "one\ntwo\n", runClient(t, yarder, "", "consume orders"))

	shown["status"] = migrate(t, 0, yarder.Address, "status") + migrate(t, 0, yarder.Address, "status", "--json")
	for _, path := range []string{"/", "/migrations", "/migrations.json", "/topics/orders/settings", "/status", "/metrics"} {
		shown[path] = pageOf(t, yarder, path)
	}
	shown["the log"] = yarder.Log()
	shown["the bucket"] = bucketText(t, store)
	require.Contains(t, shown["the bucket"], source.Address, "the journal has the migration's other settings")

	for where, text := range shown {
		assert.False(t, strings.Contains(text, source.secret), "%s has the secret", where)
		assert.False(t, strings.Contains(text, wrongPassword), "%s has the wrong password", where)
	}
}

func pageOf(t require.TestingT, broker *servers.Yarder, path string) string {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	status, body, err := servers.Get(ctx, broker.HTTP, path)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, status, "%s: %s", path, body)
	return body
}

// bucketText returns the content of every object. Those of the journal are decompressed.
func bucketText(t *testing.T, store *rig.Store) string {
	zstdMagic := []byte{0x28, 0xb5, 0x2f, 0xfd}
	decoder, err := zstd.NewReader(nil)
	require.NoError(t, err)
	defer decoder.Close()

	var all []byte
	for _, key := range store.Objects(t) {
		data, err := store.Read(t.Context(), key)
		require.NoError(t, err)
		if bytes.HasPrefix(data, zstdMagic) {
			data, err = decoder.DecodeAll(data, nil)
			require.NoError(t, err, key)
		}
		all = append(all, data...)
	}
	return string(all)
}

func TestOnlyAUserWhoMayAlterTheClusterChangesAMigration(t *testing.T) {
	t.Parallel()
	source := rig.Serve(t)
	createTopic(t, source.Address, "orders", 1)
	createTopic(t, source.Address, "payments", 1)
	users := secretFile(t, "admin=secret\noperator=secret\nwatcher=secret\nstranger=secret")
	yarder := rig.Serve(t, "--sasl", "SCRAM-SHA-512", "--sasl-users", users, "--super-user", "User:admin")
	password := secretFile(t, "secret")
	login := func(user string) string { return " --sasl-user " + user + " --sasl-password-file " + password }
	as := func(user string, status int, line string) string {
		return migrate(t, status, yarder.Address, strings.Fields(line+login(user))...)
	}

	runClient(t, yarder, "", "acl create --principal User:operator --cluster --operation alter"+login("admin"))
	runClient(t, yarder, "", "acl create --principal User:watcher --cluster --operation describe,alter-configs,create"+login("admin"))
	runClient(t, yarder, "", "acl create --principal User:watcher --topic * --operation all"+login("admin"))
	start := "start --source " + source.Address + " --topics "
	as("operator", 0, start+"orders")

	changes := []string{
		start + "payments", start + "payments --dry-run",
		"finish --topics .*", "finish --topics .* --force", "abort --topics .*", "history --copy", "forget",
	}
	for _, line := range changes {
		assert.Regexp(t, "(?i)ACL|authoriz", as("watcher", 1, line), line)
	}
	for _, line := range slices.Concat(changes, []string{"status"}) {
		refusal := as("stranger", 1, line)
		assert.Regexp(t, "(?i)ACL|authoriz", refusal, line)
		assert.NotContains(t, refusal, "orders", line)
	}

	topics := migrations(t, yarder.Address, strings.Fields(login("watcher"))...)[0].Topics
	require.Len(t, topics, 1)
	assert.Equal(t, migration.Following, topics[0].State)
	as("operator", 0, "finish --topics orders")
}
