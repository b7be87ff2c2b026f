// Package clouds_test tests Yarder against the emulators of Google Cloud Storage and Azure Blob Storage.
package clouds_test

import (
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/fsouza/fake-gcs-server/fakestorage"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/tier/settings"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

const (
	mib   = 1 << 20
	aiven = "io.aiven.kafka.tieredstorage.storage."
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin) }

// A cloud is an empty bucket behind a fault proxy.
type cloud struct {
	proxy *faultproxy.Proxy
	// settings are the plugin's for this bucket, with parts of 1 MiB.
	settings map[string]string
	// url and env are the broker's --store and environment for it.
	url string
	env []string
	// vanish has the store forget the call's upload.
	vanish faultproxy.Fault
	azure  *container.Client
}

var clouds = map[string]func(*testing.T, *faultproxy.Authority) cloud{"GCS": newGCS, "Azure": newAzure}

func startProxy(t *testing.T, upstream string, authority *faultproxy.Authority) *faultproxy.Proxy {
	proxy := faultproxy.Start(upstream, authority)
	t.Cleanup(proxy.Close)
	return proxy
}

func newGCS(t *testing.T, authority *faultproxy.Authority) cloud {
	server, err := fakestorage.NewServerWithOptions(fakestorage.Options{
		Scheme: "http",
		Host:   "127.0.0.1",
		Port:   uint16(servers.FreePort()),
		Writer: io.Discard,
	})
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	server.CreateBucketWithOpts(fakestorage.CreateBucketOpts{Name: "logs"})

	c := cloud{proxy: startProxy(t, server.URL(), authority)}
	c.url = "gs://logs/kafka?anonymous=true&endpoint=" + url.QueryEscape(c.proxy.URL)
	c.settings = map[string]string{
		"storage.backend.class":                   aiven + "gcs.GcsStorage",
		"storage.gcs.bucket.name":                 "logs",
		"storage.gcs.endpoint.url":                c.proxy.URL,
		"storage.gcs.credentials.default":         "false",
		"storage.gcs.resumable.upload.chunk.size": "1048576",
		"yarder.state.dir":                        t.TempDir(),
	}
	// The emulator's sessions never expire, so the proxy gives Google's answer.
	c.vanish = faultproxy.Status(http.StatusGone, "expired")
	return c
}

var azurite = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "yarder-azurite-")
	if err != nil {
		return "", err
	}
	rig.AtExit(func() { _ = os.RemoveAll(dir) })
	process, address, err := servers.StartAzurite(context.Background(), dir)
	if err == nil {
		rig.AtExit(process.Kill)
	}
	return address, err
})

// azuritesVersion has the tests' own client ask for a version of the API that Azurite knows.
type azuritesVersion struct{}

func (azuritesVersion) Do(request *policy.Request) (*http.Response, error) {
	request.Raw().Header["x-ms-version"] = []string{"2025-01-05"} // The SDK keeps it under this spelling.
	return request.Next()
}

func newAzure(t *testing.T, authority *faultproxy.Authority) cloud {
	rig.Needs(t, "Azurite")
	address, err := azurite()
	require.NoError(t, err)
	name := "c" + strings.ToLower(rand.Text()[:10])
	key, err := container.NewSharedKeyCredential(servers.AzureAccount, servers.AzureKey)
	require.NoError(t, err)
	c := cloud{proxy: startProxy(t, address, authority), env: []string{"AZURE_STORAGE_KEY=" + servers.AzureKey}}
	options := &container.ClientOptions{ClientOptions: policy.ClientOptions{PerCallPolicies: []policy.Policy{azuritesVersion{}}}}
	c.azure, err = container.NewClientWithSharedKeyCredential(address+"/"+servers.AzureAccount+"/"+name, key, options)
	require.NoError(t, err)
	_, err = c.azure.Create(t.Context(), nil)
	require.NoError(t, err)

	endpoint := c.proxy.URL + "/" + servers.AzureAccount
	c.url = "azblob://" + name + "/kafka?account=" + servers.AzureAccount + "&endpoint=" + url.QueryEscape(endpoint)
	c.settings = map[string]string{
		"storage.backend.class":           aiven + "azure.AzureBlobStorage",
		"storage.azure.container.name":    name,
		"storage.azure.endpoint.url":      endpoint,
		"storage.azure.account.name":      servers.AzureAccount,
		"storage.azure.account.key":       servers.AzureKey,
		"storage.azure.upload.block.size": "1048576",
		"yarder.state.dir":                t.TempDir(),
	}
	// A commit discards every block that it does not name.
	c.vanish = func(call *faultproxy.Call) {
		blob := c.azure.NewBlockBlobClient(strings.TrimPrefix(call.Key, name+"/"))
		_, err := blob.CommitBlockList(t.Context(), []string{}, nil)
		assert.NoError(t, err)
		_, err = blob.Delete(t.Context(), nil)
		assert.NoError(t, err)
		call.Next()
	}
	return c
}

// open opens the bucket that the plugin's settings name. A value of "" removes a key.
func open(t *testing.T, authority *faultproxy.Authority, values ...map[string]string) (store.Bucket, error) {
	merged := rig.Merge(values...)
	for key, value := range merged {
		if value == "" {
			delete(merged, key)
		}
	}
	s, err := settings.Parse(merged, nil)
	if err != nil {
		return nil, err
	}
	if authority != nil {
		s.Network().RootCAs = authority.Pool()
	}
	bucket, err := s.Open(t.Context(), false)
	if err == nil {
		t.Cleanup(bucket.Close)
	}
	return bucket, err
}

func (c cloud) open(t *testing.T) store.Bucket {
	bucket, err := open(t, nil, c.settings)
	require.NoError(t, err)
	return bucket
}

func objects(t require.TestingT, bucket store.Bucket) []store.Info {
	page, err := store.ListAll(context.Background(), bucket, "", store.Once)
	require.NoError(t, err)
	return page
}

func inEachCloud(t *testing.T, test func(t *testing.T, c cloud)) {
	t.Parallel()
	for name, create := range clouds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, create(t, nil))
		})
	}
}
