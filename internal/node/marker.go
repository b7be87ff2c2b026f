package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/yarder-project/yarder/internal/catalog"
	"github.com/yarder-project/yarder/internal/retry"
	"github.com/yarder-project/yarder/internal/store"
	"github.com/yarder-project/yarder/internal/verdict"
)

const (
	markerKey     = "cluster.json"
	markerVersion = 1
)

// markerFile says whose a prefix in a bucket is.
type markerFile struct {
	Version     int    `json:"version"`
	Cluster     string `json:"cluster"`
	Incarnation string `json:"incarnation"`
	// Shared says that the catalog is in PostgreSQL, so that no snapshot is to be restored.
	Shared bool `json:"postgres,omitempty"`
}

// A mismatch is a bucket that this data directory must not be used with.
type mismatch struct{ error }

// readMarker returns nil if the prefix has no marker.
func readMarker(ctx context.Context, bucket store.Bucket, log *slog.Logger) (*markerFile, error) {
	var data []byte
	err := retry.New(readPolicy).Do(ctx, retry.Request{What: "read " + markerKey, Log: log, Send: func(ctx context.Context) error {
		object, err := bucket.Get(ctx, markerKey, 0, store.ToEnd)
		if err != nil {
			return err
		}
		defer object.Close()
		data, err = io.ReadAll(io.LimitReader(object, 64<<10))
		return err
	}})
	if store.ClassOf(err) == store.NotFound {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var m markerFile
	if err := json.Unmarshal(data, &m); err != nil || m.Cluster == "" || m.Version != markerVersion {
		return nil, mismatch{fmt.Errorf("%s/%s is not a marker of version %d; it is damaged, or from a newer release or another program", bucket.Name(), markerKey, markerVersion)}
	}
	return &m, nil
}

func writeMarker(ctx context.Context, bucket store.Bucket, id catalog.Identity, shared bool, log *slog.Logger) error {
	data, err := json.Marshal(markerFile{markerVersion, id.Cluster, id.Incarnation, shared})
	if err != nil {
		return err
	}
	return retry.New(retry.Policy{}).Do(ctx, retry.Request{What: "write " + markerKey, Log: log, Send: func(ctx context.Context) error {
		return bucket.Put(ctx, markerKey, store.BytesBody(append(data, '\n')))
	}})
}

// A marker holds a catalog's identity against its bucket's.
type marker struct {
	catalog.Identity
	shared  bool
	bucket  store.Bucket
	log     *slog.Logger
	verdict atomic.Pointer[mismatch] // of the last check that had one
}

var errUnmarked = errors.New("it has no " + markerKey)

// check fails unless the bucket is this catalog's.
func (m *marker) check(ctx context.Context) error {
	found, err := readMarker(ctx, m.bucket, m.log)
	own := map[bool]string{true: "catalog", false: "data directory"}[m.shared]
	switch name := m.bucket.Name(); {
	case err != nil:
	case found == nil:
		err = mismatch{fmt.Errorf("%s is not the store of this %s's cluster %s: %w; check --store", name, own, m.Cluster, errUnmarked)}
	case found.Shared && !m.shared:
		err = mismatch{fmt.Errorf("%s belongs to cluster %s, whose catalog is in PostgreSQL; name that with --catalog", name, found.Cluster)}
	case m.shared && !found.Shared:
		err = mismatch{fmt.Errorf("%s belongs to cluster %s, whose catalog is in a data directory; run 'yarder move-catalog', or choose another prefix", name, found.Cluster)}
	case found.Cluster != m.Cluster && m.shared:
		err = mismatch{fmt.Errorf("%s belongs to cluster %s, and this catalog is not that cluster's; check --store and --catalog", name, found.Cluster)}
	case found.Cluster != m.Cluster && !m.Marked:
		err = mismatch{fmt.Errorf("%s belongs to cluster %s, and this data directory is new; run 'yarder restore' to take that cluster over, or choose another prefix", name, found.Cluster)}
	case found.Cluster != m.Cluster:
		err = mismatch{fmt.Errorf("%s belongs to cluster %s, and this data directory to cluster %s; check --store and --data", name, found.Cluster, m.Cluster)}
	case found.Incarnation != m.Incarnation:
		err = mismatch{fmt.Errorf("cluster %s has been restored from %s into another %s, which has taken this one's place", m.Cluster, name, own)}
	}
	if wrong, ok := errors.AsType[mismatch](err); ok {
		m.verdict.Store(&wrong)
	} else if err == nil {
		m.verdict.Store(nil)
	}
	return err
}

func (m mismatch) Unwrap() error { return m.error }

// lost returns why the bucket was last found not to be this catalog's, or nil.
func (m *marker) lost() error {
	if wrong := m.verdict.Load(); wrong != nil {
		return wrong
	}
	return nil
}

// claim waits for the store, and marks the bucket if both it and the catalog are new.
func (m *marker) claim(ctx context.Context) error {
	for {
		err := m.check(ctx)
		if errors.Is(err, errUnmarked) && !m.Marked {
			if err = writeMarker(ctx, m.bucket, m.Identity, m.shared, m.log); err == nil {
				err = m.check(ctx)
			}
		}
		if _, wrong := errors.AsType[mismatch](err); wrong || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		} else if err == nil {
			m.Marked = true
			return nil
		}
		m.log.Warn("waiting for the store", "store", m.bucket.Name(), "cause", err)
		_ = verdict.Sleep(ctx, 2*time.Second)
	}
}
