package rig

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/test/servers"
)

// pluginLine captures the level and the message of a line that the plugin logged. A line that it printed because
// the logger failed has no level.
var pluginLine = regexp.MustCompile(`(?m)(?:(\w+) io\.yarder\.kafka\.RemoteStorageManager - |^yarder \(the logger failed\): )(.*)`)

// Lines returns the plugin's log lines that contain every one of texts. Each has the form "LEVEL message".
func Lines(jvm *servers.Process, texts ...string) []string {
	var lines []string
	for _, match := range pluginLine.FindAllStringSubmatch(jvm.Log(), -1) {
		line := match[1] + " " + match[2]
		if containsAll(line, texts) {
			lines = append(lines, line)
		}
	}
	return lines
}

func containsAll(line string, texts []string) bool {
	for _, text := range texts {
		if !strings.Contains(line, text) {
			return false
		}
	}
	return true
}

// AwaitLines waits until the plugin has logged n lines that hold every one of texts.
func AwaitLines(t testing.TB, jvm *servers.Process, n int, texts ...string) {
	t.Helper()
	Eventually(t, func(c *assert.CollectT) {
		assert.GreaterOrEqual(c, len(Lines(jvm, texts...)), n, "log lines with %q", texts)
	})
}

// Closings returns the lines that end an operation, such as "copy", and hold every one of texts.
func Closings(jvm *servers.Process, operation string, texts ...string) []string {
	closing := regexp.MustCompile(`^\w* ` + operation + ` (finished|failed) `)
	return slices.DeleteFunc(Lines(jvm, texts...), func(line string) bool { return !closing.MatchString(line) })
}
