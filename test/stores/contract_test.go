// Package stores_test tests Yarder's S3 back end against real servers.
package stores_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/s3"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestMain(m *testing.M) { rig.Main(m) }

var everyServer = map[string]rig.Server{"SeaweedFS": rig.Seaweed, "Ceph": rig.Ceph, "gofakes3": rig.Fake}

func config(s *rig.Store) s3.Config {
	return s3.Config{
		Bucket:      s.Name,
		Region:      servers.Region,
		Endpoint:    s.Proxy.URL,
		PathStyle:   true,
		Credentials: s3.Credentials{Source: s3.Static, AccessKey: servers.AccessKey, SecretKey: servers.SecretKey},
	}
}

func open(t *testing.T, c s3.Config) store.Bucket {
	t.Helper()
	bucket, err := s3.Open(t.Context(), c)
	require.NoError(t, err)
	t.Cleanup(bucket.Close)
	return bucket
}

func TestS3KeepsTheContract(t *testing.T) {
	for name, server := range everyServer {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storetest.Contract(t, func(t *testing.T) store.Bucket { return open(t, config(rig.NewStore(t, server))) })
		})
	}
}
