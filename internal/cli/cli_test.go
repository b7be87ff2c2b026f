package cli_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/cli"
)

func TestCommandsSayWhatHappenedAndExitAccordingly(t *testing.T) {
	for _, c := range []struct {
		args, stdin    string
		status         int
		stdout, stderr string
	}{
		{args: "version", stdout: `^yarder \d+\.\d+\.\d+`, stderr: `^$`},
		{args: "--help", stdout: "version", stderr: `^$`},
		{args: "versiom", status: 2, stdout: `^$`, stderr: `(?s)unknown command.*Did you mean.*version`},
		{args: "version --loud", status: 2, stdout: `^$`, stderr: "--loud"},
		{args: "tier", stdin: "hello?\n", status: 1, stdout: "^refused\t.*for the Kafka plugin"},
		{args: "tier", stdin: `{"version": "0.0.0"}` + "\n", status: 1, stdout: "^refused\t.*from one release"},
	} {
		var stdout, stderr strings.Builder
		assert.Equal(t, c.status, cli.Main(strings.Fields(c.args), strings.NewReader(c.stdin), &stdout, &stderr), c.args)
		assert.Regexp(t, c.stdout, stdout.String(), c.args)
		assert.Regexp(t, c.stderr, stderr.String(), c.args)
	}
}
