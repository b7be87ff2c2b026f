// Package archive reads a tiered bucket with no Kafka at hand: which segments it holds, which of them make up each
// partition's log, and their records. The commands for a bucket and an attached broker are built on it.
//
// A reader lists the segments (List), reads their manifests (Describe), groups them (Topics), works out a partition's
// log (Timeline) and reads that (Timeline.Read).
//
// A broker's prefix has packs instead of segments. Each of their runs is read as a segment is (packs.go).
//
// Nothing here passes over offsets in silence. What is missing or damaged stays in a partition's Timeline, as a range
// that fails when it is read.
package archive

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"log/slog"
	"time"

	"github.com/yarder-project/yarder/internal/storage/download"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// RequestsAtOnce is how many small requests are in flight.
const RequestsAtOnce = 32

// requestPolicy lets a command fail soon when the store is down.
var requestPolicy = retry.Policy{FirstIdle: 10 * time.Second, Total: 30 * time.Second}

// DownloadPolicy is for objects that may be large. It cuts a try that moves no bytes, and leaves time for one that does.
var DownloadPolicy = retry.Policy{FirstIdle: 10 * time.Second, Total: 5 * time.Minute}

// An Archive is the segments under a prefix of a bucket. It is safe for concurrent use.
type Archive struct {
	Bucket store.Bucket
	Prefix string
	Keys   segment.KeyRing
	Log    *slog.Logger
	Reader *segment.Reader
	// Packs holds what has been downloaded of packs.
	Packs    *download.Cache
	Progress Progress

	requests     *retry.Retrier
	downloads    *retry.Retrier
	transactions *transactionCache
}

// Open returns an Archive. The caller must call Close.
func Open(bucket store.Bucket, prefix string, opts segment.ReaderOptions, log *slog.Logger) *Archive {
	return &Archive{
		Bucket:       bucket,
		Prefix:       prefix,
		Keys:         opts.Keys,
		Log:          log,
		Reader:       segment.NewReader(bucket, opts),
		Packs:        download.New(bucket, opts.Retry, cmp.Or(opts.LogCache, segment.DefaultLogCache), log),
		requests:     retry.New(requestPolicy),
		downloads:    retry.New(DownloadPolicy),
		transactions: newTransactionCache(),
	}
}

// Close ends its downloads.
func (a *Archive) Close() {
	a.Reader.Close()
	a.Packs.Close()
}

// Do sends a request to the store, with retries.
func (a *Archive) Do(ctx context.Context, what string, send func(context.Context) error) error {
	return a.requests.Do(ctx, retry.Request{What: what, Log: a.Log, Send: send})
}

// Exists looks for an object.
func (a *Archive) Exists(ctx context.Context, key string) (bool, error) {
	err := a.Do(ctx, "look for "+key, func(ctx context.Context) error {
		_, err := a.Bucket.Head(ctx, key)
		return err
	})
	if store.ClassOf(err) == store.NotFound {
		return false, nil
	}
	return err == nil, err
}

// Delete removes an object.
func (a *Archive) Delete(ctx context.Context, key string) error {
	return a.Do(ctx, "delete "+key, func(ctx context.Context) error { return a.Bucket.Delete(ctx, key) })
}

// ListObjects returns the objects of any kind whose keys begin with under after the prefix.
func (a *Archive) ListObjects(ctx context.Context, under string) ([]store.Info, error) {
	return a.requests.List(ctx, a.Log, a.Bucket, a.Prefix+under)
}

// Download gives a whole object to read, and again after each failure that is worth a retry.
func (a *Archive) Download(ctx context.Context, key string, read func(*store.Object) error) error {
	return a.DownloadRange(ctx, key, 0, store.ToEnd, read)
}

// DownloadRange is Download for size bytes from a position on.
func (a *Archive) DownloadRange(ctx context.Context, key string, position, size int64, read func(*store.Object) error) error {
	send := func(ctx context.Context) error {
		object, err := a.Bucket.Get(ctx, key, position, size)
		if err != nil {
			return err
		}
		defer object.Close()
		return read(object)
	}
	return a.downloads.Do(ctx, retry.Request{What: "read " + key, Log: a.Log, Send: send})
}

// ReadManifest returns a manifest's bytes, and the store's version of the object for a conditional write.
func (a *Archive) ReadManifest(ctx context.Context, name segment.Name) (data []byte, version string, err error) {
	err = a.Do(ctx, "read "+name.Manifest(), func(ctx context.Context) error {
		object, err := a.Bucket.Get(ctx, name.Manifest(), 0, store.ToEnd)
		if err != nil {
			return err
		}
		defer object.Close()
		if object.Length > segment.MaxManifestSize {
			return nil // It is reported below, since a retry would not help.
		}
		data = make([]byte, object.Length)
		version = object.Version
		_, err = io.ReadFull(object, data)
		return err
	})
	if err == nil && data == nil {
		err = store.Errorf(store.Corrupt, "%s is over the limit of %d bytes", name.Manifest(), segment.MaxManifestSize)
	}
	return data, version, err
}

// ScratchKey returns a new key under the prefix that is no segment's.
func (a *Archive) ScratchKey() string { return a.Prefix + "yarder-scratch-" + rand.Text() }
