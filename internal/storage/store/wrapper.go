package store

import (
	"context"
	"strings"
	"time"
)

// An Op is a kind of request, as metrics name it.
type Op string

// There is one Op for each method of a Bucket that sends a request, except that DeleteMany counts as one OpDelete.
const (
	OpPut         Op = "put"
	OpGet         Op = "get"
	OpHead        Op = "head"
	OpDelete      Op = "delete"
	OpList        Op = "list"
	OpCreate      Op = "create_upload"
	OpPart        Op = "put_part"
	OpProbe       Op = "probe_upload"
	OpComplete    Op = "complete_upload"
	OpAbort       Op = "abort_upload"
	OpListUploads Op = "list_uploads"
)

// An Outcome is how one request ended. A Get's is known once its answer begins.
type Outcome struct {
	Op    Op
	Took  time.Duration
	Bytes int64 // sent, or about to be received
	Err   error
}

// Under returns the part of a bucket whose keys begin with prefix, as a Bucket of its own.
func Under(b Bucket, prefix string) Bucket {
	return wrapper{bucket: b, prefix: prefix, observe: func(context.Context, Outcome) {}}
}

// Observed returns a Bucket that tells observe how each request ended.
func Observed(b Bucket, observe func(context.Context, Outcome)) Bucket {
	return wrapper{bucket: b, observe: observe}
}

// A wrapper passes each request on to a bucket. It adds a prefix to the keys that go in, removes it from those that
// come out, and reports each outcome.
type wrapper struct {
	bucket  Bucket
	prefix  string
	observe func(context.Context, Outcome)
}

// do times a request, and reports its outcome.
func (w wrapper) do(ctx context.Context, op Op, request func() (bytes int64, err error)) error {
	started := time.Now()
	bytes, err := request()
	w.observe(ctx, Outcome{Op: op, Took: time.Since(started), Bytes: bytes, Err: err})
	return err
}

func (w wrapper) withPrefix(u Upload) Upload {
	u.Key = w.prefix + u.Key
	return u
}

func (w wrapper) Name() string {
	if w.prefix == "" {
		return w.bucket.Name()
	}
	return w.bucket.Name() + "/" + strings.TrimSuffix(w.prefix, "/")
}

func (w wrapper) Close() { w.bucket.Close() }

func (w wrapper) Put(ctx context.Context, key string, body Body) error {
	return w.do(ctx, OpPut, func() (int64, error) {
		return body.Size, w.bucket.Put(ctx, w.prefix+key, body)
	})
}

func (w wrapper) Get(ctx context.Context, key string, offset, length int64) (object *Object, err error) {
	err = w.do(ctx, OpGet, func() (int64, error) {
		object, err = w.bucket.Get(ctx, w.prefix+key, offset, length)
		if err != nil {
			return 0, err
		}
		return object.Length, nil
	})
	return object, err
}

func (w wrapper) Head(ctx context.Context, key string) (info Info, err error) {
	err = w.do(ctx, OpHead, func() (int64, error) {
		info, err = w.bucket.Head(ctx, w.prefix+key)
		return 0, err
	})
	info.Key = strings.TrimPrefix(info.Key, w.prefix)
	return info, err
}

func (w wrapper) Delete(ctx context.Context, key string) error {
	return w.do(ctx, OpDelete, func() (int64, error) {
		return 0, w.bucket.Delete(ctx, w.prefix+key)
	})
}

func (w wrapper) DeleteMany(ctx context.Context, keys []string) (deleted []string, err error) {
	prefixed := make([]string, len(keys))
	for i, key := range keys {
		prefixed[i] = w.prefix + key
	}
	err = w.do(ctx, OpDelete, func() (int64, error) {
		deleted, err = w.bucket.DeleteMany(ctx, prefixed)
		return 0, err
	})
	for i, key := range deleted {
		deleted[i] = strings.TrimPrefix(key, w.prefix)
	}
	return deleted, err
}

func (w wrapper) MaxDeleteMany() int { return w.bucket.MaxDeleteMany() }

func (w wrapper) ListPage(ctx context.Context, prefix, token string) (page Page, err error) {
	err = w.do(ctx, OpList, func() (int64, error) {
		page, err = w.bucket.ListPage(ctx, w.prefix+prefix, token)
		return 0, err
	})
	for i := range page.Objects {
		page.Objects[i].Key = strings.TrimPrefix(page.Objects[i].Key, w.prefix)
	}
	return page, err
}

func (w wrapper) CreateUpload(ctx context.Context, key, token string) (u Upload, err error) {
	err = w.do(ctx, OpCreate, func() (int64, error) {
		u, err = w.bucket.CreateUpload(ctx, w.prefix+key, token)
		return 0, err
	})
	u.Key = strings.TrimPrefix(u.Key, w.prefix)
	return u, err
}

func (w wrapper) PutPart(ctx context.Context, u Upload, number int, offset int64, body Body) (part Part, err error) {
	err = w.do(ctx, OpPart, func() (int64, error) {
		part, err = w.bucket.PutPart(ctx, w.withPrefix(u), number, offset, body)
		return body.Size, err
	})
	return part, err
}

func (w wrapper) ProbeUpload(ctx context.Context, u Upload, hasParts bool) error {
	return w.do(ctx, OpProbe, func() (int64, error) {
		return 0, w.bucket.ProbeUpload(ctx, w.withPrefix(u), hasParts)
	})
}

func (w wrapper) CompleteUpload(ctx context.Context, u Upload, parts []Part) error {
	return w.do(ctx, OpComplete, func() (int64, error) {
		return 0, w.bucket.CompleteUpload(ctx, w.withPrefix(u), parts)
	})
}

func (w wrapper) AbortUpload(ctx context.Context, u Upload) error {
	return w.do(ctx, OpAbort, func() (int64, error) {
		return 0, w.bucket.AbortUpload(ctx, w.withPrefix(u))
	})
}

func (w wrapper) ListUploads(ctx context.Context, key string) (uploads []Upload, err error) {
	err = w.do(ctx, OpListUploads, func() (int64, error) {
		uploads, err = w.bucket.ListUploads(ctx, w.prefix+key)
		return 0, err
	})
	for i := range uploads {
		uploads[i].Key = key
	}
	return uploads, err
}
