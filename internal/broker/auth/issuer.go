package auth

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/yarder-project/yarder/internal/deadline"
)

// An issuer's keys
//
// One goroutine, Run, fetches the keys: at the start, at intervals, and when a token names a key that is not known. Such a
// token waits for the next fetch. So the first token of a new key is accepted, and no number of forged tokens can make the
// fetches more frequent than minFetchPause allows. While the issuer is down, the keys of the last good fetch stay in force.

const (
	// refreshInterval bounds how long a key is accepted after the issuer has withdrawn it.
	refreshInterval = 5 * time.Minute
	// retryInterval takes its place after a fetch has failed.
	retryInterval = 10 * time.Second
	minFetchPause = 2 * time.Second
	fetchTimeout  = 5 * time.Second
	// maxKeyWait is enough for a fetch that is under way, the pause, and the next fetch.
	maxKeyWait = 2*fetchTimeout + minFetchPause
)

// ErrIssuerUnavailable says that a token could be neither accepted nor refused. A later try may succeed.
var ErrIssuerUnavailable = errors.New("the keys of the token's issuer cannot be fetched")

// OAuthSettings say which tokens are accepted.
type OAuthSettings struct {
	// Issuer is what the claim "iss" must be.
	Issuer string
	// KeysURL is where the issuer's JSON Web Key Set is. If it is "", OpenID Connect Discovery finds it.
	KeysURL string
	// The claim "aud" must have one of Audiences.
	Audiences []string
	// PrincipalClaim is the claim that has the user's name.
	PrincipalClaim string
}

// An Issuer checks the tokens of one OAuth authorization server. It is safe for concurrent use.
type Issuer struct {
	settings OAuthSettings
	client   *http.Client
	log      *slog.Logger
	// fetchWanted holds at most one signal.
	fetchWanted chan struct{}

	mu   sync.Mutex // guards the fields below
	keys []jose.JSONWebKey
	// nextFetch is one that has not begun.
	nextFetch *keyFetch
}

// A keyFetch is one try at getting the keys.
type keyFetch struct {
	done chan struct{}
	// succeeded may be read once done is closed.
	succeeded bool
}

// NewIssuer returns an Issuer that has no keys until the caller calls Run.
func NewIssuer(settings OAuthSettings, transport http.RoundTripper, log *slog.Logger) *Issuer {
	return &Issuer{
		settings:    settings,
		client:      &http.Client{Transport: transport, CheckRedirect: checkRedirect},
		log:         log,
		fetchWanted: make(chan struct{}, 1),
		nextFetch:   &keyFetch{done: make(chan struct{})},
	}
}

// Run keeps the keys up to date until ctx ends.
func (i *Issuer) Run(ctx context.Context) {
	failing := false
	for {
		err := i.refresh(ctx)
		if ctx.Err() != nil {
			return
		}

		interval := refreshInterval
		if err != nil {
			interval = retryInterval
		}
		switch {
		case err != nil && !failing:
			i.log.Error("cannot fetch the OAuth issuer's keys, and goes on with those that it has",
				"keys", len(i.currentKeys()), "cause", err)
		case err == nil && failing:
			i.log.Info("the OAuth issuer answers again")
		}
		failing = err != nil

		_ = deadline.Sleep(ctx, minFetchPause)
		select {
		case <-ctx.Done():
			return
		case <-i.fetchWanted:
		case <-time.After(interval - minFetchPause):
		}
	}
}

// refresh fetches the keys, and wakes the tokens that have been waiting for that.
func (i *Issuer) refresh(ctx context.Context) error {
	i.mu.Lock()
	fetch := i.nextFetch
	i.nextFetch = &keyFetch{done: make(chan struct{})}
	i.mu.Unlock()
	defer close(fetch.done)

	keys, err := i.fetchKeys(ctx)
	if err != nil {
		return err
	}
	if ids := keyIDs(keys); !slices.Equal(ids, keyIDs(i.currentKeys())) {
		i.log.Info("fetched the OAuth issuer's keys", "ids", ids)
	}

	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = keys
	fetch.succeeded = true
	return nil
}

func keyIDs(keys []jose.JSONWebKey) (ids []string) {
	for _, key := range keys {
		ids = append(ids, key.KeyID)
	}
	slices.Sort(ids)
	return ids
}

func (i *Issuer) currentKeys() []jose.JSONWebKey {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.keys
}

// freshKeys returns the keys after a fetch that began after this call.
func (i *Issuer) freshKeys(ctx context.Context) ([]jose.JSONWebKey, error) {
	i.mu.Lock()
	fetch := i.nextFetch
	i.mu.Unlock()
	select {
	case i.fetchWanted <- struct{}{}:
	default:
	}

	ctx, cancel := context.WithTimeout(ctx, maxKeyWait)
	defer cancel()
	select {
	case <-fetch.done:
		if fetch.succeeded {
			return i.currentKeys(), nil
		}
	case <-ctx.Done():
	}
	return nil, ErrIssuerUnavailable
}
