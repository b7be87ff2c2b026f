// Package adopt takes over the segments that another cluster has tiered, and serves them where they lie.
//
// Adoption reads manifests and indexes, and never a log (adopt.go, plan.go). It gives the catalog an extent for each
// segment, or for the part of one that the log is read from. Any broker then reads those extents from the other cluster's
// bucket (read.go), and the janitor can copy them into packs, a piece at a time (cut.go).
//
// The invariant is that nothing in that bucket is ever written or deleted. It is opened only as a store.ReadOnly
// (stores.go), and the catalog never makes garbage of an adopted object.
package adopt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/ownership"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// Options configure a History.
type Options struct {
	Catalog *catalog.Catalog
	// Reader configures the reader of each store. Its Keys are used beside those of the store's secrets.
	Reader segment.ReaderOptions
	Log    *slog.Logger
}

// A History is the stores that a cluster has adopted segments in. It is safe for concurrent use.
type History struct {
	Options

	mu     sync.Mutex
	stores map[int64]*openStore
	// closing counts the stores that have been replaced, and are closed once their last read has ended.
	closing sync.WaitGroup
}

// New returns a History, which opens a store only once that is needed. The caller must call Close.
func New(opts Options) *History {
	return &History{Options: opts, stores: map[int64]*openStore{}}
}

// Close closes the stores. No call may be under way.
func (h *History) Close() {
	h.mu.Lock()
	for id := range h.stores {
		h.retire(id)
	}
	h.mu.Unlock()
	h.closing.Wait()
}

// Check makes sure that a store can be listed, and returns a name for it that holds no secret.
func (h *History) Check(ctx context.Context, tiered *migration.Tiered) (name string, err error) {
	s, err := h.open(ctx, *tiered)
	if err != nil {
		return "", err
	}
	defer s.close()

	err = s.Do(ctx, "list "+s.name, func(ctx context.Context) error {
		_, err := s.Bucket.ListPage(ctx, s.Prefix, "")
		return err
	})
	if err != nil {
		return "", err
	}
	isBrokers, err := s.Exists(ctx, s.Prefix+ownership.ClusterFileKey)
	if isBrokers {
		return "", fmt.Errorf("%s is the --store of a Yarder broker, and so cannot be adopted; give that broker a prefix of its own", s.name)
	}
	return s.name, err
}

// Register saves a store and its secrets, and returns its id, which is the same each time for one bucket and prefix.
// With copying, its segments are copied into packs in the background.
func (h *History) Register(ctx context.Context, tiered *migration.Tiered, copying bool) (storeID int64, err error) {
	settings, settingsErr := json.Marshal(tiered.Bucket)
	secrets, secretsErr := json.Marshal(tiered.Secrets)
	if err := errors.Join(settingsErr, secretsErr); err != nil {
		return 0, err
	}
	row := catalog.AdoptedStore{Identity: identityOf(tiered.Bucket), Settings: settings, Secrets: secrets, Copying: copying}
	storeID, err = h.Catalog.SaveAdoptedStore(ctx, row)
	if err != nil {
		return 0, err
	}

	// Other brokers find the change within recheckInterval.
	h.mu.Lock()
	defer h.mu.Unlock()
	h.retire(storeID)
	return storeID, nil
}

// Change replaces the secrets of an adopted store, or has segments copied: those of that store, or else of all.
func (h *History) Change(ctx context.Context, change migration.History) error {
	rows, err := h.Catalog.AdoptedStores(ctx)
	switch {
	case err != nil:
		return err
	case len(rows) == 0:
		return errors.New("this cluster has adopted no segments")
	case change.Tiered == nil && change.Copy:
		return h.Catalog.CopyAdoptedStores(ctx)
	case change.Tiered == nil:
		return errors.New("give --kafka-config for new credentials and keys, or --copy")
	}

	var known []string
	for _, row := range rows {
		known = append(known, row.Identity)
	}
	if given := identityOf(change.Tiered.Bucket); !slices.Contains(known, given) {
		return fmt.Errorf("no segments have been adopted in %s, but in %s", given, strings.Join(known, " and "))
	}
	// Credentials that do not work must not take the place of those that do.
	if _, err := h.Check(ctx, change.Tiered); err != nil {
		return err
	}
	_, err = h.Register(ctx, change.Tiered, change.Copy)
	return err
}

// Topics returns the topics that a store has segments of. Each has partitions up to the highest that has a segment.
// Of topics that share a name, the newest keeps it, and the others have their ids added.
func (h *History) Topics(ctx context.Context, tiered *migration.Tiered) ([]topic.Topic, error) {
	s, err := h.open(ctx, *tiered)
	if err != nil {
		return nil, err
	}
	defer s.close()

	segments, err := s.List(ctx, "")
	if err != nil {
		return nil, err
	}
	segments = slices.DeleteFunc(segments, func(each *archive.Segment) bool {
		return each.Prefix != s.Prefix || !each.ManifestObject.Listed || each.Partition >= topic.MaxPartitions
	})
	// The last manifest of each partition is enough to tell when its topic last existed.
	var last []*archive.Segment
	for i, each := range segments {
		if i+1 == len(segments) || segments[i+1].TopicID != each.TopicID || segments[i+1].Partition != each.Partition {
			last = append(last, each)
		}
	}
	if err := s.Describe(ctx, last); err != nil {
		return nil, err
	}

	var topics []topic.Topic
	for _, t := range archive.Topics(last) {
		if id, ok := topic.ParseID(t.ID); ok {
			topics = append(topics, topic.Topic{ID: id, Name: t.Name, Partitions: t.Partitions[len(t.Partitions)-1].Index + 1})
		}
	}
	return topics, nil
}

// AdoptedBytes returns how many bytes each topic has in adopted segments, by the topic's number.
func (h *History) AdoptedBytes(ctx context.Context) (map[int64]int64, error) {
	return h.Catalog.AdoptedBytes(ctx)
}
