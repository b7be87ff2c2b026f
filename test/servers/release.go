package servers

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// LastRelease is the commit of the release that a cluster must be able to upgrade from, one broker at a time.
const LastRelease = "251a3f1"

// buildEnvironment is taken before Isolate removes the proxies through which Go may have to fetch modules.
var buildEnvironment = append(os.Environ(), "CGO_ENABLED=0")

// LastReleaseBinary returns the path of LastRelease's yarder, which it builds from this repository's history, once.
func LastReleaseBinary(ctx context.Context) (string, error) {
	return buildLastRelease(ctx, "yarder", "yarder-"+LastRelease, func(string) error { return nil })
}

// BuildInLastRelease compiles the text of a main package inside LastRelease's tree, where it may import that release's
// internal packages. It returns the program's path.
func BuildInLastRelease(ctx context.Context, program string) (string, error) {
	const command = "driver"
	sum := sha256.Sum256([]byte(program))
	return buildLastRelease(ctx, command, fmt.Sprintf("%s-%s-%x", command, LastRelease, sum[:6]), func(source string) error {
		dir := filepath.Join(source, "cmd", command)
		if err := os.Mkdir(dir, 0o750); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, "main.go"), []byte(program), 0o600)
	})
}

// buildLastRelease builds a directory of cmd/ once prepare has been given the tree, and keeps the program under cacheName.
func buildLastRelease(ctx context.Context, command, cacheName string, prepare func(source string) error) (string, error) {
	dir, err := Cached(cacheName, func(dir string) error {
		source, err := os.MkdirTemp("", "yarder-release-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(source)
		if err := exportCommit(ctx, LastRelease, source); err != nil {
			return err
		}
		if err := prepare(source); err != nil {
			return err
		}
		return Build(ctx, source, "./cmd/"+command, filepath.Join(dir, command))
	})
	return filepath.Join(dir, command), err
}

// Build compiles a main package of the tree at root.
func Build(ctx context.Context, root, pkg, output string) error {
	// With -trimpath, the packages that are the same in another tree come from Go's cache.
	build := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-o", output, pkg)
	build.Dir = root
	build.Env = buildEnvironment
	return run(build)
}

// exportCommit writes a commit's files into dir.
func exportCommit(ctx context.Context, commit, dir string) error {
	git, err := Find("git", "install git")
	if err != nil {
		return err
	}
	archive := filepath.Join(dir, "source.tar")
	if err := run(exec.CommandContext(ctx, git, "-C", Root(), "archive", "--output", archive, commit)); err != nil {
		return fmt.Errorf("the last release is built from commit %s, which git cannot read here. "+
			"Use a clone with its whole history, or run `git fetch --unshallow`: %w", commit, err)
	}
	return run(exec.CommandContext(ctx, "tar", "-xf", archive, "-C", dir))
}
