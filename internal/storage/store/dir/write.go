package dir

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// stagingName is the directory, in the root, of objects still being written.
// Each is one file named for its key's hash and its upload id.
const stagingName = ".yarder-uploads"

// raceAttempts bounds how often a write makes its directory again after someone
// has pruned it for being empty.
const raceAttempts = 50

func (b *Bucket) stagingDir() string { return filepath.Join(b.root, stagingName) }

// stagedPrefix returns how the names of all staged files of key begin.
func stagedPrefix(key string) string {
	sum := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%x.", sum[:16])
}

// stagedPath returns the path of the file that holds an upload's parts.
func (b *Bucket) stagedPath(u store.Upload) string {
	return filepath.Join(b.stagingDir(), stagedPrefix(u.Key)+filepath.Base(u.ID))
}

// inDir runs fn once dir exists. It never makes the root, whose absence means
// that the store is not mounted.
func (b *Bucket) inDir(dir string, fn func() error) (err error) {
	for range raceAttempts {
		err = b.mkdirs(dir)
		if err == nil {
			err = fn()
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return err
}

// mkdirs is os.MkdirAll for the directories below the root.
func (b *Bucket) mkdirs(dir string) error {
	if dir == b.root {
		return nil
	}
	err := os.Mkdir(dir, 0o777)
	if errors.Is(err, fs.ErrNotExist) {
		err = b.mkdirs(filepath.Dir(dir))
		if err == nil {
			err = os.Mkdir(dir, 0o777)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// Put implements store.Bucket, as an upload of one part.
func (b *Bucket) Put(ctx context.Context, key string, body store.Body) error {
	u, err := b.CreateUpload(ctx, key, "")
	if err != nil {
		return err
	}
	part, err := b.PutPart(ctx, u, 1, 0, body)
	if err == nil {
		err = b.CompleteUpload(ctx, u, []store.Part{part})
	}
	if err != nil {
		_ = b.AbortUpload(ctx, u) // The first failure is the one to report.
	}
	// The caller knows of no upload. To it, a staged file that has vanished is a reason to repeat the Put.
	if store.ClassOf(err) == store.UploadGone {
		return &store.Error{Class: store.Transient, Err: err}
	}
	return err
}

// CreateUpload implements store.Bucket.
func (b *Bucket) CreateUpload(_ context.Context, key, _ string) (store.Upload, error) {
	if _, err := b.path(key); err != nil {
		return store.Upload{}, err
	}
	u := store.Upload{Key: key, ID: rand.Text()}
	err := b.inDir(b.stagingDir(), func() error { return os.WriteFile(b.stagedPath(u), nil, 0o666) })
	return u, b.classify(err, store.Transient)
}

// writeLocks make the parts of one upload take turns at its file. The kernel would make them do so too, but it spins
// while they wait.
var writeLocks [64]sync.Mutex

func writeLockOf(u store.Upload) *sync.Mutex {
	hash := crc32.ChecksumIEEE([]byte(u.ID))
	return &writeLocks[hash%uint32(len(writeLocks))]
}

type lockedWriter struct {
	writer io.Writer
	lock   *sync.Mutex
}

func (w lockedWriter) Write(p []byte) (int, error) {
	w.lock.Lock()
	defer w.lock.Unlock()
	return w.writer.Write(p)
}

// PutPart implements store.Bucket. Each part is synced by itself, so that a
// failed sync is repaired by writing that part again.
func (b *Bucket) PutPart(ctx context.Context, u store.Upload, number int, offset int64, body store.Body) (store.Part, error) {
	file, err := os.OpenFile(b.stagedPath(u), os.O_WRONLY, 0)
	if err != nil {
		return store.Part{}, b.classify(err, store.UploadGone)
	}

	sum := crc32.New(store.Castagnoli)
	writer := lockedWriter{writer: io.NewOffsetWriter(file, offset), lock: writeLockOf(u)}
	buf := make([]byte, max(1, min(body.Size, store.MaxSend)))
	_, err = io.CopyBuffer(io.MultiWriter(sum, writer), store.Outgoing(ctx, body.Open()), buf)
	if err == nil && sum.Sum32() != body.CRC32C {
		err = store.Errorf(store.Corrupt, "the bytes written do not match their checksum")
	}
	if err == nil {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	return store.Part{Number: number, Size: body.Size}, b.classify(err, store.UploadGone)
}

// ProbeUpload implements store.Bucket.
func (b *Bucket) ProbeUpload(_ context.Context, u store.Upload, _ bool) error {
	_, err := os.Stat(b.stagedPath(u))
	return b.classify(err, store.UploadGone)
}

// CompleteUpload implements store.Bucket.
func (b *Bucket) CompleteUpload(_ context.Context, u store.Upload, parts []store.Part) error {
	path, err := b.path(u.Key)
	if err != nil {
		return err
	}
	var size int64
	for _, part := range parts {
		size += part.Size
	}

	err = b.moveIntoPlace(b.stagedPath(u), path, size)
	b.pruneStaging()
	return b.classify(err, store.UploadGone)
}

// moveIntoPlace renames a staged file, which must have the given size, to path, and makes the new name durable.
func (b *Bucket) moveIntoPlace(staged, path string, size int64) error {
	info, err := os.Stat(staged)
	if err != nil {
		return err
	}
	if info.Size() != size {
		return store.Errorf(store.UploadGone, "the upload holds %d bytes, not %d", info.Size(), size)
	}
	err = b.inDir(filepath.Dir(path), func() error { return os.Rename(staged, path) })
	if err != nil {
		return err
	}

	// Every directory up to the root is synced, because another writer may have made it and not synced it yet.
	dir := path
	for dir != b.root {
		dir = filepath.Dir(dir)
		if err := SyncDir(dir); err != nil {
			return err
		}
	}
	return nil
}

// AbortUpload implements store.Bucket.
func (b *Bucket) AbortUpload(_ context.Context, u store.Upload) error {
	err := b.classify(os.Remove(b.stagedPath(u)), store.UploadGone)
	b.pruneStaging()
	if store.ClassOf(err) == store.UploadGone {
		return nil
	}
	return err
}

// pruneStaging removes the staging directory unless it is in use.
func (b *Bucket) pruneStaging() { _ = syscall.Rmdir(b.stagingDir()) }

// ListUploads implements store.Bucket.
func (b *Bucket) ListUploads(_ context.Context, key string) ([]store.Upload, error) {
	entries, err := os.ReadDir(b.stagingDir())
	if err := b.classifyUnlessMissing(err); err != nil {
		return nil, err
	}

	var uploads []store.Upload
	prefix := stagedPrefix(key)
	for _, entry := range entries {
		if id, ok := strings.CutPrefix(entry.Name(), prefix); ok {
			uploads = append(uploads, store.Upload{Key: key, ID: id})
		}
	}
	return uploads, nil
}
