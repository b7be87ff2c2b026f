// Package tools_test runs the commands that work on a tiered bucket.
package tools_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

const (
	mib              = 1 << 20
	directoryBackend = "io.aiven.kafka.tieredstorage.storage.filesystem.FileSystemStorage"
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin) }

// yarder runs a command that must end with this status, and returns all that it printed.
func yarder(t require.TestingT, status int, words ...string) string {
	stdout, stderr := rig.Output(t, status, command(words...))
	return stdout + stderr
}

// command returns a yarder command. Each of words may hold several arguments, separated by spaces.
func command(words ...string) *exec.Cmd {
	return servers.YarderCommand(strings.Fields(strings.Join(words, " "))...)
}

// reported runs a command with --json, and returns its report.
func reported[T any](t require.TestingT, status int, words ...string) (report T) {
	stdout, _ := rig.Output(t, status, command(strings.Join(words, " "), "--json"))
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	return report
}

// files returns what is under a directory, by relative path.
func files(t *testing.T, root string) map[string][]byte {
	found := map[string][]byte{}
	require.NoError(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			found[path], err = os.ReadFile(filepath.Join(root, path))
		}
		return err
	}))
	return found
}

func put(t *testing.T, store *rig.Store, key string, data []byte) {
	_, err := store.Client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &store.Name, Key: &key, Body: bytes.NewReader(data)})
	require.NoError(t, err)
}

// properties writes a properties file whose keys have this prefix, and returns its path.
func properties(t *testing.T, prefix string, settings map[string]string) string {
	var text []byte
	for key, value := range settings {
		text = fmt.Appendf(text, "%s%s=%s\n", prefix, key, value)
	}
	path := filepath.Join(t.TempDir(), "saved.properties")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}
