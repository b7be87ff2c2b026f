package cli_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/cli"
)

func TestCommandsSayWhatHappenedAndExitAccordingly(t *testing.T) {
	// stdout and stderr are regular expressions.
	cases := []struct {
		args, stdin    string
		status         int
		stdout, stderr string
	}{
		{args: "version", stdout: `^yarder \d+\.\d+\.\d+`, stderr: `^$`},
		{args: "--help", stdout: "version", stderr: `^$`},
		{args: "versiom", status: 2, stdout: `^$`, stderr: `(?s)unknown command.*Did you mean.*version`},
		{args: "version --loud", status: 2, stdout: `^$`, stderr: "--loud"},
		{
			args:   "serve --help",
			stdout: `--wal-max-bytes size .*\(default 8GiB\)\n(?s:.*)--roll-age time .*\(default 1h\)(?s:.*)default 10s`,
			stderr: `^$`,
		},
		{args: "serve --listen 0.0.0.0:9092", status: 2, stderr: "add --advertise"},
		{args: "serve --listen :9092 --advertise b:9092", status: 2, stderr: "--allow-unauthenticated"},
		{args: "serve --listen :9092 --advertise b:9092 --tls-cert c --tls-key k", status: 2, stderr: "--allow-unauthenticated"},
		{args: "serve --sasl PLAIN", status: 2, stderr: "--super-user"},
		{args: "serve --sasl GSSAPI", status: 2, stderr: "--sasl takes"},
		{args: "serve --tls-client-ca ca --super-user User:a", status: 2, stderr: "--tls-cert"},
		{args: "serve --catalog postgres://127.0.0.1/d --store s --wal disk", status: 2, stderr: "needs --wal bucket"},
		{args: "serve --catalog postgres://127.0.0.1/d", status: 2, stderr: "needs a --store"},
		{args: "serve --catalog postgres://u:hunter2@127.0.0.1:x/d --store s", status: 2, stderr: `^yarder: --catalog: [^2]*$`},
		{args: "serve --advertise broker", status: 2, stderr: "--advertise must be a host:port"},
		{args: "serve --wal tape", status: 2, stderr: "one of disk, bucket"},
		{args: "serve --wal-max-bytes 1kB", status: 2, stderr: "from 1MiB to"},
		{args: "serve --roll-age 5", status: 2, stderr: "not a time"},
		{args: "serve --store gopher://x", status: 2, stderr: "--store: gopher:// is not a kind of store"},
		{args: "tier", stdin: "hello?\n", status: 1, stdout: "^refused\t.*for the Kafka plugin"},
		{args: "tier", stdin: `{"version": "0.0.0"}` + "\n", status: 1, stdout: "^refused\t.*from one release"},
	}
	for _, c := range cases {
		var stdout, stderr strings.Builder
		status := cli.Main(strings.Fields(c.args), strings.NewReader(c.stdin), &stdout, &stderr)
		assert.Equal(t, c.status, status, c.args)
		assert.Regexp(t, c.stdout, stdout.String(), c.args)
		assert.Regexp(t, c.stderr, stderr.String(), c.args)
	}
}

func TestAFlagCanComeFromTheEnvironment(t *testing.T) {
	t.Setenv("YARDER_DEFAULT_PARTITIONS", "0")
	t.Setenv("YARDER_WAL", "tape")
	var stderr strings.Builder
	assert.Equal(t, 2, cli.Main([]string{"serve"}, nil, &stderr, &stderr))
	assert.Contains(t, stderr.String(), "YARDER_WAL")
	assert.Equal(t, 2, cli.Main([]string{"serve", "--wal", "disk"}, nil, &stderr, &stderr))
	assert.Contains(t, stderr.String(), "--default-partitions must be")
}
