package broker

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/console"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A past broker serves a cluster as it was at an earlier time, from the journal in its bucket. It never writes to the bucket,
// so the cluster may be running. Its catalog is scratch: what groups commit to it is gone at the next start.
type past struct {
	storage
}

func newPast(p *process) *past {
	p.console.SetStarting("reading the journal")
	return &past{storage: storage{process: p}}
}

func (p *past) open(ctx, work context.Context) (*backend, error) {
	bucket, err := p.Store.Open(ctx, false)
	if err != nil {
		return nil, fmt.Errorf("--store: %w", err)
	}
	p.onClose(bucket.Close)
	p.bucket = store.Observed(bucket, p.console.Store.Observe)

	state, err := p.loadState(ctx)
	if err != nil {
		return nil, fmt.Errorf("--at %s: %w", p.Attach.At.UTC().Format(time.RFC3339Nano), err)
	}
	p.epochs, err = p.catalog.LeaderEpochs(ctx)
	if err != nil {
		return nil, err
	}
	if err := p.openWarehouse(); err != nil {
		return nil, err
	}
	p.member = cluster.Alone(p.self)
	p.startLogs(work)

	return &backend{
		clusterID:   state.Header.Cluster,
		storeName:   p.bucket.Name(),
		walKind:     "none",
		catalog:     p.catalog,
		member:      p.member,
		logs:        p.logs,
		ownLogs:     p.logs,
		iceberg:     p.restCatalog(),
		consoleLogs: console.PastLogs{Logs: p.logs, Segments: p.segments},
	}, nil
}

func (p *past) loadState(ctx context.Context) (state journal.State, err error) {
	// A snapshot of an earlier release holds no object back, so only the journal's own will do.
	const skipVersion1 = true
	source, err := journal.ListSource(ctx, p.bucket, retry.New(archive.DownloadPolicy), skipVersion1, p.log)
	if err != nil {
		return state, err
	}
	if source.IsEmpty() {
		return state, fmt.Errorf("%s has no journal; --store must name the prefix of a broker", p.bucket.Name())
	}

	var c *catalog.Catalog
	c, state, err = source.Load(ctx, filepath.Join(p.dir.Scratch(), "past.sqlite"), journal.Target{At: p.Attach.At})
	if err != nil {
		return state, err
	}
	p.catalog = c
	p.closeCatalogAtEnd(c)

	for _, problem := range state.Problems {
		p.console.ReportDamage(fmt.Errorf("the state may be older than was asked for, because of %s: %s", problem.Key, problem.Cause))
	}
	grace := time.Duration(state.Header.GraceMillis) * time.Millisecond
	p.log.Info("serving the past; records that have been deleted or rewritten since can be read for --garbage-grace after that",
		"lastChange", time.UnixMilli(state.Header.LastChange).UTC(), "safeUntil", p.Attach.At.Add(grace).UTC())
	return state, nil
}

// startStep tries once, since the catalog is a local file.
func (p *past) startStep(ctx context.Context, step func(context.Context) error) error {
	return step(ctx)
}

// startJobs starts none, since nothing is to expire.
func (p *past) startJobs(context.Context, *protocol.Server, *group.Coordinator) {}

func (p *past) drain(ctx context.Context, server *protocol.Server) {
	server.Close(ctx)
	p.log.Info("stopped")
}
