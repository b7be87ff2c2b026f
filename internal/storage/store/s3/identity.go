package s3

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/yarder-project/yarder/internal/storage/store/credential"
)

type keyCache = credential.Cache[aws.Credentials]

// An identity gives the SDK the keys of one Source, as they are at each request.
type identity struct {
	source Source
	// keys returns the source's cache. A source that is kept in files has a new one after each change to them.
	keys func() (*keyCache, error)
}

// Retrieve implements aws.CredentialsProvider.
func (i *identity) Retrieve(ctx context.Context) (aws.Credentials, error) {
	cache, err := i.keys()
	if err != nil {
		return aws.Credentials{}, &identityError{source: i.source, err: err}
	}
	keys, err := cache.Get(ctx)
	if err != nil && ctx.Err() == nil {
		return aws.Credentials{}, &identityError{source: i.source, err: err}
	}
	return keys, err
}

// invalidate drops temporary keys that the store has refused.
func (i *identity) invalidate() {
	if cache, err := i.keys(); err == nil {
		cache.Invalidate()
	}
}

// cacheKeys takes the place of the SDK's cache, which counts keys as expired from the moment that their renewal is due.
func cacheKeys(provider aws.CredentialsProvider) *keyCache {
	return &keyCache{Fetch: func(ctx context.Context) (aws.Credentials, time.Time, error) {
		if inner, ok := provider.(*aws.CredentialsCache); ok {
			// A profile comes with the SDK's own cache, which would answer with the old keys.
			inner.Invalidate()
		}
		keys, err := provider.Retrieve(ctx)
		if !keys.CanExpire {
			return keys, time.Time{}, err
		}
		return keys, keys.Expires, err
	}}
}
