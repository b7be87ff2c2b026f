package store

import "context"

// ReadOnly returns a Bucket that refuses every request but Get, Head and ListPage, and never passes one on.
func ReadOnly(b Bucket) Bucket { return readOnly{reads: b} }

// reads is the part of a Bucket that changes nothing. A readOnly holds no more than this.
type reads interface {
	Name() string
	Get(ctx context.Context, key string, offset, length int64) (*Object, error)
	Head(ctx context.Context, key string) (Info, error)
	ListPage(ctx context.Context, prefix, token string) (Page, error)
	Close()
}

type readOnly struct{ reads }

func (b readOnly) refusal() error { return Errorf(Permanent, "%s is open only for reading", b.Name()) }

func (b readOnly) Put(context.Context, string, Body) error { return b.refusal() }

func (b readOnly) Delete(context.Context, string) error { return b.refusal() }

func (b readOnly) DeleteMany(context.Context, []string) ([]string, error) { return nil, b.refusal() }

func (readOnly) MaxDeleteMany() int { return 1 }

func (b readOnly) CreateUpload(context.Context, string, string) (Upload, error) {
	return Upload{}, b.refusal()
}

func (b readOnly) PutPart(context.Context, Upload, int, int64, Body) (Part, error) {
	return Part{}, b.refusal()
}

func (b readOnly) ProbeUpload(context.Context, Upload, bool) error { return b.refusal() }

func (b readOnly) CompleteUpload(context.Context, Upload, []Part) error { return b.refusal() }

func (b readOnly) AbortUpload(context.Context, Upload) error { return b.refusal() }

func (b readOnly) ListUploads(context.Context, string) ([]Upload, error) { return nil, b.refusal() }
