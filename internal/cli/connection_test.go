package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestWrongUsageOfAClientCommandIsRefusedBeforeItConnects(t *testing.T) {
	// Nothing can listen on port 0, should a line be let through.
	t.Setenv("YARDER_BROKERS", "127.0.0.1:0")
	const grant = "acl create --principal User:a "
	const migrate = "migrate start --source 127.0.0.1:0 --topics .* "
	for line, cause := range map[string]string{
		"topic lst --json":                            "did you mean list",
		"topic create":                                "name at least one topic",
		"topic create a --set b":                      "NAME=VALUE",
		"topic create a --set b=1 --set b=2":          "two values",
		"topic alter a":                               "say what to change",
		"topic delete-records a":                      "either --before or --before-time",
		"topic delete-records a --before 1h":          "start, end, an offset",
		"group reset g --to end --to 0":               "--to takes one value",
		"group reset g --to end --shift-by 1":         "one of --to",
		"group reset g --to end -p 1":                 "goes with --topic",
		"group reset g --to end --topic=":             "cannot be empty",
		"consume a --offset 1 --since 1h":             "not both",
		"consume a -g g -p 1":                         "takes no --partition",
		"produce a -k k --key-separator :":            "not both",
		"produce a -H hunter2":                        "NAME=VALUE",
		"acl delete":                                  "--all",
		"acl delete --topic a --principal=":           "cannot be empty",
		"acl delete --topic a --operation=":           "--operation takes",
		"acl list --principal alice":                  "such as User:alice",
		grant + "--topic a":                           "name an --operation",
		grant + "--topic a --operation reed":          "--operation takes",
		grant + "--producer --topic a*":               "--pattern prefixed",
		grant + "--producer --topic a --group g":      "for the group",
		grant + "--producer --topic a --host web":     "IP address",
		"user list --brokers u:hunter2@127.0.0.1:0":   "--brokers takes host:port",
		"user list --sasl-user a":                     "--sasl-password-file",
		"user list --sasl-mechanism GSSAPI":           "must be PLAIN",
		"user list --tls-client-key k":                "go together",
		"user list --tls --command-config c":          "not both",
		"user list --sasl-token-file t --sasl-user a": "OAUTHBEARER needs",

		"migrate start --topics a":                  "--source host:port",
		migrate + "--source u:hunter2@k":            "--source takes host:port",
		migrate + "--topics a":                      "--topics takes one value",
		migrate + "--rate-limit fast":               "not a size",
		migrate + "--tls --yarder-command-config c": "in --yarder-command-config or",
		migrate + "--copy-history":                  "goes with --kafka-config",
		"migrate start --kafka-config k --acls":     "go with --source",
		"migrate finish":                            "name the topics",
		"migrate abort --topics *":                  "regular expression",
		"migrate status --topics=":                  "--topics is empty",
		"migrate history":                           "--copy",
	} {
		var output strings.Builder
		assert.Equal(t, exitUsage, Main(strings.Fields(line), nil, &output, &output), line)
		assert.Contains(t, output.String(), cause, line)
		assert.NotContains(t, output.String(), "hunter2")
	}
}

func TestWhatAClientCommandActsOnComesOnlyFromTheCommandLine(t *testing.T) {
	t.Setenv("YARDER_HOST", "192.0.2.1")
	t.Setenv("YARDER_SASL_USER", "alice")
	t.Setenv("YARDER_TLS_KEY", "the broker's")
	flags, warnings, err := configured(t, "acl create")
	require.NoError(t, err)
	assert.Equal(t, "alice", valueOf(flags, "sasl-user"))
	assert.Equal(t, 1, flags.NFlag())
	assert.Regexp(t, `^[^\n]*variable=YARDER_HOST[^\n]*\n$`, warnings)

	_, _, err = configured(t, "acl delete --config "+saved(t, "all: true"))
	assert.ErrorContains(t, err, "all can be given only on the command line")
	_, _, err = configured(t, "serve --config "+saved(t, "tls: true"))
	assert.ErrorContains(t, err, "tls is not a setting of 'yarder serve'")
}

func TestYardersCredentialsAreNeverTakenForTheSources(t *testing.T) {
	check := func(line string) {
		flags, warnings, err := configured(t, line)
		require.NoError(t, err)
		assert.Empty(t, warnings)
		assert.Empty(t, valueOf(flags, "command-config"))
		assert.Equal(t, "yarder.properties", valueOf(flags, "yarder-command-config"))
	}
	check("migrate start --config " + saved(t, "command-config: yarder.properties"))
	t.Setenv("YARDER_COMMAND_CONFIG", "yarder.properties")
	check("migrate start")

	flags, _, err := configured(t, "migrate status --yarder-command-config other.properties")
	require.NoError(t, err)
	assert.Equal(t, "other.properties", valueOf(flags, "command-config"))
}

func TestAValueCannotSteerATerminal(t *testing.T) {
	var output strings.Builder
	printer := recordPrinter{session: &session{console: newConsole(&output, &output)}, onTerminal: true}
	require.NoError(t, printer.Print(&kgo.Record{Value: []byte("{\"é\": \x1b[2J\u009b\xff\r\n}")}))
	require.NoError(t, printer.Flush())
	assert.Equal(t, `{"é": \x1b[2J\u009b\xff\r\n}`+"\n", output.String())
}
