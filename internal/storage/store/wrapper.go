package store

import (
	"context"
	"strings"
	"time"
)

// An Op is a kind of request, as metrics name it.
type Op string

// The kinds.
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
	return view{b, prefix, func(context.Context, Outcome) {}}
}

// Observed returns a Bucket that tells observe how each request ended.
func Observed(b Bucket, observe func(context.Context, Outcome)) Bucket { return view{b, "", observe} }

type view struct {
	bucket  Bucket
	prefix  string
	observe func(context.Context, Outcome)
}

func (v view) do(ctx context.Context, op Op, request func() (bytes int64, err error)) error {
	started := time.Now()
	bytes, err := request()
	v.observe(ctx, Outcome{op, time.Since(started), bytes, err})
	return err
}

func (v view) inner(u Upload) Upload {
	u.Key = v.prefix + u.Key
	return u
}

func (v view) Name() string {
	if v.prefix == "" {
		return v.bucket.Name()
	}
	return v.bucket.Name() + "/" + strings.TrimSuffix(v.prefix, "/")
}

func (v view) Close() { v.bucket.Close() }

func (v view) Put(ctx context.Context, key string, body Body) error {
	return v.do(ctx, OpPut, func() (int64, error) { return body.Size, v.bucket.Put(ctx, v.prefix+key, body) })
}

func (v view) Get(ctx context.Context, key string, offset, length int64) (object *Object, err error) {
	err = v.do(ctx, OpGet, func() (int64, error) {
		if object, err = v.bucket.Get(ctx, v.prefix+key, offset, length); err != nil {
			return 0, err
		}
		return object.Length, nil
	})
	return object, err
}

func (v view) Head(ctx context.Context, key string) (info Info, err error) {
	err = v.do(ctx, OpHead, func() (int64, error) {
		info, err = v.bucket.Head(ctx, v.prefix+key)
		return 0, err
	})
	info.Key = strings.TrimPrefix(info.Key, v.prefix)
	return info, err
}

func (v view) Delete(ctx context.Context, key string) error {
	return v.do(ctx, OpDelete, func() (int64, error) { return 0, v.bucket.Delete(ctx, v.prefix+key) })
}

func (v view) ListPage(ctx context.Context, prefix, token string) (page Page, err error) {
	err = v.do(ctx, OpList, func() (int64, error) {
		page, err = v.bucket.ListPage(ctx, v.prefix+prefix, token)
		return 0, err
	})
	for i := range page.Objects {
		page.Objects[i].Key = strings.TrimPrefix(page.Objects[i].Key, v.prefix)
	}
	return page, err
}

func (v view) CreateUpload(ctx context.Context, key, token string) (u Upload, err error) {
	err = v.do(ctx, OpCreate, func() (int64, error) {
		u, err = v.bucket.CreateUpload(ctx, v.prefix+key, token)
		return 0, err
	})
	u.Key = strings.TrimPrefix(u.Key, v.prefix)
	return u, err
}

func (v view) PutPart(ctx context.Context, u Upload, number int, offset int64, body Body) (part Part, err error) {
	err = v.do(ctx, OpPart, func() (int64, error) {
		part, err = v.bucket.PutPart(ctx, v.inner(u), number, offset, body)
		return body.Size, err
	})
	return part, err
}

func (v view) ProbeUpload(ctx context.Context, u Upload, hasParts bool) error {
	return v.do(ctx, OpProbe, func() (int64, error) { return 0, v.bucket.ProbeUpload(ctx, v.inner(u), hasParts) })
}

func (v view) CompleteUpload(ctx context.Context, u Upload, parts []Part) error {
	return v.do(ctx, OpComplete, func() (int64, error) { return 0, v.bucket.CompleteUpload(ctx, v.inner(u), parts) })
}

func (v view) AbortUpload(ctx context.Context, u Upload) error {
	return v.do(ctx, OpAbort, func() (int64, error) { return 0, v.bucket.AbortUpload(ctx, v.inner(u)) })
}

func (v view) ListUploads(ctx context.Context, key string) (uploads []Upload, err error) {
	err = v.do(ctx, OpListUploads, func() (int64, error) {
		uploads, err = v.bucket.ListUploads(ctx, v.prefix+key)
		return 0, err
	})
	for i := range uploads {
		uploads[i].Key = key
	}
	return uploads, err
}
