package store

import (
	"context"
	"errors"
	"io"
)

// A Meter watches the bytes of one request as they move. It travels in the request's context. That is how the retry
// layer tells a slow request from a silent one, and how the rate limit reaches inside an SDK.
type Meter interface {
	// Sending is told of n bytes about to leave. It may delay them.
	Sending(n int) error
	// Moved is told of any other sign of life, such as bytes of a reply.
	Moved()
}

type meterKey struct{}

// WithMeter makes requests under the returned context report to m.
func WithMeter(ctx context.Context, m Meter) context.Context {
	return context.WithValue(ctx, meterKey{}, m)
}

// Moved reports a sign of life to the Meter of ctx, if it has one.
func Moved(ctx context.Context) {
	if m, ok := ctx.Value(meterKey{}).(Meter); ok {
		m.Moved()
	}
}

// MaxSend is the most that a Meter is told of at once.
const MaxSend = 256 << 10

// Send reports that n bytes are about to leave under ctx, and fails once ctx has ended.
func Send(ctx context.Context, n int) error {
	meter, ok := ctx.Value(meterKey{}).(Meter)
	if ok && n > 0 && ctx.Err() == nil {
		return meter.Sending(n)
	}
	return context.Cause(ctx)
}

// Outgoing meters r as the body of a request, and fails it once ctx has ended.
func Outgoing(ctx context.Context, r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		n, err := r.Read(p[:min(len(p), MaxSend)])
		if err := Send(ctx, n); err != nil {
			return 0, err
		}
		return n, err
	})
}

// Incoming meters r as the body of a reply, and fails it once ctx has ended.
func Incoming(ctx context.Context, r io.ReadCloser) io.ReadCloser {
	read := func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		n, err := r.Read(p)
		if n > 0 {
			Moved(ctx)
		}
		return n, err
	}
	return readCloser{Reader: readerFunc(read), Closer: r}
}

// NewObject returns an Object that yields length bytes of r, and fails with a
// Transient error if r breaks or ends before that.
func NewObject(r io.ReadCloser, length, size int64) *Object {
	left := length
	read := func(p []byte) (int, error) {
		if left == 0 {
			return 0, io.EOF
		}
		n, err := r.Read(p[:min(int64(len(p)), left)])
		left -= int64(n)
		if err == nil || left == 0 {
			return n, nil
		}
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return n, Errorf(Transient, "the reply broke off after %d of %d bytes: %w", length-left, length, err)
	}
	return &Object{
		ReadCloser: readCloser{Reader: readerFunc(read), Closer: r},
		Length:     length,
		Size:       size,
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

type readCloser struct {
	io.Reader
	io.Closer
}
