package azure

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A cloud is Azure's token service and its store in memory, so that they run on synctest's clock.
type cloud struct {
	issued        atomic.Int32
	hangs         atomic.Bool
	authorization string // of the last request
}

func (c *cloud) GetToken(ctx context.Context, _ policy.TokenRequestOptions) (azcore.AccessToken, error) {
	if c.hangs.Load() {
		<-ctx.Done()
		return azcore.AccessToken{}, ctx.Err()
	}
	now := time.Now()
	token := fmt.Sprint(c.issued.Add(1))
	return azcore.AccessToken{Token: token, RefreshOn: now.Add(12 * time.Hour), ExpiresOn: now.Add(24 * time.Hour)}, nil
}

func (c *cloud) Do(request *http.Request) (*http.Response, error) {
	c.authorization = request.Header.Get("Authorization")
	return &http.Response{StatusCode: http.StatusAccepted, Body: http.NoBody, Request: request}, request.Context().Err()
}

func TestATokenServiceThatHangsFailsNoRequestWhileTheTokenIsValid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cloud{}
		options := &container.ClientOptions{
			ClientOptions: azcore.ClientOptions{Transport: c, Retry: policy.RetryOptions{MaxRetries: -1}},
		}
		client, err := container.NewClient("https://localhost/logs", &identity{chain: c}, options)
		require.NoError(t, err)
		authorizationSent := func() string {
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			require.NoError(t, (&Bucket{container: client}).Delete(ctx, "k"))
			return c.authorization
		}
		assert.Equal(t, "Bearer 1", authorizationSent())

		time.Sleep(13 * time.Hour)
		c.hangs.Store(true)
		for range 3 {
			assert.Equal(t, "Bearer 1", authorizationSent())
			time.Sleep(2 * time.Minute)
		}
		c.hangs.Store(false)
		assert.Equal(t, "Bearer 2", authorizationSent(), "it is renewed when the service advises, long before its end")
	})
}
