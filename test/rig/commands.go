package rig

import (
	"bytes"
	"context"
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

// Patient returns a context for one wait.
func Patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Run runs a command for up to Patience, and returns its status, and its standard output and error.
func Run(t require.TestingT, cmd *exec.Cmd) (status int, stdout, stderr string) {
	if test, ok := t.(testing.TB); ok && cmd.Args[0] == "kcat" {
		Needs(test, "kcat")
	}
	var out, errs bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &errs
	require.NoError(t, cmd.Start())
	defer time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() }).Stop()
	_ = cmd.Wait() // its status is returned
	return cmd.ProcessState.ExitCode(), out.String(), errs.String()
}

// Output is Run for a command that must end with this status.
func Output(t require.TestingT, status int, cmd *exec.Cmd) (stdout, stderr string) {
	got, stdout, stderr := Run(t, cmd)
	require.Equal(t, status, got, "%s\n%.5000s\n%s", cmd.Args, stdout, stderr)
	return stdout, stderr
}

// KafkaCommand returns a command of one of Kafka's own tools. line begins with its class.
func KafkaCommand(t testing.TB, line string) *exec.Cmd {
	t.Helper()
	libs, err := servers.KafkaJars(t.Context(), servers.KafkaVersion)
	require.NoError(t, err)
	args := strings.Fields(line)
	if !strings.HasPrefix(args[0], "kafka.") {
		args[0] = "org.apache.kafka.tools." + args[0]
	}
	return exec.Command("java", slices.Concat(servers.QuickJVM, []string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", filepath.Join(libs, "*")}, args)...)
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
