package store_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// pages is a Bucket that only lists. It holds each page under its token.
type pages struct {
	store.Bucket
	byToken map[string]store.Page
}

func (p pages) ListPage(_ context.Context, _, token string) (store.Page, error) {
	return p.byToken[token], nil
}

func TestAListingIsSortedAndWholeHoweverItIsPaged(t *testing.T) {
	bucket := pages{byToken: map[string]store.Page{
		"":      {Objects: []store.Info{{Key: "c"}, {Key: "a"}}, Next: "empty"},
		"empty": {Next: "last"},
		"last":  {Objects: []store.Info{{Key: "b"}, {Key: "a"}}},
	}}
	listed, err := store.ListAll(t.Context(), bucket, "", store.Once)
	require.NoError(t, err)
	assert.Equal(t, []store.Info{{Key: "a"}, {Key: "b"}, {Key: "c"}}, listed)
}

func TestAListingThatGoesInCirclesFails(t *testing.T) {
	bucket := pages{byToken: map[string]store.Page{"": {Next: "1"}, "1": {Next: "2"}, "2": {Next: "1"}}}
	_, err := store.ListAll(t.Context(), bucket, "", store.Once)
	assert.ErrorContains(t, err, "repeats a continuation token")
}
