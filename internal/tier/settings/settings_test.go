package settings_test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/tier/settings"
)

const (
	aiven = "io.aiven.kafka.tieredstorage."

	// These entries choose another store. Entries are separated by spaces.
	onGCS = "storage.backend.class=" + aiven + "storage.gcs.GcsStorage " +
		"storage.gcs.bucket.name=b storage.gcs.credentials.default=false "
	onAzure = "storage.backend.class=" + aiven + "storage.azure.AzureBlobStorage " +
		"storage.azure.container.name=c storage.azure.account.name=a "
	onDirectory = "storage.backend.class=" + aiven + "storage.filesystem.FileSystemStorage "
)

// parse reads "key=value" entries over the least that an S3 bucket needs.
func parse(entries ...string) (*settings.Settings, error) {
	values := map[string]string{
		"storage.backend.class":  aiven + "storage.s3.S3Storage",
		"storage.s3.bucket.name": "logs",
		"storage.s3.region":      "eu-west-1",
	}
	for _, entry := range entries {
		key, value, _ := strings.Cut(entry, "=")
		values[key] = value
	}
	return settings.Parse(values, nil)
}

func file(t testing.TB, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func pemPair(t testing.TB, bits int) (public, private []byte) {
	key, err := rsa.GenerateKey(rand.Reader, bits)
	require.NoError(t, err)
	public, err = x509.MarshalPKIXPublicKey(&key.PublicKey)
	require.NoError(t, err)
	private, err = x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	public = pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})
	private = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})
	return public, private
}

func ring(t testing.TB, public, private []byte) []string {
	return []string{
		"encryption.enabled=true",
		"encryption.key.pair.id=k",
		"encryption.key.pairs=k",
		"encryption.key.pairs.k.public.key.file=" + file(t, public),
		"encryption.key.pairs.k.private.key.file=" + file(t, private),
	}
}

// The three lists below hold every key that Aiven's plugin 1.1.1 documents. In each entry the last key is the one under test.

func TestTheseKeysAreHonoured(t *testing.T) {
	const keys = "storage.aws.access.key.id=a storage.aws.secret.access.key=b "
	for _, entry := range []string{
		"chunk.size=1024",
		"compression.enabled=true",
		"compression.enabled=true compression.heuristic.enabled=true",
		"metrics.recording.level=DEBUG",
		"key.prefix=p/",
		"key.prefix.mask=true",
		"upload.rate.limit.bytes.per.second=2000000",
		"custom.metadata.fields.include=REMOTE_SIZE",
		"fetch.indexes.cache.size=1000",
		"fetch.chunk.cache.path=/cache",
		"fetch.chunk.cache.path=/cache fetch.chunk.cache.size=1000",
		"fetch.chunk.cache.class=" + aiven + "fetch.cache.MemoryChunkCache fetch.chunk.cache.size=1000",
		"storage.s3.bucket.name=other",
		"storage.s3.region=us-east-2",
		"storage.s3.endpoint.url=http://127.0.0.1:1",
		"storage.s3.path.style.access.enabled=true",
		"storage.s3.storage.class=STANDARD_IA",
		"storage.s3.multipart.upload.part.size=6000000",
		"storage.s3.api.call.attempt.timeout=5000",
		"storage.s3.api.call.timeout=5000",
		"storage.aws.certificate.check.enabled=false",
		keys + "storage.aws.access.key.id=c",
		keys + "storage.aws.secret.access.key=c",
		keys + "storage.aws.session.token=c",
		onGCS + "storage.gcs.bucket.name=c",
		onGCS + "storage.gcs.credentials.default=true",
		onGCS + "storage.gcs.credentials.json={}",
		onGCS + "storage.gcs.credentials.path=/k",
		onGCS + "storage.gcs.resumable.upload.chunk.size=262144",
		onGCS + "storage.gcs.endpoint.url=http://127.0.0.1:1",
		onAzure + "storage.azure.container.name=d",
		onAzure + "storage.azure.account.name=b",
		onAzure + "storage.azure.account.key=k",
		onAzure + "storage.azure.sas.token=s",
		onAzure + "storage.azure.endpoint.url=http://127.0.0.1:1/a",
		onAzure + "storage.azure.upload.block.size=200000",
		"storage.proxy.host=127.0.0.1 storage.proxy.port=1 storage.proxy.port=2",
		"storage.aws.credentials.file=/keys",
		"storage.aws.credentials.provider.class=software.amazon.awssdk.auth.credentials.ProfileCredentialsProvider",
		onDirectory + "storage.root=" + t.TempDir() + " storage.root=" + t.TempDir(),
	} {
		entries := strings.Fields(entry)
		key, _, _ := strings.Cut(entries[len(entries)-1], "=")
		without, err := parse(entries[:len(entries)-1]...)
		require.NoError(t, err, entry)
		with, err := parse(entries...)
		require.NoError(t, err, entry)

		assert.False(t, reflect.DeepEqual(without, with), "%s changes nothing", key)
		assert.NotContains(t, strings.Join(with.Notes, "\n"), key+" has no effect")
		assert.NotContains(t, strings.Join(with.Warnings, "\n"), "unknown")
	}
}

func TestTheseKeysAreNotedOnce(t *testing.T) {
	keys := strings.Fields(`
		iceberg.namespace
		fetch.manifest.cache.retention.ms fetch.manifest.cache.size
		fetch.manifest.cache.get.timeout.ms fetch.manifest.cache.thread.pool.size
		fetch.indexes.cache.retention.ms fetch.indexes.cache.get.timeout.ms fetch.indexes.cache.thread.pool.size
		fetch.chunk.cache.prefetch.max.size fetch.chunk.cache.retention.ms
		fetch.chunk.cache.get.timeout.ms fetch.chunk.cache.thread.pool.size
		storage.aws.checksum.check.enabled storage.s3.legacy.md5.plugin.enabled storage.overwrite.enabled
		storage.azure.container.name storage.azure.account.name storage.azure.upload.block.size storage.azure.account.key
		storage.azure.connection.string storage.azure.sas.token storage.azure.endpoint.url
		storage.gcs.bucket.name storage.gcs.credentials.default storage.gcs.credentials.json storage.gcs.credentials.path
		storage.gcs.resumable.upload.chunk.size storage.gcs.endpoint.url`)
	for _, key := range keys {
		s, err := parse(key + "=1234567")
		require.NoError(t, err, key)
		require.Len(t, s.Notes, 1, key)
		assert.Contains(t, s.Notes[0], settings.Prefix+key+" has no effect: ")
		assert.NotContains(t, s.Notes[0], "1234567")
		assert.Empty(t, s.Warnings)
	}
}

func TestTheseAreRefusedWithTheKeyAndTheReason(t *testing.T) {
	for entry, reason := range map[string]string{
		"segment.format=iceberg":                                                       "Iceberg",
		"iceberg.catalog.class=x.Y":                                                    "Iceberg",
		"structure.provider.class=x.Y":                                                 "Iceberg",
		"storage.backend.class=com.example.Mine":                                       "custom Java",
		"fetch.chunk.cache.class=com.example.Mine":                                     "custom Java",
		"storage.aws.credentials.provider.class=com.example.Mine":                      "custom Java",
		"storage.proxy.host=127.0.0.1 storage.proxy.port=0":                            "65535",
		onGCS + "storage.gcs.resumable.upload.chunk.size=300000":                       "multiple",
		onGCS + "storage.gcs.credentials.default=true storage.gcs.credentials.path=/k": "together",
		onAzure + "storage.azure.connection.string=x storage.azure.account.name=a":     "together",

		"metrics.num.samples=0":                                          "whole number",
		"metrics.sample.window.ms=x":                                     "whole number",
		"yarder.http.address=9480":                                       "host:port",
		"chunk.size=0":                                                   "whole number",
		"chunk.size=4MiB":                                                "whole number",
		"compression.enabled=true chunk.size=300000000":                  "268435456",
		"compression.enabled=yes":                                        "true nor false",
		"compression.heuristic.enabled=true":                             "compression.enabled",
		"custom.metadata.fields.include=REMOTE_SIZE,SIZE":                "OBJECT_KEY",
		"storage.s3.multipart.upload.part.size=1000":                     "5242880",
		"storage.s3.bucket.name=":                                        "empty",
		"storage.s3.bucket.name=s3://logs/kafka":                         "key.prefix",
		"storage.s3.endpoint.url=minio:9000":                             "http",
		"storage.s3.storage.class=COLD":                                  "STANDARD_IA",
		"storage.aws.access.key.id=a storage.aws.credentials.file=/keys": "one source",
		onDirectory + "storage.root=/no/such":                            "no such",
	} {
		entries := strings.Fields(entry)
		key, _, _ := strings.Cut(entries[len(entries)-1], "=")
		_, err := parse(entries...)
		assert.ErrorContains(t, err, settings.Prefix+key+": ")
		assert.ErrorContains(t, err, reason, entry)
	}
}

func TestValuesAreReadAsKafkaReadsThem(t *testing.T) {
	tidy, err := parse("compression.enabled=true", "chunk.size=1024", "custom.metadata.fields.include=REMOTE_SIZE,OBJECT_KEY")
	require.NoError(t, err)
	typed, err := parse(
		"compression.enabled= TRUE ",
		"chunk.size=\t+1024 ",
		"custom.metadata.fields.include= REMOTE_SIZE , OBJECT_KEY ",
		"storage.s3.bucket.name=logs ")
	require.NoError(t, err)
	assert.Equal(t, tidy, typed)
}

func TestChunksAreFourMiBUnlessSet(t *testing.T) {
	s, err := parse()
	require.NoError(t, err)
	assert.EqualValues(t, 4<<20, s.Format.ChunkSize)
}

func TestAnUnknownKeyGetsTheNearestRealOne(t *testing.T) {
	for typed, nearest := range map[string]string{
		"chunk.sise":             "chunk.size",
		"s3.endpoint.url":        "storage.s3.endpoint.url",
		"rsm.config.key.prefix":  "key.prefix",
		"storage.aws.secret.key": "storage.aws.secret.access.key",
		"compression.enable":     "compression.enabled",
	} {
		s, err := parse(typed + "=hunter2")
		require.NoError(t, err)
		want := settings.Prefix + typed + ": unknown, so it is ignored; the nearest setting is " + settings.Prefix + nearest
		assert.Equal(t, []string{want}, s.Warnings)
	}
}

func TestEveryMistakeIsReportedAtOnce(t *testing.T) {
	_, err := parse("chunk.size=x", "storage.aws.secret.access.key=hunter2")
	assert.ErrorContains(t, err, "chunk.size")
	assert.ErrorContains(t, err, "storage.aws.access.key.id: must be set")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestAKeyPairIsCheckedAtStartUp(t *testing.T) {
	public, private := pemPair(t, 2048)
	asWindowsSavesIt := append([]byte("\ufeff"), bytes.ReplaceAll(private, []byte("\n"), []byte("\r\n"))...)
	s, err := parse(ring(t, public, asWindowsSavesIt)...)
	require.NoError(t, err)
	assert.Equal(t, "k", s.Format.Keys.Active)

	otherPublic, _ := pemPair(t, 2048)
	shortPublic, shortPrivate := pemPair(t, 1024)
	for what, entries := range map[string][]string{
		"another pair's half": ring(t, otherPublic, private),
		"swapped":             ring(t, private, public),
		"cut short":           ring(t, public, private[:500]),
		"too few bits":        ring(t, shortPublic, shortPrivate),
		"missing":             append(ring(t, public, private), "encryption.key.pairs.k.private.key.file=/no/such"),
		"pasted":              append(ring(t, public, private), "encryption.key.pairs.k.private.key.file="+string(private)),
	} {
		_, err := parse(entries...)
		require.ErrorContains(t, err, settings.Prefix+"encryption.key.pairs.k.private.key.file: ", what)
		assert.NotContains(t, err.Error(), string(private[100:140]), what)
	}
	_, err = parse(append(ring(t, public, private), "encryption.key.pair.id=other")...)
	assert.ErrorContains(t, err, "encryption.key.pair.id")
}

func TestOldSegmentsStayReadableWhenEncryptionIsSwitchedOff(t *testing.T) {
	public, private := pemPair(t, 2048)
	s, err := parse(append(ring(t, public, private), "encryption.enabled=false")...)
	require.NoError(t, err)
	assert.Empty(t, s.Format.Keys.Active)
	assert.Contains(t, s.Reader.Keys.Pairs, "k")
}

func FuzzSettings(f *testing.F) {
	f.Add("chunk.size", " 12")
	f.Add("storage.s3.endpoint.url", "http://a:b@[::1]/x")
	f.Add("encryption.key.pairs", "a,,b:")
	f.Fuzz(func(t *testing.T, key, value string) {
		if _, err := parse(key + "=" + value); err != nil {
			assert.True(t, strings.HasPrefix(err.Error(), settings.Prefix), err)
		}
	})
}
