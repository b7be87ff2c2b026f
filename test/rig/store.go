package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/servers"
)

// A Server returns an S3 server, which is started on first use and runs until Main ends.
type Server func() (*servers.S3, error)

// The S3 servers. Fake runs inside the test's process, so it is the only one that needs no program to be installed.
var (
	Seaweed = share(servers.StartSeaweed)
	Ceph    = share(servers.StartCeph)
	Fake    = share(func(context.Context, string) (*servers.S3, error) { return servers.StartFakeS3(), nil })
)

// serverNames maps the program of each S3 server to the server's usual name.
var serverNames = map[string]string{"weed": "SeaweedFS", "radosgw": "Ceph"}

func share(start func(ctx context.Context, dir string) (*servers.S3, error)) Server {
	return sync.OnceValues(func() (*servers.S3, error) {
		dir, err := os.MkdirTemp("", "yarder-s3-")
		if err != nil {
			return nil, err
		}
		AtExit(func() {
			if err := os.RemoveAll(dir); err != nil {
				fmt.Println(err)
			}
		})

		server, err := start(context.Background(), dir)
		if err == nil {
			AtExit(server.Stop)
		}
		return server, err
	})
}

// A Store is a new bucket behind its own fault proxy. The product is given Proxy.URL.
// The methods of Bucket go to the server directly, so faults do not affect them.
type Store struct {
	*servers.Bucket
	Proxy *faultproxy.Proxy
	// Authority issued the proxy's certificate. It is nil without TLS.
	Authority *faultproxy.Authority
}

// NewStore returns a Store that is reached over HTTP.
func NewStore(t testing.TB, server Server) *Store { return NewTLSStore(t, server, nil) }

// NewTLSStore returns a Store whose certificate comes from authority.
func NewTLSStore(t testing.TB, server Server, authority *faultproxy.Authority) *Store {
	t.Helper()
	s3, err := server()
	if left, ok := errors.AsType[*servers.LeftError](err); ok {
		Needs(t, cmp.Or(serverNames[left.Program], left.Program))
	}
	require.NoError(t, err)
	noteAsked(t)

	bucket, err := s3.NewBucket(t.Context())
	require.NoError(t, err)
	store := &Store{Bucket: bucket, Proxy: faultproxy.Start(s3.URL, authority), Authority: authority}
	t.Cleanup(func() {
		store.Proxy.Close()
		// A failure does not matter, because this only frees the space before the server is removed.
		_ = bucket.Remove(context.Background())
	})
	return store
}

// Settings returns the plugin's settings for this store. Those in more override them.
func (s *Store) Settings(t testing.TB, more ...map[string]string) map[string]string {
	settings := s.PluginSettings(s.Proxy.URL)
	settings["yarder.state.dir"] = t.TempDir()
	return Merge(settings, Merge(more...))
}

// Merge returns a new map with the entries of all the maps. Where a key repeats, the last value wins.
func Merge(all ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, settings := range all {
		maps.Copy(merged, settings)
	}
	return merged
}

// Objects returns the keys in the bucket that satisfy all of matches.
func (s *Store) Objects(t testing.TB, matches ...faultproxy.Match) []string {
	t.Helper()
	keys, err := s.Keys(t.Context())
	require.NoError(t, err)
	wanted := faultproxy.All(matches...)
	return slices.DeleteFunc(keys, func(key string) bool { return !wanted(faultproxy.Request{Key: key}) })
}

// AwaitNoUploads waits until the bucket holds no unfinished multipart upload.
func (s *Store) AwaitNoUploads(t testing.TB) {
	t.Helper()
	Eventually(t, func(c *assert.CollectT) {
		uploads, err := s.Uploads(t.Context())
		require.NoError(c, err)
		assert.Empty(c, uploads, "multipart uploads")
	})
}
