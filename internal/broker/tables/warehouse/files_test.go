package warehouse_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/location"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

const directory = root + "/tables/default/orders-1"

var elsewhere = []string{
	root + "/cluster.json",
	root + "/tables/../cluster.json",
	root + "/tables/a/../../cluster.json",
	root + "/tables//a",
	root + "/tables-2/a",
	root + "2/tables/a",
	"s3://other/kafka/tables/a",
	"tables/a",
	"",
}

func TestNothingOutsideTheTablesIsTouched(t *testing.T) {
	bucket, files := inMemory(t)
	for _, at := range elsewhere {
		_, readErr := files.Read(t.Context(), at)
		_, rangeErr := files.Open(t.Context(), at, 1).ReadAt(make([]byte, 1), 0)
		for _, err := range []error{
			readErr,
			rangeErr,
			files.Write(t.Context(), at, upload.Bytes(nil)),
			files.Delete(t.Context(), []string{directory + "/a", at}),
			files.Walk(t.Context(), at, nil),
		} {
			assert.ErrorIs(t, err, warehouse.ErrElsewhere, at)
		}
	}
	assert.Empty(t, bucket.Calls("Get", "Put", "Delete", "DeleteMany", "ListPage"))

	for _, at := range []string{root + "/tables/default", directory + "/data"} {
		_, err := files.TableKey(at)
		assert.ErrorIs(t, err, warehouse.ErrElsewhere, at)
	}
}

func FuzzKey(f *testing.F) {
	for _, at := range append(elsewhere, directory) {
		f.Add(at)
	}
	files := warehouse.NewFiles(warehouse.FilesOptions{Place: warehouse.Place{Root: root}})
	f.Fuzz(func(t *testing.T, at string) {
		if key, err := files.Key(at); err == nil {
			assert.Equal(t, at, root+"/"+path.Clean(key))
			assert.True(t, strings.HasPrefix(key, "tables/"))
		}
	})
}

func TestReadsOutlastAFaultAndNoticeAnotherSize(t *testing.T) {
	bucket, files := inMemory(t)
	const file = directory + "/data/a.parquet"
	require.NoError(t, files.Write(t.Context(), file, upload.Bytes([]byte("0123456789"))))
	calls := 0
	bucket.SetFault(func(_ context.Context, _ storetest.Call, do func() error) error {
		if calls++; calls%2 == 1 {
			return store.Errorf(store.Transient, "try again")
		}
		return do()
	})

	whole, err := files.Read(t.Context(), file)
	require.NoError(t, err)
	assert.Equal(t, "0123456789", string(whole))

	end := make([]byte, 8)
	n, err := files.Open(t.Context(), file, 10).ReadAt(end, 6)
	assert.Equal(t, io.EOF, err)
	assert.Equal(t, "6789", string(end[:n]))

	_, err = files.Open(t.Context(), file, 9).ReadAt(end, 0)
	assert.ErrorContains(t, err, "it has 10 bytes, and the table says 9")
	_, err = files.Read(t.Context(), file+"-missing")
	assert.Equal(t, store.NotFound, store.ClassOf(err))
}

func TestAWalkKeepsToItsDirectory(t *testing.T) {
	bucket, files := inMemory(t)
	for _, key := range []string{"orders-1/data/a", "orders-1/metadata/b", "orders-12/data/c"} {
		bucket.Set("tables/default/"+key, []byte("x"))
	}
	var found []string
	require.NoError(t, files.Walk(t.Context(), directory, func(at string, _ store.Info) error {
		found = append(found, at)
		return nil
	}))
	assert.ElementsMatch(t, []string{directory + "/data/a", directory + "/metadata/b"}, found)
	assert.Equal(t, io.EOF, files.Walk(t.Context(), directory, func(string, store.Info) error { return io.EOF }))
}

func TestDeletesEndWhenTheBucketIsNoLongerOurs(t *testing.T) {
	bucket := storetest.NewMemory()
	var all []string
	for i := range 1500 {
		bucket.Set(fmt.Sprint("tables/default/orders-1/", i), nil)
		all = append(all, fmt.Sprint(directory, "/", i))
	}
	log := slog.New(slog.DiscardHandler)
	engine := upload.New(bucket, upload.Options{Log: log})
	defer engine.Close()
	fenced := errors.New("fenced")
	mayDelete := func(context.Context) error {
		if len(bucket.Objects()) < len(all) {
			return fenced
		}
		return nil
	}
	files := warehouse.NewFiles(warehouse.FilesOptions{
		Place: warehouse.Place{Root: root}, Bucket: bucket, Engine: engine, MayDelete: mayDelete, Log: log,
	})

	require.ErrorIs(t, files.Delete(t.Context(), all), fenced)
	assert.Len(t, bucket.Objects(), 500)
}

func TestEachStoreHasALocationThatEnginesKnow(t *testing.T) {
	placeOf := func(url string) warehouse.Place {
		where, err := location.Parse(url)
		require.NoError(t, err)
		place, err := warehouse.PlaceOf(where)
		require.NoError(t, err)
		return place
	}
	for url, want := range map[string]string{
		"s3://b":                 "s3://b",
		"s3://b/x/y/?region=r":   "s3://b/x/y",
		"gs://b/x":               "gs://b/x",
		"/var/lib/bucket/":       "file:///var/lib/bucket",
		"azblob://c/x?account=a": "abfss://c@a.dfs.core.windows.net/x",
		"azblob://c?endpoint=https://a.blob.core.usgovcloudapi.net": "abfss://c@a.dfs.core.usgovcloudapi.net",
		"azblob://c?endpoint=http://127.0.0.1:10000/a":              "abfss://c@a.dfs.core.windows.net",
	} {
		assert.Equal(t, want, placeOf(url).Root, url)
	}

	t.Setenv("AZURE_STORAGE_CONNECTION_STRING", "AccountName=a;AccountKey=c2VjcmV0;EndpointSuffix=core.chinacloudapi.cn")
	place := placeOf("azblob://c")
	assert.Equal(t, "abfss://c@a.dfs.core.chinacloudapi.cn", place.Root)
	assert.Empty(t, place.ClientConfig)
}
