// Package jvm runs a Kafka tiering plugin in a real JVM without a broker (Driver), and injects Errors into
// Yarder's plugin, there or in a broker (Agent). The plugin's jar is the released one: it has no hooks for tests.
package jvm

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/servers"
)

// classPath compiles the Java sources beside this file, and returns their jar and all that it needs.
func classPath(t testing.TB) (jar, libraries string) {
	t.Helper()
	kafka, err := servers.KafkaJars(t.Context(), servers.KafkaVersion)
	require.NoError(t, err)
	asm, err := servers.ASMJar(t.Context())
	require.NoError(t, err)

	sources, err := filepath.Glob(filepath.Join(servers.Root(), "test", "jvm", "java", "*.java"))
	require.NoError(t, err)

	// The jar is cached under a digest of its sources.
	digest := sha256.New()
	for _, source := range sources {
		text, err := os.ReadFile(source)
		require.NoError(t, err)
		digest.Write(text)
	}

	libraries = asm + ":" + filepath.Join(kafka, "*")
	dir, err := servers.Cached(fmt.Sprintf("driver-%x", digest.Sum(nil)[:6]), func(dir string) error {
		// A broker's class path lacks ASM, so the manifest says where it is.
		manifest := "Premain-Class: io.yarder.test.Sabotage\n" +
			"Class-Path: ../" + filepath.Base(filepath.Dir(asm)) + "/" + filepath.Base(asm) + "\n"
		if err := os.WriteFile(filepath.Join(dir, "manifest"), []byte(manifest), 0o600); err != nil {
			return err
		}

		javacFlags := []string{"-Xlint:all,-path", "-Werror", "-proc:none", "-d", "classes", "-cp", libraries}
		for _, cmd := range []*exec.Cmd{
			exec.Command("javac", append(javacFlags, sources...)...),
			exec.Command("jar", "cfm", "driver.jar", "manifest", "-C", "classes", "."),
		} {
			cmd.Dir = dir
			if output, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%w\n%s", err, output)
			}
		}
		return nil
	})
	require.NoError(t, err)
	return filepath.Join(dir, "driver.jar"), libraries
}

// Errors are the kinds of java.lang.Error that an Agent can throw.
var Errors = []string{"OutOfMemoryError", "StackOverflowError", "NoClassDefFoundError"}

// BeforeCopy is where an Error gets past the plugin, and ends Kafka's copy task for good.
const BeforeCopy = "!RemoteStorageManager.copyLogSegmentData"

// An Agent makes the plugin throw, in any JVM that was started with its Option.
type Agent struct {
	Option string
	orders string
}

// NewAgent returns an Agent for one JVM.
func NewAgent(t testing.TB) *Agent {
	t.Helper()
	jar, _ := classPath(t)
	orders := filepath.Join(t.TempDir(), "orders")
	return &Agent{Option: "-javaagent:" + jar + "=" + orders, orders: orders}
}

// Throw has the next few entries of methods whose "Class.method" begins with
// prefix throw the named error, in whichever thread.
func (a *Agent) Throw(t testing.TB, name, prefix string, times int) {
	t.Helper()
	a.order(t, fmt.Sprint(name, " ", prefix, " ", times))
}

// BreakLogger sets whether the plugin's logger throws.
func (a *Agent) BreakLogger(t testing.TB, broken bool) {
	t.Helper()
	a.order(t, fmt.Sprint("logger ", broken))
}

// order hands an order to the agent in a file, and waits until the agent has deleted that, which shows that it has obeyed.
func (a *Agent) order(t testing.TB, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(a.orders+".new", []byte(text), 0o600))
	require.NoError(t, os.Rename(a.orders+".new", a.orders))
	require.Eventually(t, func() bool {
		_, err := os.Stat(a.orders)
		return os.IsNotExist(err)
	}, time.Minute, 10*time.Millisecond, "the agent takes no orders")
}
