package apps_test

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// An application is a Java program that a test can kill and start again.
type application struct {
	*servers.Process
	dir       string
	classPath string
	mainClass string
}

// newApplication describes a program whose libraries are in the directory jars, and starts nothing. It is killed when the test ends.
func newApplication(t *testing.T, jars, mainClass string) *application {
	app := &application{dir: t.TempDir(), classPath: filepath.Join(jars, "*"), mainClass: mainClass}
	t.Cleanup(func() {
		if app.Process == nil {
			return
		}
		app.Kill()
		if t.Failed() {
			t.Logf("the log of %s ends:\n%s", mainClass, app.Tail(100))
		}
	})
	return app
}

// compileApplication is newApplication for a program in testdata. Any warning of the compiler fails the test.
func compileApplication(t *testing.T, jars, mainClass string) *application {
	t.Helper()
	app := newApplication(t, jars, mainClass)
	classes := t.TempDir()
	source := filepath.Join("testdata", mainClass+".java")
	rig.Output(t, 0, exec.Command("javac", "-Xlint:all,-path", "-Werror", "-proc:none", "-d", classes, "-cp", app.classPath, source))
	app.classPath += ":" + classes
	return app
}

// start runs the program, and does not wait for it to be ready.
func (a *application) start(t *testing.T, args ...string) {
	t.Helper()
	options := []string{"-Xmx384m", "-Djava.io.tmpdir=" + a.dir, "-Dorg.slf4j.simpleLogger.showDateTime=true", "-cp", a.classPath}
	cmd := exec.Command("java", slices.Concat(servers.QuickJVM, options, []string{a.mainClass}, args)...)
	cmd.Dir = a.dir
	process, err := servers.Start(cmd, filepath.Join(a.dir, "application.log"))
	require.NoError(t, err)
	a.Process = process
}

// propertiesFile writes settings to a new file, and returns its path.
func propertiesFile(t *testing.T, settings map[string]string) string {
	t.Helper()
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&text, "%s=%s\n", key, settings[key])
	}
	path := filepath.Join(t.TempDir(), "application.properties")
	require.NoError(t, os.WriteFile(path, []byte(text.String()), 0o600))
	return path
}
