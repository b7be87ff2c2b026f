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
	byID map[string]trackedUpload[T]
}

type trackedUpload[T any] struct {
	upload store.Upload
	state  T
	begun  time.Time
}

// maxUploadAge is how long Google and Azure keep an unfinished upload.
const maxUploadAge = 7 * 24 * time.Hour

// Add gives an upload its id, and keeps the store's state for it.
func (us *Uploads[T]) Add(u store.Upload, state T) store.Upload {
	us.mu.Lock()
	defer us.mu.Unlock()
	if us.byID == nil {
		us.byID = map[string]trackedUpload[T]{}
	}
	// Old uploads are dropped here, because nobody removes one whose Complete succeeded but lost its reply.
	maps.DeleteFunc(us.byID, func(_ string, tracked trackedUpload[T]) bool {
		return time.Since(tracked.begun) > maxUploadAge
	})

	u.ID = rand.Text()
	us.byID[u.ID] = trackedUpload[T]{upload: u, state: state, begun: time.Now()}
	return u
}

// Get returns an upload's state. It fails with UploadGone if the upload was removed, or an earlier process began it.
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
