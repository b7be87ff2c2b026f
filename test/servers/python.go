package servers

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// Python returns the interpreter of a virtual environment in .cache that has the requirements. pip installs them, once.
func Python(ctx context.Context, name string, requirements ...string) (string, error) {
	python, err := Find("python3", "run `make tools`")
	if err != nil {
		return "", err
	}

	// Other requirements get another directory, so that a changed pin takes effect.
	digest := sha256.Sum256([]byte(strings.Join(requirements, "\n")))
	dir, err := Cached(fmt.Sprintf("python-%s-%x", name, digest[:4]), func(dir string) error {
		if err := run(exec.CommandContext(ctx, python, "-m", "venv", dir)); err != nil {
			return err
		}
		install := append([]string{"-m", "pip", "install", "--quiet", "--only-binary", ":all:"}, requirements...)
		return run(exec.CommandContext(ctx, filepath.Join(dir, "bin", "python"), install...))
	})
	return filepath.Join(dir, "bin", "python"), err
}
