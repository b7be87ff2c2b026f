package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// filesAtOnce is how many files are downloaded side by side.
	filesAtOnce = 32
	// progressInterval is how often a long load says how far it has come.
	progressInterval = 2 * time.Second
)

// loadFrom makes the catalog from one snapshot. If it fails, it leaves no file at path.
func (s *Source) loadFrom(ctx context.Context, path string, snapshot Snapshot, target Target) (c *catalog.Catalog, state State, err error) {
	defer func() {
		if err != nil {
			err = errors.Join(err, Discard(c, path))
			c = nil
		}
	}()

	s.log.Info("reading a snapshot", "key", snapshot.Key)
	packed, err := s.downloadToFile(ctx, snapshot.Key, filepath.Dir(path))
	if err != nil {
		return nil, state, err
	}
	defer packed.Close()

	state = State{Snapshot: snapshot, Header: Header{Time: snapshot.Time.UnixMilli()}}
	if snapshot.IsVersion1 {
		c, err = openVersion1(ctx, packed, path)
		return c, state, err
	}

	c, err = catalog.OpenSQLite(ctx, path)
	if err != nil {
		return nil, state, err
	}
	err = c.Load(ctx, func(apply func(catalog.Rows) error) (err error) {
		state.Header, err = decodeAndApply(packed, apply)
		if err != nil || target.Snapshot != "" {
			return err
		}
		return s.applyFiles(ctx, &state, target.At, apply)
	})
	if err != nil {
		return c, state, err
	}
	return c, state, c.MarkLoaded(ctx)
}

// Discard closes a catalog that Load has made, unless it is nil, and removes its files.
func Discard(c *catalog.Catalog, path string) (err error) {
	if c != nil {
		err = c.Close()
	}
	for _, suffix := range []string{"", "-wal", "-shm"} {
		err = errors.Join(err, os.RemoveAll(path+suffix))
	}
	return err
}

// downloadToFile returns an object in a file that has been unlinked. The caller must close it.
func (s *Source) downloadToFile(ctx context.Context, key, dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "snapshot-")
	if err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())

	err = s.retrier.Read(ctx, s.bucket, key, s.log, func(object io.Reader) error {
		// Each try writes from the start of the file, and leaves the file's own position there.
		_, err := io.Copy(io.NewOffsetWriter(file, 0), object)
		return err
	})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// decodeAndApply goes through content twice, so that nothing of a damaged object is applied.
func decodeAndApply(content io.ReadSeeker, apply func(catalog.Rows) error) (Header, error) {
	if _, err := check(content); err != nil {
		return Header{}, err
	}
	if _, err := content.Seek(0, io.SeekStart); err != nil {
		return Header{}, err
	}
	return decode(content, apply)
}

// check reads a file or a snapshot to its end. Damage is an error of the class store.Corrupt.
func check(content io.Reader) (Header, error) {
	header, err := decode(content, func(catalog.Rows) error { return nil })
	if err != nil && !errors.Is(err, errNewerFormat) {
		return header, store.Errorf(store.Corrupt, "it is damaged: %w", err)
	}
	return header, err
}

// openVersion1 unpacks a copy of a SQLite file, and migrates it.
func openVersion1(ctx context.Context, packed io.ReadSeeker, path string) (*catalog.Catalog, error) {
	// The first pass tells damage from a failure of the disk.
	size, err := unpack(io.Discard, packed)
	if err == nil && size == 0 {
		// SQLite would open an empty file as a new catalog.
		err = errors.New("it is empty")
	}
	if err != nil {
		return nil, store.Errorf(store.Corrupt, "it is damaged: %w", err)
	}

	plain, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	_, err = unpack(plain, packed)
	if err := errors.Join(err, plain.Sync(), plain.Close()); err != nil {
		return nil, err
	}

	c, err := catalog.OpenSQLite(ctx, path)
	if err != nil {
		return nil, err
	}
	return c, c.MarkLoaded(ctx)
}

func unpack(to io.Writer, packed io.ReadSeeker) (size int64, err error) {
	if _, err := packed.Seek(0, io.SeekStart); err != nil {
		return 0, err
	}
	decoder, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return 0, err
	}
	defer decoder.Close()
	return io.Copy(to, decoder)
}

// A loadedFile has been downloaded and checked, unless err is set.
type loadedFile struct {
	number int64
	header Header
	data   []byte
	err    error
}

// applyFiles advances a state by the files that follow it, up to the time at unless that is zero.
func (s *Source) applyFiles(ctx context.Context, state *State, at time.Time, apply func(catalog.Rows) error) error {
	first, _ := slices.BinarySearch(s.files, state.Header.Number+1)
	later := s.files[first:]
	progress := rate.Sometimes{Interval: progressInterval}

	for numbers := range slices.Chunk(later, filesAtOnce) {
		progress.Do(func() { s.log.Info("reading the journal", "filesRead", state.Files, "files", len(later)) })
		for _, file := range s.loadFiles(ctx, numbers) {
			problem, isDamage := problemOf(FileKey(file.number), file.err)
			switch {
			case file.number != state.Header.Number+1:
				state.Problems = append(state.Problems, gapBefore(file.number, state.Header.Number+1))
				return nil
			case isDamage:
				state.Problems = append(state.Problems, problem)
				return nil
			case file.err != nil:
				return fmt.Errorf("%s: %w", FileKey(file.number), file.err)
			case !follows(file.header, state.Header):
				state.Problems = append(state.Problems, Problem{Key: FileKey(file.number), Cause: "it does not follow the file before it"})
				return nil
			case !at.IsZero() && file.header.LastChange > at.UnixMilli():
				return nil
			}

			if _, err := decode(bytes.NewReader(file.data), apply); err != nil {
				return fmt.Errorf("apply %s: %w", FileKey(file.number), err)
			}
			state.Header = file.header
			state.Files++
		}
	}
	return nil
}

func follows(next, previous Header) bool {
	return next.Cluster == previous.Cluster && next.Number == previous.Number+1 && next.PreviousTime == previous.Time
}

func gapBefore(found, wanted int64) Problem {
	return Problem{Key: FileKey(wanted), Missing: true, Cause: fmt.Sprintf("it is missing, and the next file is %s", FileKey(found))}
}

func (s *Source) loadFiles(ctx context.Context, numbers []int64) []loadedFile {
	files := make([]loadedFile, len(numbers))
	var downloads errgroup.Group
	for i, number := range numbers {
		file := &files[i]
		file.number = number
		downloads.Go(func() error {
			file.err = s.retrier.Read(ctx, s.bucket, FileKey(number), s.log, func(object io.Reader) (err error) {
				file.data, err = io.ReadAll(object)
				return err
			})
			if file.err == nil {
				file.header, file.err = check(bytes.NewReader(file.data))
			}
			return nil
		})
	}
	_ = downloads.Wait() // Each file keeps its own error.
	return files
}
