package ownership

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// ClusterFileKey is the key of the ClusterFile.
	ClusterFileKey      = "cluster.json"
	clusterFileVersion  = 1
	maxClusterFileBytes = 64 << 10

	// Prefix is what the keys of tokens, challenges and claims begin with.
	Prefix = "owner/"
)

// A ClusterFile says which cluster a prefix in a bucket belongs to.
type ClusterFile struct {
	Version     int    `json:"version"`
	Cluster     string `json:"cluster"`
	Incarnation string `json:"incarnation"`
	// Postgres says that the catalog is in PostgreSQL, so that no snapshot is to be restored.
	Postgres bool `json:"postgres,omitempty"`
	// LeaderEpoch is the highest that any restore has begun.
	LeaderEpoch int32 `json:"leaderEpoch,omitempty"`
}

// Identity returns the identity of the catalog that the file names.
func (f ClusterFile) Identity() catalog.Identity {
	return catalog.Identity{Cluster: f.Cluster, Incarnation: f.Incarnation, Claimed: true}
}

// A Bucket is a cluster's prefix in a store, as this package reads and writes it.
type Bucket struct {
	store   store.Bucket
	retrier *retry.Retrier
	log     *slog.Logger
}

// NewBucket returns a Bucket whose requests are repeated until their context ends.
func NewBucket(bucket store.Bucket, log *slog.Logger) *Bucket {
	// The objects are tiny, so a request that hangs is cut early enough for a challenge to be answered in time.
	policy := retry.Policy{FirstIdle: Period, MaxBackoff: time.Second}
	return &Bucket{store: bucket, retrier: retry.New(policy), log: log}
}

// Name identifies the bucket in messages.
func (b *Bucket) Name() string { return b.store.Name() }

// ReadClusterFile returns the cluster file, or nil if the prefix has none.
func (b *Bucket) ReadClusterFile(ctx context.Context) (*ClusterFile, error) {
	var data []byte
	err := b.do(ctx, "read "+ClusterFileKey, func(ctx context.Context) error {
		object, err := b.store.Get(ctx, ClusterFileKey, 0, store.ToEnd)
		if err != nil {
			return err
		}
		defer object.Close()
		data, err = io.ReadAll(io.LimitReader(object, maxClusterFileBytes))
		return err
	})
	if store.ClassOf(err) == store.NotFound {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}

	var file ClusterFile
	err = json.Unmarshal(data, &file)
	if err != nil || file.Cluster == "" || file.Version != clusterFileVersion {
		return nil, refuse("%s/%s is not a marker of version %d; it is damaged, or from a newer release or another program",
			b.Name(), ClusterFileKey, clusterFileVersion)
	}
	return &file, nil
}

// WriteClusterFile hands the bucket to the catalog that file names, and so fences every other.
func (b *Bucket) WriteClusterFile(ctx context.Context, file ClusterFile) error {
	file.Version = clusterFileVersion
	data, err := json.Marshal(file)
	if err != nil {
		return err
	}
	return b.put(ctx, ClusterFileKey, append(data, '\n'))
}

func (b *Bucket) put(ctx context.Context, key string, data []byte) error {
	return b.do(ctx, "write "+key, func(ctx context.Context) error { return b.store.Put(ctx, key, store.BytesBody(data)) })
}

func (b *Bucket) list(ctx context.Context, prefix string) ([]store.Info, error) {
	return b.retrier.List(ctx, b.log, b.store, prefix)
}

func (b *Bucket) do(ctx context.Context, what string, send func(context.Context) error) error {
	return b.retrier.Do(ctx, retry.Request{What: what, Log: b.log, Send: send})
}
