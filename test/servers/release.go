package servers

import (
	"context"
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
	dir, err := Cached("yarder-"+LastRelease, func(dir string) error {
		source, err := os.MkdirTemp("", "yarder-release-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(source)
		if err := exportCommit(ctx, LastRelease, source); err != nil {
			return err
		}
		// With -trimpath, the packages that have not changed since come from Go's cache.
		build := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-o", filepath.Join(dir, "yarder"), "./cmd/yarder")
		build.Dir = source
		build.Env = buildEnvironment
		return run(build)
	})
	return filepath.Join(dir, "yarder"), err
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
