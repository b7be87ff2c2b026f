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

func (b *Bucket) staging() string { return filepath.Join(b.root, stagingName) }

func stagedPrefix(key string) string {
	sum := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%x.", sum[:16])
}

func (b *Bucket) staged(u store.Upload) string {
	return filepath.Join(b.staging(), stagedPrefix(u.Key)+filepath.Base(u.ID))
}

// inDir runs fn once dir exists. It never makes the root, whose absence means
// that the store is not mounted.
func (b *Bucket) inDir(dir string, fn func() error) (err error) {
	for range raceAttempts {
		if err = b.mkdirs(dir); err == nil {
			err = fn()
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return err
}

func (b *Bucket) mkdirs(dir string) error {
	if dir == b.root {
		return nil
	}
	err := os.Mkdir(dir, 0o777)
	if errors.Is(err, fs.ErrNotExist) {
		if err = b.mkdirs(filepath.Dir(dir)); err == nil {
			err = os.Mkdir(dir, 0o777)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// Put implements store.Bucket.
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
		_ = b.AbortUpload(ctx, u) // the first failure is the one to report
	}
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
	err := b.inDir(b.staging(), func() error { return os.WriteFile(b.staged(u), nil, 0o666) })
	return u, b.classify(err, store.Transient)
}

// writeLocks make the parts of one upload take turns. The kernel would too, but it spins while they wait.
var writeLocks [64]sync.Mutex

type inTurn struct {
	io.Writer
	turn *sync.Mutex
}

func (w inTurn) Write(p []byte) (int, error) {
	w.turn.Lock()
	defer w.turn.Unlock()
	return w.Writer.Write(p)
}

// PutPart implements store.Bucket. Each part is synced by itself, so that a
// failed sync is repaired by writing that part again.
func (b *Bucket) PutPart(ctx context.Context, u store.Upload, number int, offset int64, body store.Body) (store.Part, error) {
	file, err := os.OpenFile(b.staged(u), os.O_WRONLY, 0)
	if err != nil {
		return store.Part{}, b.classify(err, store.UploadGone)
	}
	sum := crc32.New(store.Castagnoli)
	to := inTurn{io.NewOffsetWriter(file, offset), &writeLocks[crc32.ChecksumIEEE([]byte(u.ID))%uint32(len(writeLocks))]}
	_, err = io.CopyBuffer(io.MultiWriter(sum, to), store.Outgoing(ctx, body.Open()), make([]byte, max(1, min(body.Size, store.MaxSend))))
	if err == nil && sum.Sum32() != body.CRC32C {
		err = store.Errorf(store.Corrupt, "the bytes written do not match their checksum")
	}
	if err == nil {
		err = file.Sync()
	}
	return store.Part{Number: number, Size: body.Size}, b.classify(errors.Join(err, file.Close()), store.UploadGone)
}

// ProbeUpload implements store.Bucket.
func (b *Bucket) ProbeUpload(_ context.Context, u store.Upload, _ bool) error {
	_, err := os.Stat(b.staged(u))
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
	info, err := os.Stat(b.staged(u))
	if err == nil && info.Size() != size {
		err = store.Errorf(store.UploadGone, "the upload holds %d bytes, not %d", info.Size(), size)
	}
	if err == nil {
		err = b.inDir(filepath.Dir(path), func() error { return os.Rename(b.staged(u), path) })
	}
	// Another writer may have made these directories and not synced them yet.
	for dir := path; err == nil && dir != b.root; {
		dir = filepath.Dir(dir)
		err = SyncDir(dir)
	}
	b.pruneStaging()
	return b.classify(err, store.UploadGone)
}

// AbortUpload implements store.Bucket.
func (b *Bucket) AbortUpload(_ context.Context, u store.Upload) error {
	err := b.classify(os.Remove(b.staged(u)), store.UploadGone)
	b.pruneStaging()
	if store.ClassOf(err) == store.UploadGone {
		return nil
	}
	return err
}

// pruneStaging removes the staging directory unless it is in use.
func (b *Bucket) pruneStaging() { _ = syscall.Rmdir(b.staging()) }

// ListUploads implements store.Bucket.
func (b *Bucket) ListUploads(_ context.Context, key string) ([]store.Upload, error) {
	entries, err := os.ReadDir(b.staging())
	if err = b.classify(err, store.NotFound); err != nil && store.ClassOf(err) != store.NotFound {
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
