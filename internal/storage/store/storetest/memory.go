package storetest

import (
	"bytes"
	"cmp"
	"context"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// A Call describes a request to a Memory. Op is the method's name.
type Call struct {
	Op, Key, UploadID string
	Part              int
	// Offset and Length are the range of a Get.
	Offset, Length int64
}

// A Fault intercepts a request. Calling do carries the request out, so a Fault can fail it,
// delay it, or let it succeed and then lose the reply.
type Fault func(ctx context.Context, c Call, do func() error) error

// Memory is a Bucket that touches neither disk nor network, so that it works on synctest's clock.
type Memory struct {
	mu      sync.Mutex
	fault   Fault
	calls   []Call
	objects map[string]memoryObject
	uploads map[string]*memoryUpload
}

type memoryObject struct {
	data  []byte
	token string
}

type memoryUpload struct {
	key, token string
	parts      map[int][]byte
}

// NewMemory returns an empty Memory.
func NewMemory() *Memory {
	return &Memory{objects: map[string]memoryObject{}, uploads: map[string]*memoryUpload{}}
}

// SetFault replaces the Fault that every request goes through. With nil, requests are served normally.
func (m *Memory) SetFault(fault Fault) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fault = fault
}

// Calls returns the requests so far of the given kinds.
func (m *Memory) Calls(ops ...string) []Call {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.calls), func(c Call) bool { return !slices.Contains(ops, c.Op) })
}

// Objects returns the content of the bucket, which the caller must not change.
func (m *Memory) Objects() map[string][]byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	objects := map[string][]byte{}
	for key, object := range m.objects {
		objects[key] = object.data
	}
	return objects
}

// Set writes an object directly, without recording a Call or passing through the Fault.
func (m *Memory) Set(key string, data []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.objects[key] = memoryObject{data: data}
}

// Uploads returns the ids of unfinished uploads.
func (m *Memory) Uploads() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.uploads))
}

// Forget drops an upload without telling its owner, as a store that has lost it would.
func (m *Memory) Forget(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.uploads, id)
}

// serve passes a request through the fault. do gets the body's bytes, and runs under the lock.
func (m *Memory) serve(ctx context.Context, c Call, body *store.Body, do func(data []byte) error) error {
	if ctx.Err() != nil {
		return &store.Error{Class: store.Transient, Err: context.Cause(ctx)}
	}
	m.mu.Lock()
	m.calls = append(m.calls, c)
	fault := m.fault
	m.mu.Unlock()

	var data []byte
	if body != nil {
		var err error
		data, err = io.ReadAll(store.Outgoing(ctx, body.Open()))
		if err != nil {
			return &store.Error{Class: store.Transient, Err: err}
		}
		if crc32.Checksum(data, store.Castagnoli) != body.CRC32C {
			return store.Errorf(store.Corrupt, "wrong checksum")
		}
	}

	locked := func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		return do(data)
	}
	if fault == nil {
		return locked()
	}
	return fault(ctx, c, locked)
}

// withUpload is serve for a request about an upload, which fails with store.UploadGone if there is none.
func (m *Memory) withUpload(ctx context.Context, c Call, body *store.Body, do func(*memoryUpload, []byte) error) error {
	return m.serve(ctx, c, body, func(data []byte) error {
		if u, ok := m.uploads[c.UploadID]; ok {
			return do(u, data)
		}
		return store.Errorf(store.UploadGone, "no such upload")
	})
}

// Name implements store.Bucket.
func (m *Memory) Name() string { return "memory" }

// Close implements store.Bucket.
func (m *Memory) Close() {}

// Put implements store.Bucket.
func (m *Memory) Put(ctx context.Context, key string, body store.Body) error {
	return m.serve(ctx, Call{Op: "Put", Key: key}, &body, func(data []byte) error {
		m.objects[key] = memoryObject{data: data}
		return nil
	})
}

// Get implements store.Bucket.
func (m *Memory) Get(ctx context.Context, key string, offset, length int64) (*store.Object, error) {
	var data []byte
	err := m.serve(ctx, Call{Op: "Get", Key: key, Offset: offset, Length: length}, nil, func([]byte) error {
		object, ok := m.objects[key]
		if !ok {
			return store.Errorf(store.NotFound, "no such key")
		}
		data = object.data
		if offset >= int64(len(data)) && (offset > 0 || length != store.ToEnd) {
			return store.Errorf(store.OutOfRange, "past the end")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	part := data[offset:]
	if length != store.ToEnd {
		part = part[:min(length, int64(len(part)))]
	}
	reader := store.Incoming(ctx, io.NopCloser(bytes.NewReader(part)))
	return &store.Object{ReadCloser: reader, Length: int64(len(part)), Size: int64(len(data))}, nil
}

// Head implements store.Bucket.
func (m *Memory) Head(ctx context.Context, key string) (info store.Info, err error) {
	err = m.serve(ctx, Call{Op: "Head", Key: key}, nil, func([]byte) error {
		object, ok := m.objects[key]
		if !ok {
			return store.Errorf(store.NotFound, "no such key")
		}
		info = store.Info{Key: key, Size: int64(len(object.data)), Token: object.token}
		return nil
	})
	return info, err
}

// Delete implements store.Bucket.
func (m *Memory) Delete(ctx context.Context, key string) error {
	return m.serve(ctx, Call{Op: "Delete", Key: key}, nil, func([]byte) error {
		delete(m.objects, key)
		return nil
	})
}

// MaxDeleteMany implements store.Bucket.
func (m *Memory) MaxDeleteMany() int { return 1000 }

// DeleteMany implements store.Bucket. The Fault sees the request, and then a Delete for each of its keys.
func (m *Memory) DeleteMany(ctx context.Context, keys []string) (deleted []string, firstErr error) {
	if err := m.serve(ctx, Call{Op: "DeleteMany"}, nil, func([]byte) error { return nil }); err != nil {
		return nil, err
	}
	m.mu.Lock()
	fault := m.fault
	m.mu.Unlock()
	if fault == nil {
		fault = func(_ context.Context, _ Call, do func() error) error { return do() }
	}

	for _, key := range keys {
		err := fault(ctx, Call{Op: "Delete", Key: key}, func() error {
			m.mu.Lock()
			defer m.mu.Unlock()
			delete(m.objects, key)
			return nil
		})
		if err == nil {
			deleted = append(deleted, key)
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return deleted, firstErr
}

// ListPage implements store.Bucket. It lists backwards, so that a caller which counts on the order of keys fails its tests.
func (m *Memory) ListPage(ctx context.Context, prefix, token string) (page store.Page, err error) {
	const pageSize = 1000
	err = m.serve(ctx, Call{Op: "List", Key: prefix}, nil, func([]byte) error {
		for _, key := range slices.Backward(slices.Sorted(maps.Keys(m.objects))) {
			alreadyListed := token != "" && key >= token
			if alreadyListed || !strings.HasPrefix(key, prefix) {
				continue
			}
			if len(page.Objects) == pageSize {
				page.Next = page.Objects[pageSize-1].Key
				break
			}
			page.Objects = append(page.Objects, store.Info{Key: key, Size: int64(len(m.objects[key].data))})
		}
		return nil
	})
	return page, err
}

// CreateUpload implements store.Bucket.
func (m *Memory) CreateUpload(ctx context.Context, key, token string) (store.Upload, error) {
	var id string
	err := m.serve(ctx, Call{Op: "CreateUpload", Key: key}, nil, func([]byte) error {
		id = strconv.Itoa(len(m.calls)) + token
		m.uploads[id] = &memoryUpload{key: key, token: token, parts: map[int][]byte{}}
		return nil
	})
	if err != nil {
		return store.Upload{}, err
	}
	return store.Upload{Key: key, ID: id}, nil
}

// PutPart implements store.Bucket.
func (m *Memory) PutPart(ctx context.Context, u store.Upload, number int, _ int64, body store.Body) (store.Part, error) {
	call := Call{Op: "PutPart", Key: u.Key, UploadID: u.ID, Part: number}
	err := m.withUpload(ctx, call, &body, func(found *memoryUpload, data []byte) error {
		found.parts[number] = data
		return nil
	})
	return store.Part{Number: number, Size: body.Size}, err
}

// ProbeUpload implements store.Bucket.
func (m *Memory) ProbeUpload(ctx context.Context, u store.Upload, _ bool) error {
	call := Call{Op: "ProbeUpload", Key: u.Key, UploadID: u.ID}
	return m.withUpload(ctx, call, nil, func(*memoryUpload, []byte) error { return nil })
}

// CompleteUpload implements store.Bucket.
func (m *Memory) CompleteUpload(ctx context.Context, u store.Upload, parts []store.Part) error {
	call := Call{Op: "CompleteUpload", Key: u.Key, UploadID: u.ID}
	return m.withUpload(ctx, call, nil, func(found *memoryUpload, _ []byte) error {
		object := memoryObject{token: found.token}
		for _, part := range parts {
			object.data = append(object.data, found.parts[part.Number]...)
		}
		m.objects[u.Key] = object
		delete(m.uploads, u.ID)
		return nil
	})
}

// AbortUpload implements store.Bucket.
func (m *Memory) AbortUpload(ctx context.Context, u store.Upload) error {
	return m.serve(ctx, Call{Op: "AbortUpload", Key: u.Key, UploadID: u.ID}, nil, func([]byte) error {
		delete(m.uploads, u.ID)
		return nil
	})
}

// ListUploads implements store.Bucket.
func (m *Memory) ListUploads(ctx context.Context, key string) (uploads []store.Upload, err error) {
	err = m.serve(ctx, Call{Op: "ListUploads", Key: key}, nil, func([]byte) error {
		for id, u := range m.uploads {
			if u.key == key {
				uploads = append(uploads, store.Upload{Key: key, ID: id})
			}
		}
		return nil
	})
	return uploads, err
}
