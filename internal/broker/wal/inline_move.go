package wal

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// leftoverAge is when a WAL file in the catalog is taken to have lost its broker. That only decides who does the work.
const leftoverAge = 3 * maxInlineFileAge

// InlineCatalog is what WAL files in the catalog need from *catalog.Catalog, which documents the methods.
type InlineCatalog interface {
	InlineFiles(ctx context.Context, age time.Duration) ([]catalog.Object, error)
	SealInline(ctx context.Context, file catalog.Object) ([]byte, error)
	FinishInline(ctx context.Context, file catalog.Object) error
}

// A Mover moves WAL files from the catalog to the bucket. Several may move the same file at once.
type Mover struct {
	Catalog InlineCatalog
	Engine  *upload.Engine
	// Owns fails unless the bucket is this catalog's. A copy of the catalog may have a shorter file under the same key.
	Owns func(context.Context) error
	Log  *slog.Logger
}

// Move does nothing if the file has left the catalog, or has never had a frame committed.
func (m Mover) Move(ctx context.Context, file catalog.Object) error {
	data, err := m.Catalog.SealInline(ctx, file)
	if err != nil || len(data) == 0 {
		return err
	}
	if err := m.Owns(ctx); err != nil {
		return err
	}

	putting, cancel := context.WithTimeoutCause(ctx, putTimeout, fmt.Errorf("the store took no WAL file within %s", putTimeout))
	defer cancel()
	if _, err := m.Engine.Upload(putting, m.Log, file.Key, upload.Bytes(data)); err != nil {
		return err
	}
	return m.Catalog.FinishInline(ctx, file)
}

// MoveLeftovers moves the files that their own brokers have not. One that fails does not keep the others back.
func (m Mover) MoveLeftovers(ctx context.Context) error {
	files, err := m.Catalog.InlineFiles(ctx, leftoverAge)
	for _, file := range files {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		err = cmp.Or(err, m.Move(ctx, file))
	}
	return err
}
