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
	// diskFolder is all that a Disk touches in its directory. Its name holds the format's version:
	// a file for each key, with the value and then a CRC32C of the key and the value.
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
	d := &Disk{dir: filepath.Join(dir, diskFolder), limit: limit, log: log, files: map[string]*list.Element{}}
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
		d.note(info.Name(), info.Size())
	}
	return d, nil
}

func diskSum(key string, value []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.Checksum([]byte(key), store.Castagnoli), store.Castagnoli, value))
}

// Get returns a value of the given size, or nil. A key must be fit to name a file.
func (d *Disk) Get(key string, size int64) []byte {
	if d == nil {
		return nil
	}
	d.mu.Lock()
	place := d.files[key]
	if place != nil {
		d.recent.MoveToFront(place)
	}
	d.mu.Unlock()
	if place == nil {
		return nil
	}
	data := make([]byte, size+crc32.Size)
	file, err := os.Open(filepath.Join(d.dir, key))
	if err == nil {
		_, err = file.ReadAt(data, 0)
		err = errors.Join(err, file.Close())
	}
	if err != nil || !slices.Equal(data[size:], diskSum(key, data[:size])) {
		d.Remove(key)
		return nil
	}
	return data[:size]
}

// Put keeps a value if it can. Nothing is synced, since a torn file fails its checksum.
func (d *Disk) Put(key string, value []byte) {
	if d == nil {
		return
	}
	d.mu.Lock()
	skip := d.files[key] != nil || time.Since(d.failedAt) < writePause || int64(len(value))+diskOverhead > d.limit
	d.mu.Unlock()
	if skip {
		return
	}
	path := filepath.Join(d.dir, key)
	err := writeFile(path, value, diskSum(key, value))
	if err == nil {
		d.note(key, int64(len(value)+crc32.Size))
		return
	}
	_ = os.Remove(path) // there may be no file
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.failedAt) >= writePause {
		d.failedAt = time.Now()
		d.log.Warn(fmt.Sprintf("cannot write to the disk cache, so it takes nothing for %s; reads go to the store", writePause), "cause", err)
	}
}

func writeFile(path string, pieces ...[]byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	for i := 0; i < len(pieces) && err == nil; i++ {
		_, err = file.Write(pieces[i])
	}
	return errors.Join(err, file.Close())
}

// note counts a file in, and deletes the oldest that no longer fit.
func (d *Disk) note(key string, size int64) {
	var evicted []string
	d.mu.Lock()
	if d.files[key] == nil {
		d.files[key], d.size = d.recent.PushFront(diskFile{key, size}), d.size+size+diskOverhead
	}
	for d.size > d.limit {
		oldest := d.recent.Back().Value.(diskFile).key
		d.drop(oldest)
		evicted = append(evicted, oldest)
	}
	d.mu.Unlock()
	for _, key := range evicted {
		_ = os.Remove(filepath.Join(d.dir, key)) // at worst the next start finds it
	}
}

func (d *Disk) drop(key string) {
	if place := d.files[key]; place != nil {
		d.size -= d.recent.Remove(place).(diskFile).size + diskOverhead
		delete(d.files, key)
	}
}

// Remove drops a key.
func (d *Disk) Remove(key string) {
	if d == nil {
		return
	}
	d.mu.Lock()
	d.drop(key)
	d.mu.Unlock()
	_ = os.Remove(filepath.Join(d.dir, key)) // there may be no file
}

// Cached returns the bytes that it holds, and may hold.
func (d *Disk) Cached() (used, room int64) {
	if d == nil {
		return 0, 0
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.size, d.limit
}
