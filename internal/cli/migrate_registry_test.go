package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/migration"
)

func TestTheSourcesRegistryTakesItsPasswordFromAFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "password")
	require.NoError(t, os.WriteFile(file, []byte("top/secret\n"), 0o600))
	load := func(args ...string) (*migration.Registry, error) {
		flags := pflag.NewFlagSet("start", pflag.ContinueOnError)
		load := registryFlags(flags)
		require.NoError(t, flags.Parse(args))
		return load()
	}
	const address, password, ca = "--source-schema-registry", "--source-schema-registry-password-file", "--source-schema-registry-ca"

	registry, err := load()
	require.NoError(t, err)
	assert.Nil(t, registry)
	registry, err = load(address, "https://ann@127.0.0.1:8081/api/", password, file)
	require.NoError(t, err)
	assert.Equal(t, &migration.Registry{URL: "https://ann:top%2Fsecret@127.0.0.1:8081/api"}, registry)

	for want, args := range map[string][]string{
		"go with --source-schema-registry": {password, file},
		"names a user":                     {address, "https://127.0.0.1", password, file},
		"cannot be opened":                 {address, "https://ann@127.0.0.1", password, "top-secret"},
		"must look like":                   {address, "https://ann:top/secret@127.0.0.1"},
		"begins with https://":             {address, "http://127.0.0.1", ca, file},
		"no certificate":                   {address, "https://127.0.0.1", ca, file},
	} {
		_, err := load(args...)
		require.ErrorContains(t, err, want)
		assert.NotRegexp(t, "top.secret", err.Error())
	}
}
