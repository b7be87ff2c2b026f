package release_test

import (
	"errors"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

var chartPath = filepath.Join(servers.Root(), "deploy", "helm", "yarder")

// codeBlock returns the fenced block of a page whose first line is the comment "# NAME".
func codeBlock(t *testing.T, page, name string) string {
	t.Helper()
	_, rest, found := strings.Cut(read(t, filepath.Join(servers.Root(), "docs", page)), "\n# "+name+"\n")
	require.True(t, found, "%s has no block for %s", page, name)
	block, _, _ := strings.Cut(rest, "```")
	return block
}

// helm returns a command that knows of no cluster, and has none of the user's settings.
func helm(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), rig.Program(t, "helm"), args...)
	home := t.TempDir()
	cmd.Env = []string{"HOME=" + home, "KUBECONFIG=" + writeFile(t, filepath.Join(home, "kubeconfig"), "")}
	return cmd
}

// guideValues returns helm's arguments for the values that docs/kubernetes.md begins with.
func guideValues(t *testing.T) []string {
	t.Helper()
	path := writeFile(t, filepath.Join(t.TempDir(), "values.yaml"), codeBlock(t, "kubernetes.md", "values.yaml"))
	return []string{"--namespace=kafka", "--values=" + path}
}

// everyOption are the arguments that turn on all that guideValues leaves off.
var everyOption = []string{
	"--values=" + filepath.Join(servers.Root(), "test", "release", "testdata", "every-option.yaml"),
	"--set-file=monitoring.alerts=" + alertsPath,
}

// templateCommand renders the release "yarder" from the guide's values, as args change them.
func templateCommand(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := helm(t, "template", "yarder", chartPath)
	cmd.Args = append(cmd.Args, guideValues(t)...)
	cmd.Args = append(cmd.Args, args...)
	return cmd
}

func render(t *testing.T, args ...string) manifests {
	t.Helper()
	text, _ := rig.Output(t, 0, templateCommand(t, args...))
	return parseManifests(t, text)
}

// manifests are Kubernetes objects, by "Kind/name".
type manifests map[string]*yaml.Node

type metadata struct {
	Name                string
	Labels, Annotations map[string]string
}

func parseManifests(t *testing.T, text string) manifests {
	t.Helper()
	all := manifests{}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		node := new(yaml.Node)
		err := decoder.Decode(node)
		if errors.Is(err, io.EOF) {
			return all
		}
		require.NoError(t, err)

		var head struct {
			Kind     string
			Metadata metadata
		}
		require.NoError(t, node.Decode(&head))
		all[head.Kind+"/"+head.Metadata.Name] = node
	}
}

// find decodes one of the objects.
func find[T any](t *testing.T, all manifests, name string) (found T) {
	t.Helper()
	require.Contains(t, all, name)
	require.NoError(t, all[name].Decode(&found))
	return found
}
