// Package commands_test runs the commands that work on a running cluster, and a broker that is set up by a file.
package commands_test

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin, rig.Parallel(4)) }

// secret is part of every password here, and no command may print it.
const secret = "hunter2"

// A shell runs commands against one broker.
type shell struct {
	t       *testing.T
	address string
	// flags are added to each command.
	flags string
}

func newShell(t *testing.T) shell {
	t.Parallel()
	return shell{t: t, address: rig.Serve(t, "--group-initial-delay", "0s").Address}
}

func (s shell) with(flags string) shell {
	s.flags += " " + flags
	return s
}

// command splits a line at its spaces. The long timeout comes from a variable, so that a line can give its own.
func (s shell) command(line string) *exec.Cmd {
	cmd := servers.YarderCommand(strings.Fields(line + " --brokers " + s.address + " " + s.flags)...)
	cmd.Env = append(cmd.Env, "YARDER_TIMEOUT="+rig.Patience.String())
	return cmd
}

// feed runs a command that must end with a status.
func (s shell) feed(status int, stdin, line string) (stdout, stderr string) {
	s.t.Helper()
	cmd := s.command(line)
	cmd.Stdin = strings.NewReader(stdin)
	stdout, stderr = rig.Output(s.t, status, cmd)
	assert.NotContains(s.t, stdout+stderr, secret)
	return stdout, stderr
}

// run returns the standard output of a command that must succeed.
func (s shell) run(line string) string {
	s.t.Helper()
	stdout, _ := s.feed(0, "", line)
	return stdout
}

// fails returns the standard error of a command that must fail.
func (s shell) fails(line string) string {
	s.t.Helper()
	_, stderr := s.feed(1, "", line)
	return stderr
}

// await repeats a command until it succeeds and its output matches a pattern.
func (s shell) await(line, pattern string) {
	s.t.Helper()
	rig.Eventually(s.t, func(c *assert.CollectT) {
		stdout, _ := rig.Output(c, 0, s.command(line))
		assert.Regexp(c, pattern, stdout)
	})
}

// start runs a command in the background, with both its outputs in the process's log.
func (s shell) start(cmd *exec.Cmd) *servers.Process {
	process, err := servers.Start(cmd, filepath.Join(s.t.TempDir(), "output"))
	require.NoError(s.t, err)
	s.t.Cleanup(process.Kill)
	return process
}

func (s shell) client(options ...kgo.Opt) *kgo.Client {
	ctx, cancel := context.WithCancel(context.Background())
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(s.address), kgo.WithContext(ctx))...)
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		cancel()
		client.Close()
	})
	return client
}

// reported runs a command with --json.
func reported[T any](s shell, status int, line string) (report T) {
	s.t.Helper()
	stdout, _ := s.feed(status, "", line+" --json")
	require.NoError(s.t, json.Unmarshal([]byte(stdout), &report))
	return report
}

func saved[T string | []byte](t *testing.T, content T) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
