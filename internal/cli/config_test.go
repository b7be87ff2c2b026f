package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func saved(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "yarder.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// configured returns the flags that a command would run with, and its warnings. It does not run the command.
func configured(t *testing.T, line string) (flags *pflag.FlagSet, warnings string, err error) {
	args := strings.Fields(line)
	root := rootCommand(args)
	var stderr strings.Builder
	root.SetErr(&stderr)
	cmd, rest, err := root.Find(args)
	require.NoError(t, err)
	require.NoError(t, cmd.ParseFlags(rest))
	err = configure(cmd, args)
	return cmd.Flags(), stderr.String(), err
}

func valueOf(flags *pflag.FlagSet, name string) string { return flags.Lookup(name).Value.String() }

func TestAFlagWinsOverTheEnvironmentAndThatOverTheFile(t *testing.T) {
	t.Setenv("YARDER_CONFIG", saved(t, "rack: file\ndata: file\nroll-age: 2d\nhttp: ''\nauto-create-topics: false\n"))
	t.Setenv("YARDER_RACK", "variable")
	t.Setenv("YARDER_DATA", "variable")
	flags, warnings, err := configured(t, "serve --rack flag")
	require.NoError(t, err)
	assert.Empty(t, warnings)
	values := map[string]string{"rack": "flag", "data": "variable", "roll-age": "2d", "http": "", "auto-create-topics": "false"}
	for name, want := range values {
		assert.Equal(t, want, valueOf(flags, name), name)
		assert.True(t, flags.Changed(name), name)
	}
}

func TestAListComesWholeFromTheSourceThatWins(t *testing.T) {
	superUsers := func(line string) []string {
		flags, _, err := configured(t, line)
		require.NoError(t, err)
		return flags.Lookup("super-user").Value.(pflag.SliceValue).GetSlice()
	}
	assert.Empty(t, superUsers("serve --config "+saved(t, "super-user: []")))
	assert.Equal(t, []string{"User:a"}, superUsers("serve --config "+saved(t, "super-user: User:a")))

	line := "serve --config " + saved(t, "super-user:\n  - User:a\n  - User:CN=b,O=c\n")
	assert.Equal(t, []string{"User:a", "User:CN=b,O=c"}, superUsers(line))
	t.Setenv("YARDER_SUPER_USER", "User:variable")
	assert.Equal(t, []string{"User:variable"}, superUsers(line))
	assert.Equal(t, []string{"User:flag"}, superUsers(line+" --super-user User:flag"))
}

func TestAMistakeInTheFileIsNamedWithItsLineAndWithoutItsValue(t *testing.T) {
	for text, want := range map[string]string{
		"rack: a\nlisen: hunter2":         "line 2: lisen is not a setting of 'yarder serve'; the nearest is listen",
		"WAL_MAX_BYTES: hunter2":          "the nearest is wal-max-bytes",
		"catalog-password: hunter2":       "catalog-password is not a setting",
		"force: true":                     "force is not a setting of 'yarder serve'",
		"help: true":                      "help is not a setting",
		"config: hunter2":                 "cannot name another",
		"rack: [hunter2, b]":              "line 1: rack takes one value",
		"max-groups: hunter2":             "max-groups: it must be a plain number",
		"default-partitions: 99999999999": "out of range",
		"attach: hunter2":                 "attach: it must be true or false",
		"wal: hunter2\nroll-age: 5":       "line 2: roll-age: it is not a time",
	} {
		_, _, err := configured(t, "serve --config "+saved(t, text))
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTheBrokersFileServesOtherCommands(t *testing.T) {
	path := saved(t, "listen: 127.0.0.1:1\nstore: /bucket\nroll-age: 2d\n")
	for _, command := range []string{"restore", "move-catalog", "ls", "doctor"} {
		flags, _, err := configured(t, command+" --config "+path)
		require.NoError(t, err)
		assert.Equal(t, "/bucket", valueOf(flags, "store"))
	}
	_, _, err := configured(t, "restore --config "+saved(t, "stor: /bucket"))
	assert.ErrorContains(t, err, "the nearest is store")
}

func TestAnUnknownVariableIsWarnedOfInTheLogsFormWithoutItsValue(t *testing.T) {
	t.Setenv("YARDER_CATALOGUE", "hunter2")
	_, warnings, err := configured(t, "serve --log-format json")
	require.NoError(t, err)
	var line struct{ Level, Variable, Nearest string }
	require.NoError(t, json.Unmarshal([]byte(warnings), &line))
	assert.Equal(t, "WARN YARDER_CATALOGUE YARDER_CATALOG", line.Level+" "+line.Variable+" "+line.Nearest)
	assert.NotContains(t, warnings, "hunter2")
}

func TestTheVariablesOfAKubernetesServiceArePassedOver(t *testing.T) {
	t.Setenv("YARDER_PORT", "9092")
	_, warnings, _ := configured(t, "serve")
	assert.Contains(t, warnings, "YARDER_PORT", "with no Service, a person has set it")

	suffixes := []string{"PORT", "SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_KAFKA", "PORT_9092_TCP", "PORT_9092_TCP_ADDR"}
	for _, service := range []string{"YARDER", "YARDER_HTTP"} {
		for _, suffix := range suffixes {
			t.Setenv(service+"_"+suffix, "tcp://127.0.0.1:1")
		}
	}
	flags, warnings, err := configured(t, "serve")
	require.NoError(t, err)
	assert.Empty(t, warnings)
	assert.Zero(t, flags.NFlag())
}

func TestAFlagThatIsGivenTwoValuesIsWarnedOf(t *testing.T) {
	flags, warnings, err := configured(t, "serve --data hunter2 --data=b --rack a --rack a --super-user User:a --super-user User:b")
	require.NoError(t, err)
	assert.Equal(t, "b", valueOf(flags, "data"))
	assert.Regexp(t, `^[^\n]*only the last counts" flag=--data\n$`, warnings)
	assert.NotContains(t, warnings, "hunter2")
}
