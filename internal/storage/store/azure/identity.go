package azure

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/credential"
)

type tokenCache = credential.Cache[azcore.AccessToken]

// An identity tells its own failures apart from the store's, and keeps a slow renewal from holding up
// requests. The SDK renews a token inside a request, which hangs if the token service does.
type identity struct {
	chain azcore.TokenCredential

	mu sync.Mutex
	// options are those with which the cache in tokens fetches.
	options policy.TokenRequestOptions
	tokens  *tokenCache
}

// GetToken implements azcore.TokenCredential.
func (i *identity) GetToken(ctx context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	token, err := i.cacheFor(options).Get(ctx)
	if err != nil {
		return token, &store.Error{Class: store.Denied, Err: fmt.Errorf("get Azure credentials: %w", err)}
	}
	return token, nil
}

// cacheFor begins a new cache when the options change, as they do after a challenge from the store.
func (i *identity) cacheFor(options policy.TokenRequestOptions) *tokenCache {
	i.mu.Lock()
	defer i.mu.Unlock()
	same := options.TenantID == i.options.TenantID &&
		options.Claims == i.options.Claims &&
		slices.Equal(options.Scopes, i.options.Scopes)
	if i.tokens == nil || !same {
		i.options = options
		i.tokens = &tokenCache{
			Fetch: func(ctx context.Context) (azcore.AccessToken, time.Time, error) {
				token, err := i.chain.GetToken(ctx, options)
				return token, token.ExpiresOn, err
			},
			RenewAt: func(token azcore.AccessToken) time.Time { return token.RefreshOn },
		}
	}
	return i.tokens
}
