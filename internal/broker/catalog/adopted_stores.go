package catalog

import (
	"context"
	"fmt"
	"time"
)

// An AdoptedStore is a prefix of a bucket that another cluster has tiered segments to. Package adopt encodes its fields.
type AdoptedStore struct {
	ID       int64
	Identity string
	Settings []byte
	// Secrets is nil after a restore from the bucket, whose journal never has them.
	Secrets []byte
	// Copying says that its segments are to be copied into packs.
	Copying      bool
	RegisteredAt int64
}

func adoptedSecretName(store int64) []byte { return fmt.Append(nil, adoptedKeyPrefix, store) }

// AdoptedStores returns every adopted store, in order of id.
func (c *Catalog) AdoptedStores(ctx context.Context) (stores []AdoptedStore, err error) {
	err = c.read(ctx, func(t *tx) error {
		stores = t.loadAdoptedStores()
		for i := range stores {
			t.scanRow("SELECT data FROM migration_secrets WHERE name = ?", []any{adoptedSecretName(stores[i].ID)}, &stores[i].Secrets)
		}
		return nil
	})
	return stores, err
}

// loadAdoptedStores leaves out the secrets.
func (t *tx) loadAdoptedStores() []AdoptedStore {
	fields := func(s *AdoptedStore) []any {
		return []any{&s.ID, &s.Identity, &s.Settings, &s.Copying, &s.RegisteredAt}
	}
	return queryAll(t, fields, "SELECT id, identity, settings, copying = 1, registered_at FROM adopted_stores ORDER BY id")
}

// SaveAdoptedStore adds a store, or replaces the settings and secrets of the one with its Identity, and returns its id.
// A store that is being copied goes on being copied.
func (c *Catalog) SaveAdoptedStore(ctx context.Context, s AdoptedStore) (id int64, err error) {
	err = c.write(ctx, func(t *tx) error {
		t.idempotent = true
		// The counter's lock keeps two of these apart, and a restore moves it past the ids that it may have lost.
		id = t.addToCounter("object", 1)
		var copying int64
		t.scanRow("SELECT id, copying FROM adopted_stores WHERE identity = ?", []any{[]byte(s.Identity)}, &id, &copying)
		if s.Copying {
			copying = 1
		}
		row := []any{id, []byte(s.Identity), s.Settings, copying, t.now}
		t.insert("adopted_stores", len(row), row, onConflictUpdate("id", "settings", "copying", "registered_at"))
		t.insert("migration_secrets", 2, []any{adoptedSecretName(id), s.Secrets}, onConflictUpdate("name", "data"))
		return nil
	})
	return id, err
}

// CopyAdoptedStores sets Copying in every adopted store.
func (c *Catalog) CopyAdoptedStores(ctx context.Context) error {
	return c.write(ctx, func(t *tx) error {
		t.idempotent = true
		t.exec("UPDATE adopted_stores SET copying = 1")
		return nil
	})
}

// ForgetUnusedAdoptedStores removes the stores in which no extent lies, with their secrets. It removes none
// while there is a migration that may adopt more, nor one that was saved within minAge for a migration that is being started.
func (c *Catalog) ForgetUnusedAdoptedStores(ctx context.Context, minAge time.Duration) error {
	// Reading first spares an idle broker a write.
	var unused []int64
	err := c.read(ctx, func(t *tx) error {
		unused = t.unusedAdoptedStores(minAge)
		return nil
	})
	if err != nil || len(unused) == 0 {
		return err
	}
	return c.write(ctx, func(t *tx) error {
		t.lockCounter("object")
		for _, id := range t.unusedAdoptedStores(minAge) {
			t.exec("DELETE FROM adopted_stores WHERE id = ?", id)
			t.exec("DELETE FROM migration_secrets WHERE name = ?", adoptedSecretName(id))
		}
		return nil
	})
}

func (t *tx) unusedAdoptedStores(minAge time.Duration) (ids []int64) {
	const selectUse = "SELECT 1 FROM objects WHERE state = 'stored' AND kind = 'adopted' AND key LIKE ? LIMIT 1"
	if t.exists("SELECT 1 FROM sources LIMIT 1") {
		return nil
	}
	for _, s := range t.loadAdoptedStores() {
		isOld := t.now-s.RegisteredAt >= minAge.Milliseconds()
		if isOld && !t.exists(selectUse, AdoptedKey(s.ID, "%")) {
			ids = append(ids, s.ID)
		}
	}
	return ids
}
