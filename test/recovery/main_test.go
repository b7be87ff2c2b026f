// Package recovery_test has the accidents and the procedures of docs/recovery.md: copies of a catalog, old backups, and restores.
package recovery_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/broker/recovery"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin, rig.Parallel(8)) }

// eager makes a broker roll its WAL files into packs, and delete them, within seconds.
var eager = []string{"--wal-file-age=200ms", "--roll-age=1s", "--garbage-grace=1s"}

// destructive makes a broker delete all that it can.
var destructive = append([]string{"--retention-ms=1", "--retention-bytes=0"}, eager...)

const orders = "orders"

// A site is a bucket in a directory, and the test that uses it.
type site struct {
	*testing.T
	bucket string
}

func newSite(t *testing.T) *site {
	t.Parallel()
	return &site{T: t, bucket: t.TempDir()}
}

// broker returns a broker that is not running. Its catalog is in the database, or in its data directory if that is "".
func (s *site) broker(database string, flags ...string) *servers.Yarder {
	return rig.NewYarder(s.T, slices.Concat([]string{"--store=" + s.bucket, "--catalog=" + database}, flags)...)
}

func (s *site) serve(database string, flags ...string) *servers.Yarder {
	s.Helper()
	y := s.broker(database, flags...)
	require.NoError(s, y.Start(s.Context()))
	return y
}

// requireRefused requires that a broker exits at its start, or stops serving soon after, with a message that names the remedy.
func (s *site) requireRefused(y *servers.Yarder, finding string) {
	s.Helper()
	rig.Eventually(s.T, func(c *assert.CollectT) { assert.Regexp(c, finding+".*yarder restore", y.Log()) })
	if status, _, err := servers.Get(s.Context(), y.HTTP, "/readyz"); err == nil {
		assert.Equal(s, http.StatusServiceUnavailable, status)
	}
}

func (s *site) requireStartFails(y *servers.Yarder, finding string) {
	s.Helper()
	require.NoError(s, y.Launch())
	s.requireRefused(y, finding)
	rig.Await(s.T, y.Ended())
	assert.Equal(s, 1, y.ExitCode())
}

func (s *site) yarder(status int, args ...string) (stdout, stderr string) {
	s.Helper()
	return rig.Output(s, status, servers.YarderCommand(append(args, "--store="+s.bucket)...))
}

func (s *site) restore(status int, flags ...string) (report recovery.Report) {
	s.Helper()
	stdout, _ := s.yarder(status, append([]string{"restore", "--json"}, flags...)...)
	require.NoError(s, json.Unmarshal([]byte(stdout), &report))
	return report
}

func (s *site) client(y *servers.Yarder, opts ...kgo.Opt) *kgo.Client {
	defaults := []kgo.Opt{
		kgo.SeedBrokers(y.Address),
		kgo.AllowAutoTopicCreation(),
		kgo.DefaultProduceTopic(orders),
		kgo.ProducerLinger(0),
		kgo.MetadataMinAge(10 * time.Millisecond),
		kgo.FetchMaxWait(200 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	}
	client, err := kgo.NewClient(append(defaults, opts...)...)
	require.NoError(s, err)
	s.Cleanup(client.Close)
	return client
}

// values returns n values that begin with word.
func values(word string, n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprint(word, i))
	}
	return all
}

func (s *site) produce(client *kgo.Client, values []string) {
	s.Helper()
	for _, value := range values {
		require.NoError(s, client.ProduceSync(rig.Patient(s.T), kgo.StringRecord(value)).FirstErr())
	}
}

func (s *site) write(y *servers.Yarder, values []string) {
	s.Helper()
	client := s.client(y)
	defer client.Close()
	s.produce(client, values)
}

// requireRecords requires that the topic's committed records are exactly these, and returns them.
func (s *site) requireRecords(y *servers.Yarder, want ...[]string) (records []*kgo.Record) {
	s.Helper()
	consumer := s.client(y, kgo.ConsumeTopics(orders), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer consumer.Close()
	ends, err := kadm.NewClient(consumer).ListEndOffsets(rig.Patient(s.T), orders)
	require.NoError(s, err)
	var got []string
	var next int64
	for next < ends[orders][0].Offset {
		fetches := consumer.PollFetches(rig.Patient(s.T))
		require.NoError(s, fetches.Err())
		for r := range fetches.RecordsAll() {
			next = r.Offset + 1
			if !r.Attrs.IsControl() {
				got = append(got, string(r.Value))
				records = append(records, r)
			}
		}
	}
	require.Equal(s, slices.Concat(want...), got)
	return records
}

func (s *site) dump(server *servers.Postgres, database string) string {
	s.Helper()
	path, err := server.Dump(s.Context(), database)
	require.NoError(s, err)
	return path
}

// load puts a dump into a new database.
func (s *site) load(server *servers.Postgres, dump string) string {
	s.Helper()
	database, err := server.RestoreDump(s.Context(), dump)
	require.NoError(s, err)
	return database
}

func (s *site) newDatabase(server *servers.Postgres) string {
	s.Helper()
	database, err := server.NewDatabase(s.Context())
	require.NoError(s, err)
	return database
}
