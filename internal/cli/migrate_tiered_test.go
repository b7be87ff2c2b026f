package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/migration"
)

func TestATieredStoreIsDescribedWithTheContentOfItsFilesAndNotTheirPaths(t *testing.T) {
	const backend = "storage.backend.class=io.aiven.kafka.tieredstorage.storage."
	write := func(text string) string {
		path := filepath.Join(t.TempDir(), "file")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	load := func(lines ...string) (*migration.Tiered, error) {
		return loadTiered(write("rsm.config." + strings.Join(lines, "\nrsm.config.")))
	}

	tiered, err := load(backend+"s3.S3Storage", "storage.s3.bucket.name=b", "storage.s3.region=r", "key.prefix=p",
		"storage.aws.credentials.file="+write("aws.access.key.id=id\naws.secret.access.key=secret"))
	require.NoError(t, err)
	assert.Equal(t, migration.TieredBucket{Kind: migration.S3, Name: "b", Prefix: "p", Region: "r"}, tiered.Bucket)
	assert.Equal(t, "id", tiered.Secrets.AWSAccessKey)
	assert.Equal(t, "secret", tiered.Secrets.AWSSecretKey)

	tiered, err = load(backend+"gcs.GcsStorage", "storage.gcs.bucket.name=b", "storage.gcs.credentials.path="+write("{}"))
	require.NoError(t, err)
	assert.Equal(t, migration.TieredBucket{Kind: migration.GCS, Name: "b"}, tiered.Bucket)
	assert.Equal(t, "{}", tiered.Secrets.GoogleCredentials)

	const connection = "AccountName=a;AccountKey=c2VjcmV0"
	tiered, err = load(backend+"azure.AzureBlobStorage", "storage.azure.container.name=c", "storage.azure.connection.string="+connection)
	require.NoError(t, err)
	assert.Equal(t, migration.TieredBucket{Kind: migration.Azure, Name: "c", Account: "a"}, tiered.Bucket)
	assert.Equal(t, connection, tiered.Secrets.AzureConnectionString)

	_, err = load(backend+"filesystem.FileSystemStorage", "storage.root="+t.TempDir(), "encryption.key.pairs=k")
	assert.ErrorContains(t, err, "encryption.key.pairs.k.public.key.file: must be set")
}
