package servers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// LeftListVariable names the file in which `make test` lists the tests that it leaves to `make test-all`.
// While it is set, only the basic programs can be found, so that `make test` does the same on every machine.
const LeftListVariable = "TESTS_LEFT_TO_FILE"

// basicPrograms come with Go, a JDK, Maven and make, or with every Unix.
var basicPrograms = []string{"go", "java", "javac", "jar", "keytool", "mvn", "make", "sh", "env"}

// A LeftError says that a program was asked for under `make test`, which does without it.
type LeftError struct{ Program string }

func (e *LeftError) Error() string {
	return fmt.Sprintf("`make test` does without %s: begin the test with rig.Needs, which leaves it to `make test-all`", e.Program)
}

// Find locates a program on PATH, in .cache/tools, or where Debian keeps servers. Otherwise it says how to get it.
func Find(name, remedy string) (string, error) {
	if os.Getenv(LeftListVariable) != "" && !slices.Contains(basicPrograms, name) {
		return "", &LeftError{Program: name}
	}

	candidates := []string{name, filepath.Join(Root(), ".cache", "tools", "bin", name), filepath.Join("/usr/sbin", name)}
	// Glob only fails on a bad pattern. Its result is reversed to put the newest PostgreSQL first.
	postgres, _ := filepath.Glob(filepath.Join("/usr/lib/postgresql/*/bin", name))
	slices.Reverse(postgres)
	for _, candidate := range append(candidates, postgres...) {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("the tests need %s: %s", name, remedy)
}
