package warehouse

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/parquet"

	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// keyPrefix is where all tables are, under the broker's prefix.
const keyPrefix = "tables/"

// MaxReadBytes is the size of the largest file that is read whole: a metadata file, a manifest list or a manifest.
const MaxReadBytes = 128 << 20

const (
	readTimeout  = 2 * time.Minute
	writeTimeout = 15 * time.Minute
	// deletesPerCheck bounds how many files are deleted on the word of one call of MayDelete.
	deletesPerCheck = 1000
)

// FilesOptions configure Files.
type FilesOptions struct {
	Place  Place
	Bucket store.Bucket
	// Engine is nil for a broker that never writes to its bucket.
	Engine *upload.Engine
	// MayDelete fails unless the bucket is still this catalog's.
	MayDelete func(context.Context) error
	Log       *slog.Logger
}

// Files reads and writes the files of tables, by their absolute locations. It is safe for concurrent use.
// Every method fails with ErrElsewhere for a location that is not under the broker's tables/.
type Files struct {
	options FilesOptions
	reads   *retry.Retrier
}

// NewFiles sends no request.
func NewFiles(options FilesOptions) *Files {
	return &Files{options: options, reads: retry.New(retry.Policy{Total: readTimeout})}
}

// Place returns where the files are.
func (f *Files) Place() Place { return f.options.Place }

// Key returns the key of a location, relative to the broker's prefix.
func (f *Files) Key(location string) (string, error) {
	root := f.locationOf(keyPrefix)
	rest, isUnder := strings.CutPrefix(location, root)
	if !isUnder {
		return "", fmt.Errorf("%.300s: %w, which are in %s; Iceberg's locations are absolute, so a table that was written "+
			"elsewhere must be dropped, or the topic given another namespace", location, ErrElsewhere, root)
	}
	// A directory, and some proxies in front of stores, would resolve these.
	for element := range strings.SplitSeq(rest, "/") {
		if element == "" || element == "." || element == ".." {
			return "", fmt.Errorf("%.300s: %w, since its path has the element %q", location, ErrElsewhere, element)
		}
	}
	return keyPrefix + rest, nil
}

// TableKey is Key for a table's own location. It refuses a directory that may hold other tables, or lie inside one.
func (f *Files) TableKey(location string) (string, error) {
	key, err := f.Key(location)
	if err == nil && strings.Count(key, "/") != 2 {
		return "", fmt.Errorf("%.300s: %w, each of which is in %sNAMESPACE/TABLE", location, ErrElsewhere, f.locationOf(keyPrefix))
	}
	return key, err
}

func (f *Files) locationOf(key string) string { return f.options.Place.Root + "/" + key }

// newTableLocation has a random part, so that a table shares no directory with a dropped one of the same name.
func (f *Files) newTableLocation(name Name) string {
	const randomLength = 12
	random := strings.ToLower(rand.Text()[:randomLength])
	return f.locationOf(keyPrefix + pathElement(name.Namespace) + "/" + pathElement(name.Table) + "-" + random)
}

// pathElement turns a name into one that needs no escaping in a URL, and that a file system can hold.
func pathElement(name string) string {
	const maxLength = 128
	element := []byte(name[:min(len(name), maxLength)])
	for i, c := range element {
		isAlphanumeric := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		isPlain := isAlphanumeric || c == '-' || c == '~' || (c == '.' && i > 0)
		if !isPlain {
			element[i] = '_'
		}
	}
	return string(element)
}

// Write uploads a file. After an error it may exist, or appear later.
func (f *Files) Write(ctx context.Context, location string, src upload.File) error {
	key, err := f.writableKey(location)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	_, err = f.options.Engine.Upload(ctx, f.options.Log, key, src)
	return err
}

func (f *Files) writableKey(location string) (string, error) {
	if f.options.Engine == nil {
		return "", fmt.Errorf("%s cannot be changed, since this broker only reads its bucket", location)
	}
	return f.Key(location)
}

// Read returns a whole file of at most MaxReadBytes. The error for a missing one has the class store.NotFound.
func (f *Files) Read(ctx context.Context, location string) ([]byte, error) {
	key, err := f.Key(location)
	if err != nil {
		return nil, err
	}
	var data []byte
	err = f.get(ctx, key, 0, store.ToEnd, func(object *store.Object) error {
		if object.Length > MaxReadBytes {
			return store.Errorf(store.Permanent, "it has %d bytes, and the limit is %d", object.Length, MaxReadBytes)
		}
		data = make([]byte, object.Length)
		_, err := io.ReadFull(object, data)
		return err
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}

func (f *Files) get(ctx context.Context, key string, offset, length int64, consume func(*store.Object) error) error {
	send := func(ctx context.Context) error {
		object, err := f.options.Bucket.Get(ctx, key, offset, length)
		if err != nil {
			return err
		}
		defer object.Close()
		return consume(object)
	}
	return f.reads.Do(ctx, retry.Request{What: "read " + key, Log: f.options.Log, Send: send})
}

// Open returns a reader of a file of the given size. Each read is one request, and fails if the file has another size.
func (f *Files) Open(ctx context.Context, location string, size int64) parquet.ReaderAtSeeker {
	return io.NewSectionReader(rangeReader{ctx: ctx, files: f, location: location, size: size}, 0, size)
}

// A rangeReader relies on the io.SectionReader around it to keep reads within size.
type rangeReader struct {
	ctx      context.Context
	files    *Files
	location string
	size     int64
}

func (r rangeReader) ReadAt(p []byte, offset int64) (int, error) {
	key, err := r.files.Key(r.location)
	if err != nil || len(p) == 0 {
		return 0, err
	}
	err = r.files.get(r.ctx, key, offset, int64(len(p)), func(object *store.Object) error {
		if object.Size != r.size {
			return store.Errorf(store.Permanent, "it has %d bytes, and the table says %d", object.Size, r.size)
		}
		_, err := io.ReadFull(object, p)
		return err
	})
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

// Walk visits every file under a directory, in no order, until visit fails.
func (f *Files) Walk(ctx context.Context, directory string, visit func(location string, info store.Info) error) error {
	key, err := f.Key(strings.TrimSuffix(directory, "/"))
	if err != nil {
		return err
	}

	var visitErr error
	send := func(ctx context.Context, request func(context.Context) error) error {
		if visitErr != nil {
			return visitErr
		}
		return f.reads.Do(ctx, retry.Request{What: "list " + key, Log: f.options.Log, Send: request})
	}
	err = store.Walk(ctx, f.options.Bucket, key+"/", send, func(page []store.Info) {
		for _, info := range page {
			if visitErr == nil {
				visitErr = visit(f.locationOf(info.Key), info)
			}
		}
	})
	if visitErr != nil {
		return visitErr
	}
	return err
}

// Delete removes files, for as long as the bucket is this catalog's. It removes none if any is elsewhere.
// A delete that fails is not finished later, so the caller decides anew whether it still may.
func (f *Files) Delete(ctx context.Context, locations []string) error {
	keys := make([]string, len(locations))
	for i, location := range locations {
		key, err := f.writableKey(location)
		if err != nil {
			return err
		}
		keys[i] = key
	}

	for batch := range slices.Chunk(keys, deletesPerCheck) {
		if err := f.options.MayDelete(ctx); err != nil {
			return err
		}
		if err := f.deleteKeys(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

func (f *Files) deleteKeys(ctx context.Context, keys []string) error {
	engine := f.options.Engine
	for batch := range slices.Chunk(keys, engine.MaxDeleteMany()) {
		gone := map[string]bool{}
		if len(batch) > 1 {
			// What this request leaves is deleted one by one below, which reports the cause if it lasts.
			deleted, _ := engine.TryDeleteMany(ctx, batch)
			for _, key := range deleted {
				gone[key] = true
			}
		}
		for _, key := range batch {
			if gone[key] {
				continue
			}
			if err := engine.TryDelete(ctx, f.options.Log, key); err != nil {
				return err
			}
		}
	}
	return nil
}
