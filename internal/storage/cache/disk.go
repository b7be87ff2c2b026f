package cache

import (
	"container/list"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// diskFolder is the only thing that a Disk touches in its directory. Its name holds the version of the format.
	// In this version each key has a file, which holds the value and then a CRC32C of the key and the value.
	diskFolder = "yarder-cache-v1"
	// diskOverhead is what a file is taken to cost beyond its bytes.
	diskOverhead = 4096
	// writePause is how long nothing is written after a write has failed.
	writePause = time.Minute
)

// A Disk is a cache in files, which outlasts its process. It is only ever a hint:
// what it cannot write it skips, and what it cannot verify it does not have.
// A nil *Disk holds nothing.
type Disk struct {
	dir   string
	limit int64
	log   *slog.Logger

	mu       sync.Mutex
	files    map[string]*list.Element
	recent   list.List // of diskFile, the most recent first
	size     int64
	failedAt time.Time
}

type diskFile struct {
	key  string
	size int64
}

// OpenDisk returns a cache of up to limit bytes, with what an earlier one left in dir.
func OpenDisk(dir string, limit int64, log *slog.Logger) (*Disk, error) {
	d := &Disk{
		dir:   filepath.Join(dir, diskFolder),
		limit: limit,
		log:   log,
		files: map[string]*list.Element{},
	}
	if err := os.MkdirAll(d.dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(d.dir)
	if err != nil {
		return nil, err
	}

	var found []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			found = append(found, info)
		}
	}
	slices.SortFunc(found, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for _, info := range found {
		d.track(info.Name(), info.Size())
	}
	return d, nil
}

// diskChecksum returns the bytes that end a file. They cover the key too, so that a file under a wrong name fails.
func diskChecksum(key string, value []byte) []byte {
	crc := crc32.Checksum([]byte(key), store.Castagnoli)
	crc = crc32.Update(crc, store.Castagnoli, value)
	return binary.BigEndian.AppendUint32(nil, crc)
}

// Get returns a value of the given size, or nil. A key must be fit to name a file.
func (d *Disk) Get(key string, size int64) []byte {
	if d == nil || !d.touch(key) {
		return nil
	}

	data := make([]byte, size+crc32.Size)
	err := readFile(filepath.Join(d.dir, key), data)
	value, checksum := data[:size], data[size:]
	if err != nil || !slices.Equal(checksum, diskChecksum(key, value)) {
		d.Remove(key)
		return nil
	}
	return value
}

// touch marks key as the most recently used, and reports whether the cache has it.
func (d *Disk) touch(key string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	element := d.files[key]
	if element == nil {
		return false
	}
	d.recent.MoveToFront(element)
	return true
}

// Put keeps a value if it can. Nothing is synced, since a torn file fails its checksum.
func (d *Disk) Put(key string, value []byte) {
	if d == nil || !d.admits(key, int64(len(value))) {
		return
	}

	path := filepath.Join(d.dir, key)
	if err := writeFile(path, value, diskChecksum(key, value)); err != nil {
		_ = os.Remove(path) // There may be no file.
		d.pauseWrites(err)
		return
	}
	d.track(key, int64(len(value)+crc32.Size))
}

// admits reports whether a value should be written now.
func (d *Disk) admits(key string, size int64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	isNew := d.files[key] == nil
	paused := time.Since(d.failedAt) < writePause
	fits := size+diskOverhead <= d.limit
	return isNew && !paused && fits
}

func (d *Disk) pauseWrites(cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.failedAt) < writePause {
		return
	}
	d.failedAt = time.Now()
	message := fmt.Sprintf("cannot write to the disk cache, so it takes nothing for %s; reads go to the store", writePause)
	d.log.Warn(message, "cause", cause)
}

// readFile fills data from the start of a file.
func readFile(path string, data []byte) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	_, err = file.ReadAt(data, 0)
	return errors.Join(err, file.Close())
}

func writeFile(path string, value, checksum []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(value)
	if err == nil {
		_, err = file.Write(checksum)
	}
	return errors.Join(err, file.Close())
}

// track counts a file toward the limit, and deletes the oldest files that no longer fit.
func (d *Disk) track(key string, size int64) {
	var evicted []string
	d.mu.Lock()
	if d.files[key] == nil {
		d.files[key] = d.recent.PushFront(diskFile{key: key, size: size})
		d.size += size + diskOverhead
	}
	for d.size > d.limit {
		oldest := d.recent.Back().Value.(diskFile).key
		d.drop(oldest)
		evicted = append(evicted, oldest)
	}
	d.mu.Unlock()

	for _, key := range evicted {
		_ = os.Remove(filepath.Join(d.dir, key)) // If this fails, the next start counts the file again.
	}
}

// drop stops counting a file. The caller holds the lock.
func (d *Disk) drop(key string) {
	element := d.files[key]
	if element == nil {
		return
	}
	file := d.recent.Remove(element).(diskFile)
	d.size -= file.size + diskOverhead
	delete(d.files, key)
}

// Remove drops a key.
func (d *Disk) Remove(key string) {
	if d == nil {
		return
	}
	d.mu.Lock()
	d.drop(key)
	d.mu.Unlock()
	_ = os.Remove(filepath.Join(d.dir, key)) // There may be no file.
}

// Cached returns how many bytes the cache holds, and its limit.
func (d *Disk) Cached() (used, room int64) {
	if d == nil {
		return 0, 0
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.size, d.limit
}
