package location_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/location"
	"github.com/yarder-project/yarder/internal/storage/store/s3"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
)

func TestEachFormOfURLIsRead(t *testing.T) {
	t.Setenv("AWS_REGION", "eu-north-1")
	for text, want := range map[string]location.Location{
		"some dir/bucket":   {Dir: "some dir/bucket"},
		"file:///var/a%20b": {Dir: "/var/a b"},
		"s3://logs":         {S3: &s3.Config{Bucket: "logs", Region: "eu-north-1"}},
		"s3://logs/a/b/":    {S3: &s3.Config{Bucket: "logs", Region: "eu-north-1"}, Prefix: "a/b/"},
		"s3://logs/a?endpoint=http://127.0.0.1:9000&region=r&path-style=true": {
			S3: &s3.Config{Bucket: "logs", Region: "r", Endpoint: "http://127.0.0.1:9000", PathStyle: true}, Prefix: "a/",
		},
	} {
		got, err := location.Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

func TestAWrongURLIsExplainedAndNotRepeated(t *testing.T) {
	for text, want := range map[string]string{
		"s3://key:hunter2@logs":                    "credentials",
		"s3://logs?secret=hunter2":                 "not an option",
		"s3://logs?endpoint=http://a:hunter2@host": "password",
		"s3://minio:9000/logs":                     "endpoint",
		"s3:/logs":                                 "s3://",
		"ftp://logs":                               "kind of store",
		"file://relative/dir":                      "absolute",
		"s3://logs?path-style=yes":                 "true or false",
	} {
		_, err := location.Parse(text)
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAPrefixKeepsTheContract(t *testing.T) {
	storetest.Contract(t, func(*testing.T) store.Bucket {
		bucket := storetest.NewMemory()
		bucket.Set("ab/k", nil)
		return store.Under(bucket, "a/")
	})
}

func FuzzParse(f *testing.F) {
	f.Add("s3://logs/a?endpoint=http://127.0.0.1:9000&region=r&path-style=true")
	f.Fuzz(func(t *testing.T, text string) {
		if l, err := location.Parse(text); err == nil {
			assert.NotEqual(t, l.S3 == nil, l.Dir == "")
		}
	})
}
