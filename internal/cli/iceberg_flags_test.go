package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const outsideCatalog = "--iceberg-catalog http://127.0.0.1:1 "

func TestIcebergFlagsThatCannotWorkAreRefused(t *testing.T) {
	for line, want := range map[string]string{
		"--iceberg-catalog-property warehouse=lake":                 "go with --iceberg-catalog",
		"--iceberg-catalog hunter2":                                 "--iceberg-catalog: it is not a URL",
		outsideCatalog + "--iceberg-catalog-property hunter2":       "takes name=value",
		outsideCatalog + "--iceberg-catalog-property token=hunter2": "goes in a file",
		outsideCatalog + "--iceberg-catalog-token-file missing":     "--iceberg-catalog-token-file: ",
	} {
		_, err := checkedServeFlags(t, line)
		require.ErrorContains(t, err, want, line)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTheIcebergCatalogsCredentialIsReadAnew(t *testing.T) {
	file := filepath.Join(t.TempDir(), "credential")
	require.NoError(t, os.WriteFile(file, []byte("id:old\n"), 0o600))
	f, err := checkedServeFlags(t, outsideCatalog+"--iceberg-catalog-property scope=a,b=c --iceberg-catalog-credential-file "+file)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"scope": "a,b=c"}, f.IcebergCatalog.Properties)

	require.NoError(t, os.WriteFile(file, []byte("id:new\n"), 0o600))
	credential, err := f.IcebergCatalog.Credential()
	require.NoError(t, err)
	assert.Equal(t, "id:new", credential)
}
