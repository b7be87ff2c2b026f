package adopt

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// recheckInterval is how long a broker goes on using a store before it looks for new secrets in the catalog.
const recheckInterval = 2 * time.Second

// An openStore is an adopted store, with the secrets that the catalog had for it.
type openStore struct {
	*archive.Archive
	name  string
	twins *twinCache
	// row is zero for a store that has not been registered.
	row catalog.AdoptedStore
	// checkedAt is when the catalog last had the same row. History.mu guards it.
	checkedAt time.Time
	users     sync.WaitGroup
}

// open sends no request. The caller must close the store.
func (h *History) open(ctx context.Context, tiered migration.Tiered) (*openStore, error) {
	readerOptions := h.Reader
	where, err := locationOf(tiered)
	if err == nil {
		readerOptions.Keys, err = keyRingOf(tiered.Secrets, h.Reader.Keys)
	}
	if err != nil {
		return nil, fmt.Errorf("the tiered store: %w", err)
	}
	// The store outlasts the request that first needs it.
	bucket, err := where.Whole(context.WithoutCancel(ctx))
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", identityOf(tiered.Bucket), err)
	}

	bucket = store.ReadOnly(bucket)
	return &openStore{
		Archive: archive.Open(store.Hedged(bucket), tiered.Bucket.Prefix, readerOptions, h.Log),
		name:    store.Under(bucket, tiered.Bucket.Prefix).Name(),
		twins:   newTwinCache(),
	}, nil
}

func (s *openStore) close() {
	s.Close()
	s.Bucket.Close()
}

// errNoSecrets is added to the failures of a store that is read with only what the broker has itself.
var errNoSecrets = errors.New("the catalog has no credentials or keys for this store, since the journal in the bucket " +
	"never holds them; give them again with 'yarder migrate history --kafka-config FILE'")

// use calls work with a registered store, which stays open meanwhile.
func (h *History) use(ctx context.Context, id int64, work func(*openStore) error) error {
	s := h.acquireRecent(id)
	if s == nil {
		var err error
		s, err = h.acquireCurrent(ctx, id)
		if err != nil {
			return err
		}
	}
	defer s.users.Done()
	return explain(s.row, work(s))
}

// explain adds the likely cause to a failure of a store whose secrets are missing.
func explain(row catalog.AdoptedStore, err error) error {
	if err == nil || row.Secrets != nil || archive.IsDamage(err) {
		return err
	}
	return fmt.Errorf("%w; %w", err, errNoSecrets)
}

// acquireRecent returns nil unless the store is open, and has been checked recently.
func (h *History) acquireRecent(id int64) *openStore {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.stores[id]
	if s == nil || time.Since(s.checkedAt) > recheckInterval {
		return nil
	}
	s.users.Add(1)
	return s
}

// acquireCurrent returns the store as the catalog has it now, and opens it anew if that has changed.
func (h *History) acquireCurrent(ctx context.Context, id int64) (*openStore, error) {
	rows, err := h.Catalog.AdoptedStores(ctx)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(rows, func(row catalog.AdoptedStore) bool { return row.ID == id })
	if i < 0 {
		return nil, fmt.Errorf("the catalog has no adopted store %d", id)
	}
	row := rows[i]

	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.stores[id]
	if s == nil || !bytes.Equal(s.row.Settings, row.Settings) || !bytes.Equal(s.row.Secrets, row.Secrets) {
		s, err = h.openRow(ctx, row)
		if err != nil {
			return nil, explain(row, err)
		}
		h.retire(id)
		h.stores[id] = s
	}
	s.checkedAt = time.Now()
	s.users.Add(1)
	return s, nil
}

func (h *History) openRow(ctx context.Context, row catalog.AdoptedStore) (*openStore, error) {
	var tiered migration.Tiered
	if err := json.Unmarshal(row.Settings, &tiered.Bucket); err != nil {
		return nil, fmt.Errorf("the catalog's settings for %s: %w", row.Identity, err)
	}
	if row.Secrets == nil {
		h.Log.Warn("reading adopted segments with only this broker's own credentials", "store", row.Identity, "cause", errNoSecrets)
	} else if json.Unmarshal(row.Secrets, &tiered.Secrets) != nil {
		return nil, fmt.Errorf("the catalog's secrets for %s are malformed", row.Identity)
	}

	s, err := h.open(ctx, tiered)
	if err != nil {
		return nil, err
	}
	s.row = row
	return s, nil
}

// retire closes a store, if it is open, once the reads under way have ended. The caller must hold h.mu.
func (h *History) retire(id int64) {
	s := h.stores[id]
	if s == nil {
		return
	}
	delete(h.stores, id)
	h.closing.Go(func() {
		s.users.Wait()
		s.close()
	})
}
