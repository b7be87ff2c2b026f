package rig

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/servers"
)

// Run runs a command for up to Patience, and returns its exit status, standard output and standard error.
func Run(t require.TestingT, cmd *exec.Cmd) (status int, stdout, stderr string) {
	if test, ok := t.(testing.TB); ok && cmd.Args[0] == "kcat" {
		Needs(test, "kcat")
	}

	var out, errs bytes.Buffer
	cmd.Stdout = &out
	cmd.Stderr = &errs
	require.NoError(t, cmd.Start())
	timeout := time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() })
	defer timeout.Stop()

	// The error only repeats the exit status.
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode(), out.String(), errs.String()
}

// Output is Run for a command that must end with this status.
func Output(t require.TestingT, status int, cmd *exec.Cmd) (stdout, stderr string) {
	got, stdout, stderr := Run(t, cmd)
	require.Equal(t, status, got, "%s\n%.5000s\n%s", cmd.Args, stdout, stderr)
	return stdout, stderr
}

// KafkaCommand returns a command that runs one of Kafka's own tools. The first word of line is the tool's class,
// which is taken to be under org.apache.kafka.tools unless it begins with "kafka.".
func KafkaCommand(t testing.TB, line string) *exec.Cmd {
	t.Helper()
	libs, err := servers.KafkaJars(t.Context(), servers.KafkaVersion)
	require.NoError(t, err)

	args := strings.Fields(line)
	if !strings.HasPrefix(args[0], "kafka.") {
		args[0] = "org.apache.kafka.tools." + args[0]
	}
	options := []string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", filepath.Join(libs, "*")}
	return exec.Command("java", slices.Concat(servers.QuickJVM, options, args)...)
}

// KafkaTool runs a KafkaCommand that must succeed, and returns what it printed.
func KafkaTool(t testing.TB, stdin, line string) string {
	t.Helper()
	cmd := KafkaCommand(t, line)
	cmd.Stdin = strings.NewReader(stdin)
	stdout, stderr := Output(t, 0, cmd)
	assert.NotRegexp(t, "ERROR|Exception|Mismatch|Non-consecutive|out of order", stdout+stderr, line)
	return stdout
}
