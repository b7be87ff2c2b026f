package release_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/servers"
)

// writeFile makes the file's directory too, and returns path.
func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// startProcess runs a command until the test ends, and shows the end of its log if the test has failed.
func startProcess(t *testing.T, cmd *exec.Cmd) *servers.Process {
	t.Helper()
	process, err := servers.Start(cmd, filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	t.Cleanup(func() {
		process.Kill()
		if t.Failed() {
			t.Log(process.Tail(15))
		}
	})
	return process
}
