package catalog

import (
	"context"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// An Identity ties a catalog to its prefix in a bucket.
type Identity struct {
	Cluster string
	// Incarnation changes with each restore, which tells a broker of the earlier catalog to stop.
	Incarnation string
	// Claimed says that the cluster file in the bucket has been written with these values.
	Claimed bool
}

// Identity returns the catalog's identity. The first call creates it.
func (c *Catalog) Identity(ctx context.Context) (id Identity, err error) {
	err = c.writeUncounted(ctx, func(t *tx) error {
		// There may be no row of identity to lock, so a counter keeps two first calls apart.
		t.lockCounter("topic")
		if t.scanRow("SELECT cluster, incarnation, marked <> 0 FROM identity", nil, &id.Cluster, &id.Incarnation, &id.Claimed) {
			return nil
		}
		id = Identity{Cluster: topic.NewID().String(), Incarnation: topic.NewID().String()}
		t.exec("INSERT INTO identity VALUES (?, ?, 0)", id.Cluster, id.Incarnation)
		return nil
	})
	return id, err
}

// SetClaimed records that the bucket's cluster file holds id.
func (c *Catalog) SetClaimed(ctx context.Context, id Identity) error {
	return c.writeUncounted(ctx, func(t *tx) error {
		// Without the lock, two calls side by side could leave two rows.
		t.lockCounter("topic")
		t.saveClaimedIdentity(id)
		return nil
	})
}

func (t *tx) saveClaimedIdentity(id Identity) {
	t.exec("DELETE FROM identity")
	t.exec("INSERT INTO identity VALUES (?, ?, 1)", id.Cluster, id.Incarnation)
}
