// Package rig ties the servers and the fault proxy to the life of a test.
package rig

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/servers"
)

// Patience is how long a test waits for what should happen within seconds. It
// bounds a hang, and measures nothing.
const Patience = 2 * time.Minute

var shared struct {
	sync.Mutex
	stops []func()
}

// Main runs a package's tests after each of prepare, and then stops the servers that they shared.
func Main(m *testing.M, prepare ...func() error) {
	for _, step := range prepare {
		if err := step(); err != nil {
			panic(err)
		}
	}
	servers.Isolate()
	left, err := selectLeftTests()
	if err != nil {
		panic(err)
	}
	status := m.Run()
	for _, stop := range slices.Backward(shared.stops) {
		stop()
	}
	if missed := neverAsked(left); status == 0 && len(missed) > 0 {
		panic(fmt.Sprintf("`make test` left %q, which did not run now: a test needs the same name in each run", missed))
	}
}

// Parallel is a step for Main that runs up to n tests at once, whatever -parallel says. It suits a suite whose tests mostly wait.
func Parallel(n int) func() error {
	return func() error {
		flag.Parse() // Otherwise the command line would be parsed later, and replace the number.
		return flag.Set("test.parallel", strconv.Itoa(n))
	}
}

// AtExit has Main call stop at its end, before those that came earlier.
func AtExit(stop func()) {
	shared.Lock()
	defer shared.Unlock()
	shared.stops = append(shared.stops, stop)
}

// A Server returns an S3 server, which is started on first use.
type Server func() (*servers.S3, error)

// The S3 servers.
var (
	Seaweed = share(servers.StartSeaweed)
	Ceph    = share(servers.StartCeph)
	Fake    = share(func(context.Context, string) (*servers.S3, error) { return servers.StartFakeS3(), nil })
)

// serverNames has the S3 servers' usual names, by their programs.
var serverNames = map[string]string{"weed": "SeaweedFS", "radosgw": "Ceph"}

func share(start func(context.Context, string) (*servers.S3, error)) Server {
	return sync.OnceValues(func() (*servers.S3, error) {
		dir, err := os.MkdirTemp("", "yarder-s3-")
		if err != nil {
			return nil, err
		}
		server, err := start(context.Background(), dir)
		AtExit(func() {
			if err == nil {
				server.Stop()
			}
			if err := os.RemoveAll(dir); err != nil {
				fmt.Println(err)
			}
		})
		return server, err
	})
}

var postgres = sync.OnceValues(StartPostgres)

// StartPostgres runs a server until Main ends.
func StartPostgres() (*servers.Postgres, error) {
	dir, err := os.MkdirTemp("", "yarder-postgres-")
	if err != nil {
		return nil, err
	}
	AtExit(func() { _ = os.RemoveAll(dir) })
	server, err := servers.StartPostgres(context.Background(), dir)
	if err == nil {
		AtExit(server.Shutdown)
	}
	return server, err
}

// NewDatabase returns the URL of an empty PostgreSQL database.
func NewDatabase(t testing.TB) string {
	t.Helper()
	Needs(t, "PostgreSQL")
	server, err := postgres()
	require.NoError(t, err)
	address, err := server.NewDatabase(t.Context())
	require.NoError(t, err)
	return address
}

// A Store is a new bucket behind its own fault proxy.
type Store struct {
	*servers.Bucket
	Proxy     *faultproxy.Proxy
	Authority *faultproxy.Authority // nil without TLS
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
	s := &Store{Bucket: bucket, Proxy: faultproxy.Start(s3.URL, authority), Authority: authority}
	t.Cleanup(func() {
		s.Proxy.Close()
		_ = bucket.Remove(context.Background()) // only to free the space early
	})
	return s
}

// Settings returns the plugin's settings for this store, with more laid over them.
func (s *Store) Settings(t testing.TB, more ...map[string]string) map[string]string {
	settings := s.PluginSettings(s.Proxy.URL)
	settings["yarder.state.dir"] = t.TempDir()
	return Merge(append([]map[string]string{settings}, more...)...)
}

// Merge returns a new map with the entries of all; later ones win.
func Merge(all ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, m := range all {
		maps.Copy(merged, m)
	}
	return merged
}

// Objects returns the keys in the bucket that match.
func (s *Store) Objects(t testing.TB, matches ...faultproxy.Match) []string {
	t.Helper()
	keys, err := s.Keys(t.Context())
	require.NoError(t, err)
	return slices.DeleteFunc(keys, func(key string) bool { return !faultproxy.All(matches...)(faultproxy.Request{Key: key}) })
}

// AwaitNoUploads requires that the bucket comes to hold no multipart upload.
func (s *Store) AwaitNoUploads(t testing.TB) {
	t.Helper()
	Eventually(t, func(c *assert.CollectT) {
		uploads, err := s.Uploads(t.Context())
		require.NoError(c, err)
		assert.Empty(c, uploads, "multipart uploads")
	})
}

// Eventually requires that check comes to pass within Patience.
func Eventually(t testing.TB, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, Patience, 50*time.Millisecond)
}

// Await returns the next value from a channel, within Patience.
func Await[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(Patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}
