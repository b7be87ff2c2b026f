package rig

// The tests run in two passes, and each test runs in one of them. Under `make test`, a test that asks for a program
// beyond Go, a JDK and Maven is skipped and written to a list. `make test-all` then installs the programs and runs
// exactly what is on that list. A plain `go test` skips nothing, and fails if a program is missing.
//
// A line of the list has three fields, separated by tabs: the package's directory, the test's name, and what it needs.

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/servers"
)

// resumeListVariable names the list whose tests the second pass runs.
const resumeListVariable = "TESTS_RUN_FROM_FILE"

// asked has the name of each test that has asked for a program or a store.
var asked sync.Map

// Needs says that a test needs something beyond Go, a JDK and Maven. Under `make test` it leaves the test to `make test-all`.
func Needs(t testing.TB, what string) {
	t.Helper()
	noteAsked(t)
	path := os.Getenv(servers.LeftListVariable)
	if path == "" {
		return
	}

	// Several packages write at once. Each line is one appending write, so lines do not mix.
	list, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(t, err)
	_, err = fmt.Fprintf(list, "%s\t%s\t%s\n", packageDir(), t.Name(), what)
	require.NoError(t, err)
	require.NoError(t, list.Close())
	t.Skipf("left to `make test-all`: it needs %s", what)
}

// Program returns the path of a program that the test Needs.
func Program(t testing.TB, name string) string {
	t.Helper()
	Needs(t, name)
	path, err := servers.Find(name, "run `make tools`")
	require.NoError(t, err)
	return path
}

// Python returns the interpreter of a virtual environment that the test Needs. Each requirement should pin its version.
func Python(t testing.TB, name string, requirements ...string) string {
	t.Helper()
	Needs(t, "Python")
	path, err := servers.Python(t.Context(), name, requirements...)
	require.NoError(t, err)
	return path
}

func noteAsked(t testing.TB) { asked.Store(t.Name(), nil) }

// neverAsked returns those of the tests that did not get as far as they did in the first pass.
// Without this check, a test whose name differs from run to run would be run by neither pass.
func neverAsked(tests []string) []string {
	return slices.DeleteFunc(slices.Clone(tests), func(name string) bool {
		_, found := asked.Load(name)
		return found
	})
}

// selectLeftTests restricts the second pass to the tests that the first skipped in this package, and returns their names.
func selectLeftTests() ([]string, error) {
	path := os.Getenv(resumeListVariable)
	if path == "" {
		return nil, nil
	}
	// A test that runs its own binary again chooses what runs there.
	if err := os.Unsetenv(resumeListVariable); err != nil {
		return nil, err
	}
	list, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}

	var tests []string
	dir := packageDir()
	for line := range strings.Lines(string(list)) {
		fields := strings.Split(line, "\t")
		if len(fields) != 3 {
			return nil, fmt.Errorf("%s has the line %q, which is not a package, a test and a need", path, line)
		}
		if fields[0] == dir {
			tests = append(tests, fields[1])
		}
	}

	// The command line is parsed first, because it would otherwise be parsed later and replace the pattern.
	flag.Parse()
	return tests, flag.Set("test.run", runPattern(tests))
}

// runPattern returns a value for -run that matches these tests and their subtests, and no others.
func runPattern(tests []string) string {
	if len(tests) == 0 {
		return "^$"
	}
	var alternatives []string
	for _, name := range tests {
		levels := strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^")
		alternatives = append(alternatives, "^"+levels+"$")
	}
	return strings.Join(alternatives, "|")
}

// startDir is where `go test` started the binary, which is the package's directory.
var startDir, _ = os.Getwd()

// packageDir returns the package under test as `go test` takes it in the top directory, such as ./test/broker.
func packageDir() string {
	return "." + filepath.ToSlash(strings.TrimPrefix(startDir, servers.Root()))
}
