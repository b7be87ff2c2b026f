//go:build migrate

package migrate_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// The commands are taken from docs/migration.md. Both clusters ask for TLS and a password, and Kafka enforces the guide's ACLs.
func TestTheGuideLeadsToYarderAndBackAgain(t *testing.T) {
	t.Parallel()
	g := newGuide(t)
	source := g.kafka.Address
	for _, topic := range []string{"orders", "payments", "refunds"} {
		createTopic(t, source, topic, 1)
	}
	produceNumbers(t, source, "orders", 0, 10)
	produceNumbers(t, source, "payments", 0, 3)
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, 4, -1)
	require.NoError(t, adminOf(t, source).CommitAllOffsets(rig.Patient(t), "billing", offsets))

	g.follow("1. Give Yarder a user in the source")
	assert.Regexp(t, `(?s)orders +1 +10\npayments +1 +3\n.*dry run`, g.follow("2. Make a dry run"))
	assert.Equal(t, "There is no migration.\n", g.follow("4. Watch"))

	// The first move is given up after a group has read from Yarder.
	assert.Contains(t, g.follow("3. Start"), "Started.")
	// Only the first line of the guide's example depends on the moment.
	_, example, _ := strings.Cut(g.blocks("4. Watch", "text")[0], "\n")
	g.await(g.blocks("4. Watch", "sh")[0], regexp.QuoteMeta(example)+"$")
	assert.Regexp(t, `(?s)Empty.*\n4\n5\n.*orders +0 +6 +10 +4\n`, g.follow("5. Move the consumers"))
	assert.Regexp(t, `billing +orders +0 +6\s`, g.follow("Take a group back to Kafka"))
	assert.Contains(t, g.follow("Abort"), "Removed Yarder's copy of topic orders.")
	assert.NotContains(t, g.run("yarder topic list"), "orders")

	g.follow("3. Start")
	g.await("yarder group describe billing", `orders +0 +6 +10 +4\n`)
	finished := g.follow("7. Cut over")
	assert.Contains(t, finished, g.blocks("7. Cut over", "text")[0])
	assert.Regexp(t, "orders\t0\t10\t.*the first order on Yarder", finished)

	produceNumbers(t, source, "payments", 3, 2)
	g.await("yarder migrate status", regexp.QuoteMeta(g.blocks("A write to the source after the cut-over", "text")[0]))
	g.follow("A write to the source after the cut-over")
	assert.Equal(t, "0\n1\n2\n3\n4\n", g.run("yarder consume payments"))

	g.keepAStoppedTopic()

	g.follow("8. Forget the source")
	assert.Equal(t, "There is no migration.\n", g.follow("4. Watch"))
	assert.Equal(t, "[]\n", g.run("yarder acl list --json --command-config= --brokers "+source))

	g.follow("Go back after the cut-over")
	const everything = "yarder consume orders --verbose"
	assert.Equal(t, g.run(everything), g.run(everything+" --command-config= --brokers "+source))

	// The clusters are easily mixed up.
	mixedUp := migrate(t, 1, source, "start", "--source", g.yarder.Address, "--topics", "orders")
	assert.Contains(t, mixedUp, "it is Kafka, or a Yarder too old")
}

// keepAStoppedTopic adds a topic to the migration, makes it anew in Kafka, and keeps Yarder's copy.
func (g *guide) keepAStoppedTopic() {
	t := g.t
	produceNumbers(t, g.kafka.Address, "refunds", 0, 2)
	g.run(strings.Replace(g.blocks("3. Start", "sh")[0], "orders|payments", "refunds", 1))
	g.await("yarder consume refunds", "^0\n1\n$")

	makeAnew(t, g.kafka.Address, "refunds")
	g.await("yarder migrate status", `(?s)refunds +`+string(migration.Stopped)+`.*Problem with refunds`)
	g.follow("A topic has stopped")
	g.run("echo 2 | yarder produce refunds")
	assert.Equal(t, "0\n1\n2\n", g.run("yarder consume refunds"))
}

// A guide is the page, and what it takes for granted, all on loopback.
type guide struct {
	t    *testing.T
	page string
	// dir is where the commands run. Kafka's tools are in it too.
	dir string
	// kafka's Address is that of a plain listener, which only the test uses.
	kafka  *servers.Kafka
	yarder *servers.Yarder
	// names turns the guide's made-up names into real ones.
	names *strings.Replacer
}

func newGuide(t *testing.T) *guide {
	page, err := os.ReadFile(filepath.Join(servers.Root(), "docs", "migration.md"))
	require.NoError(t, err)
	g := &guide{t: t, page: string(page), dir: t.TempDir()}

	authority := faultproxy.NewAuthority()
	certificate, key := authority.Issue("127.0.0.1")
	g.save("kafka-ca.pem", string(authority.PEM()))
	identity := g.save("identity.pem", string(key)+string(certificate))
	const client = `security.protocol=SASL_SSL
ssl.truststore.type=PEM
ssl.truststore.location=kafka-ca.pem
sasl.mechanism=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="admin" password="%s";
`
	g.save("kafka.properties", fmt.Sprintf(client, "for-kafka"))
	g.save("yarder.properties", fmt.Sprintf(client, "for-yarder"))

	secured := fmt.Sprint("127.0.0.1:", servers.FreePort())
	const modules = "org.apache.kafka.common.security."
	g.kafka = startKafka(t, servers.KafkaConfig{Listener: "SASL_SSL://" + secured, Settings: map[string]string{
		"authorizer.class.name":   "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":             "User:admin;User:ANONYMOUS",
		"ssl.keystore.type":       "PEM",
		"ssl.keystore.location":   identity,
		"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",

		"listener.name.sasl_ssl.plain.sasl.jaas.config":         modules + `plain.PlainLoginModule required user_admin="for-kafka";`,
		"listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": modules + "scram.ScramLoginModule required;",
	}})
	g.yarder = rig.Serve(t, "--tls-cert", identity, "--tls-key", identity, "--sasl", "PLAIN",
		"--sasl-users", g.save("users.properties", "admin=for-yarder"), "--super-user", "User:admin", "--group-initial-delay", "0s")
	g.names = strings.NewReplacer("kafka.example.com:9093", secured, "yarder.example.com:9093", g.yarder.Address)

	for script, class := range map[string]string{
		"kafka-configs.sh":          "kafka.admin.ConfigCommand",
		"kafka-acls.sh":             "AclCommand",
		"kafka-consumer-groups.sh":  "consumer.group.ConsumerGroupCommand",
		"kafka-console-consumer.sh": "consumer.ConsoleConsumer",
		"kafka-console-producer.sh": "ConsoleProducer",
		"kafka-get-offsets.sh":      "GetOffsetShell",
	} {
		java := "'" + strings.Join(rig.KafkaCommand(t, class).Args, "' '") + "'"
		require.NoError(t, os.Chmod(g.save(script, "#!/bin/sh\nexec "+java+` "$@"`+"\n"), 0o700))
	}
	return g
}

func (g *guide) save(name, text string) (path string) {
	path = filepath.Join(g.dir, name)
	require.NoError(g.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// blocks returns the blocks of one language between a heading and the next.
func (g *guide) blocks(heading, language string) (blocks []string) {
	_, section, _ := strings.Cut(g.page, "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	require.NotEmpty(g.t, blocks, "the guide has no %s block under %q", language, heading)
	return blocks
}

func (g *guide) follow(heading string) string {
	return g.run(strings.Join(g.blocks(heading, "sh"), ""))
}

// run returns all that a script prints, and fails the test if any of its commands fails.
func (g *guide) run(script string) string {
	output, _ := rig.Output(g.t, 0, g.command(script))
	// Some of Kafka's tools exit with 0 after a failure.
	require.NotContains(g.t, output, "Exception")
	return output
}

// await repeats a script until what it prints matches a pattern.
func (g *guide) await(script, pattern string) {
	g.t.Helper()
	require.EventuallyWithT(g.t, func(c *assert.CollectT) {
		output, _ := rig.Output(c, 0, g.command(script))
		assert.Regexp(c, pattern, output)
	}, rig.Patience, statusInterval)
}

// command runs a script in a shell that has the variables from the top of the guide.
func (g *guide) command(script string) *exec.Cmd {
	script = g.names.Replace(g.blocks("Moving from Kafka", "sh")[0] + script)
	cmd := exec.CommandContext(g.t.Context(), "sh", "-ec", "exec 2>&1\n"+script)
	cmd.Dir = g.dir
	path := []string{g.dir, filepath.Join(servers.Root(), "dist"), os.Getenv("PATH")}
	cmd.Env = servers.YarderCommand().Env
	cmd.Env = append(cmd.Env, "PATH="+strings.Join(path, ":"))
	return cmd
}
