package web

import (
	"crypto/rand"
	"maps"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// Uploads holds, in memory, the unfinished uploads of a store that can neither list
// them nor name them without giving a secret away. Its zero value is empty.
type Uploads[T any] struct {
	mu   sync.Mutex
	byID map[string]held[T]
}

type held[T any] struct {
	upload store.Upload
	state  T
	begun  time.Time
}

// life is how long Google and Azure keep an unfinished upload.
const life = 7 * 24 * time.Hour

// Add gives an upload its id.
func (us *Uploads[T]) Add(u store.Upload, state T) store.Upload {
	us.mu.Lock()
	defer us.mu.Unlock()
	if u.ID = rand.Text(); us.byID == nil {
		us.byID = map[string]held[T]{}
	}
	// One that was completed though its reply was lost is never removed.
	maps.DeleteFunc(us.byID, func(_ string, h held[T]) bool { return time.Since(h.begun) > life })
	us.byID[u.ID] = held[T]{u, state, time.Now()}
	return u
}

// Get fails with UploadGone for an upload that has been removed, or that an earlier process began.
func (us *Uploads[T]) Get(u store.Upload) (state T, err error) {
	us.mu.Lock()
	defer us.mu.Unlock()
	found, ok := us.byID[u.ID]
	if !ok {
		return state, store.Errorf(store.UploadGone, "the upload has ended")
	}
	return found.state, nil
}

// Remove forgets an upload.
func (us *Uploads[T]) Remove(u store.Upload) {
	us.mu.Lock()
	defer us.mu.Unlock()
	delete(us.byID, u.ID)
}

// Of returns the uploads of a key.
func (us *Uploads[T]) Of(key string) (uploads []store.Upload) {
	us.mu.Lock()
	defer us.mu.Unlock()
	for _, found := range us.byID {
		if found.upload.Key == key {
			uploads = append(uploads, found.upload)
		}
	}
	return uploads
}
