package broker

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/console"
	"github.com/yarder-project/yarder/internal/broker/datadir"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/storage/retry"
)

// storeRetryPause is the time between two tries at a step of the start that needs the store.
const storeRetryPause = 2 * time.Second

// readPolicy gives up on a silent read early enough to leave time for a second try within one fetch.
var readPolicy = retry.Policy{FirstIdle: 2500 * time.Millisecond, MaxBackoff: time.Second}

// A process is what every kind of broker has: a data directory, an address, a console, and parts to close at the end.
type process struct {
	Config
	log     *slog.Logger
	console *console.Console
	dir     *datadir.Dir
	// schemas is set once the catalog is open.
	schemas *schema.Cache
	// migrations is nil unless the broker keeps logs of its own.
	migrations func(context.Context) ([]migration.Status, error)
	// self is the broker as clients are told of it. It has no id; cluster.Member has that.
	self    catalog.Broker
	closers []func()
}

// onClose has close call f, before everything that was registered earlier.
func (p *process) onClose(f func()) { p.closers = append(p.closers, f) }

func (p *process) close() {
	for _, f := range slices.Backward(p.closers) {
		f()
	}
}

// closeCatalogAtEnd ignores the error of Close, since every commit has been synced by then.
func (p *process) closeCatalogAtEnd(c *catalog.Catalog) {
	p.onClose(func() { _ = c.Close() })
}

// inBackground runs job until ctx ends, the process closes, or stop is called. The last two wait for job to return.
func (p *process) inBackground(ctx context.Context, job func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { job(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	p.onClose(stop)
	return stop
}

func (p *process) lockDataDir() error {
	dir, err := datadir.Open(p.Data)
	if err != nil {
		return err
	}
	p.dir = dir
	p.onClose(dir.Close)
	return nil
}

func (p *process) serveConsole(ctx context.Context) error {
	if p.HTTP == "" {
		return nil
	}
	stop, err := p.console.Serve(ctx, p.HTTP, p.Console)
	switch {
	case err == nil:
		p.onClose(stop)
	case p.HTTPOptional:
		p.log.Warn("there is no HTTP listener; choose an address with --http", "cause", err)
	default:
		return fmt.Errorf("--http: %w", err)
	}
	return nil
}
