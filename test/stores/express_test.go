package stores_test

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func openDirectoryBucket(t *testing.T, s *rig.Store) store.Bucket {
	c := config(s)
	c.Bucket = faultproxy.DirectoryBucket
	c.PathStyle = false
	return open(t, c)
}

func TestAnImitatedS3ExpressKeepsTheContract(t *testing.T) {
	t.Parallel()
	storetest.Contract(t, func(t *testing.T) store.Bucket {
		s := rig.NewStore(t, rig.Fake)
		s.Proxy.Add(faultproxy.ExpressSessions(s.Name), faultproxy.ListLikeExpress(300), faultproxy.Quirks()["CRC32 is required"])
		return openDirectoryBucket(t, s)
	})
}

func TestAServerThatRefusesUnknownParametersKeepsTheContract(t *testing.T) {
	t.Parallel()
	storetest.Contract(t, func(t *testing.T) store.Bucket {
		s := rig.NewStore(t, rig.Fake)
		s.Proxy.Add(faultproxy.RefuseOperationID, faultproxy.CheckSignature(map[string]string{servers.AccessKey: servers.SecretKey}))
		return open(t, config(s))
	})
}

func TestAServerThatGivesNoContinuationTokenIsPagedByKey(t *testing.T) {
	t.Parallel()
	token := regexp.MustCompile(`<NextContinuationToken>[^<]*</NextContinuationToken>`)
	s := rig.NewStore(t, rig.Fake)
	s.Proxy.Add(faultproxy.When(faultproxy.Is(faultproxy.List), func(c *faultproxy.Call) {
		// The query can be changed, since gofakes3 checks no signature.
		c.HTTP.URL.RawQuery += "&max-keys=2"
		reply := c.Fetch()
		reply.Body = token.ReplaceAll(reply.Body, nil)
		c.Send(reply)
	}))
	bucket := open(t, config(s))
	for i := range 5 {
		require.NoError(t, bucket.Put(t.Context(), fmt.Sprint(i), store.BytesBody(nil)))
	}
	listed, err := store.ListAll(t.Context(), bucket, "", store.Once)
	require.NoError(t, err)
	assert.Len(t, listed, 5)
}

func TestADenialNamesThePermissionThatIsMissing(t *testing.T) {
	t.Parallel()
	s := rig.NewStore(t, rig.Fake)
	off := s.Proxy.Add(faultproxy.Status(http.StatusForbidden, "AccessDenied"))
	err := openDirectoryBucket(t, s).Put(t.Context(), "k", store.BytesBody(nil))
	assert.Equal(t, store.Denied, store.ClassOf(err))
	assert.ErrorContains(t, err, "the role needs s3express:CreateSession")
	off()

	s.Proxy.Add(func(c *faultproxy.Call) {
		c.Fail(http.StatusForbidden, "AccessDenied", "User: kafka is not authorized to perform: kms:GenerateDataKey")
	})
	err = open(t, config(s)).Put(t.Context(), "k", store.BytesBody(nil))
	assert.ErrorContains(t, err, "the role needs kms:GenerateDataKey and kms:Decrypt")
}

func TestASessionOfS3ExpressIsRetriedKeptAndRenewed(t *testing.T) {
	t.Parallel()
	s := rig.NewStore(t, rig.Fake)
	off := s.Proxy.Add(faultproxy.Status(http.StatusNotFound, "NotFound"))
	bucket := openDirectoryBucket(t, s)
	remove := func(ctx context.Context) error { return bucket.Delete(ctx, "k") }
	require.Error(t, remove(t.Context()), "a 404 from CreateSession does not mean that the object is gone")
	off()

	sessions := func() int { return len(s.Proxy.Seen(func(r faultproxy.Request) bool { return r.Key == "" })) }
	before := sessions()
	s.Proxy.Add(
		faultproxy.When(faultproxy.First(5), faultproxy.Status(http.StatusServiceUnavailable, "SlowDown")),
		faultproxy.When(faultproxy.First(1, faultproxy.Is(faultproxy.Delete)), faultproxy.Status(http.StatusBadRequest, "ExpiredToken")),
		faultproxy.ExpressSessions(s.Name))
	for range 3 {
		require.NoError(t, withRetries(t, remove))
	}
	assert.Equal(t, 5+2, sessions()-before)
}

// yarder runs a command that must succeed, and returns its output.
func yarder(t *testing.T, args ...string) string {
	t.Helper()
	command := servers.YarderCommand(args...)
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestARestoreTakesTheNewestSnapshotFromAStoreThatListsInNoOrder(t *testing.T) {
	t.Parallel()
	for _, pageSize := range []int{2, 1000} {
		t.Run(fmt.Sprint("pages of ", pageSize), func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
			defer cancel()
			s := rig.NewStore(t, rig.Fake)
			s.Proxy.Add(faultproxy.ListLikeExpress(pageSize))
			url := s.StoreURL(s.Proxy.URL, "kafka")
			serve := func(y *servers.Yarder) *kgo.Client {
				require.NoError(t, y.Start(ctx))
				t.Cleanup(y.Kill)
				client, err := kgo.NewClient(kgo.SeedBrokers(y.Address), kgo.AllowAutoTopicCreation(), kgo.ConsumeTopics("t"))
				require.NoError(t, err)
				t.Cleanup(client.Close)
				return client
			}
			produce := func(client *kgo.Client) (offset int64) {
				record, err := client.ProduceSync(ctx, &kgo.Record{Topic: "t", Value: []byte("v")}).First()
				require.NoError(t, err)
				return record.Offset
			}

			first := servers.NewYarder(t.TempDir(), "--store", url, "--snapshot-interval=100ms")
			client := serve(first)
			// A new journal gets its second snapshot as soon as anything has changed.
			for count := 1; count <= 2; count++ {
				produce(client)
				rig.Eventually(t, func(c *assert.CollectT) {
					assert.GreaterOrEqual(c, len(s.Objects(t, faultproxy.KeyHas("snapshots/"))), count)
				})
			}
			client.Close()
			first.Stop(rig.Patience)
			snapshots := s.Objects(t, faultproxy.KeyHas("snapshots/"))
			require.Greater(t, len(snapshots), 1)

			second := servers.NewYarder(t.TempDir(), first.Flags...)
			report := yarder(t, "restore", "--store", url, "--data", second.DataDir())
			assert.Contains(t, report, strings.TrimPrefix(slices.Max(snapshots), "kafka/"))
			assert.EqualValues(t, 2, produce(serve(second)))
			assert.NotRegexp(t, "failed|warning +list", yarder(t, "doctor", "--store", url))
		})
	}
}
