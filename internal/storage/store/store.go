package store

import (
	"bytes"
	"context"
	"hash/crc32"
	"io"
	"os"
	"time"
)

// A Bucket is a flat set of objects. An object appears whole or not at all, and
// is durable once the call that wrote it has succeeded.
type Bucket interface {
	// Name identifies the bucket across restarts. It holds no secret.
	Name() string

	// Put writes an object in one request, replacing any other under that key.
	Put(ctx context.Context, key string, body Body) error
	// Get opens length bytes from offset, or as many as there are. A length of
	// ToEnd reads the rest. An offset at or past the end fails with OutOfRange,
	// unless the whole object is asked for.
	Get(ctx context.Context, key string, offset, length int64) (*Object, error)
	// Head describes an object.
	Head(ctx context.Context, key string) (Info, error)
	// Delete removes an object. A missing object is success.
	Delete(ctx context.Context, key string) error
	// DeleteMany removes up to MaxDeleteMany objects in one request, in no order. It returns the keys that the store has
	// confirmed to be gone, and fails unless that is all of them. A store may refuse it and still allow Delete.
	DeleteMany(ctx context.Context, keys []string) (deleted []string, err error)
	// MaxDeleteMany is 1 for a store that needs a request for each object.
	MaxDeleteMany() int
	// ListPage returns some of the objects under prefix, in no order. token is "" for the
	// first page, and then the Next of the page before. Walk and ListAll go through all pages.
	ListPage(ctx context.Context, prefix, token string) (Page, error)

	// CreateUpload begins a multipart upload. Head reports token for the finished
	// object, in stores that keep metadata.
	CreateUpload(ctx context.Context, key, token string) (Upload, error)
	// PutPart writes the part with the given number, counted from 1, which begins
	// at offset in the object.
	PutPart(ctx context.Context, u Upload, number int, offset int64, body Body) (Part, error)
	// ProbeUpload fails with UploadGone if the store has forgotten the upload.
	// hasParts says that the store has acknowledged a part of it.
	ProbeUpload(ctx context.Context, u Upload, hasParts bool) error
	// CompleteUpload joins parts, which are in order, into the object.
	CompleteUpload(ctx context.Context, u Upload, parts []Part) error
	// AbortUpload discards an upload. A missing upload is success.
	AbortUpload(ctx context.Context, u Upload) error
	// ListUploads returns the unfinished uploads of exactly this key.
	ListUploads(ctx context.Context, key string) ([]Upload, error)

	// Close frees idle connections.
	Close()
}

// ToEnd is the length that makes Get read to the object's end.
const ToEnd = -1

// ClampRange applies the rule of Bucket.Get to an object of the given size. It returns how many bytes the range holds.
func ClampRange(offset, length, size int64) (int64, error) {
	wholeObject := offset == 0 && length == ToEnd
	if !wholeObject && offset >= size {
		return 0, Errorf(OutOfRange, "the object has only %d bytes", size)
	}
	if length == ToEnd {
		return size - offset, nil
	}
	return min(length, size-offset), nil
}

// Info describes an object.
type Info struct {
	Key      string
	Size     int64
	Token    string    // from CreateUpload; only Head sets it
	Modified time.Time // by the store's clock; zero if it does not say
}

// An Object is an open range of an object. Its reader yields exactly Length
// bytes or fails: it never ends early.
type Object struct {
	io.ReadCloser
	Length  int64  // of the range
	Size    int64  // of the whole object
	Version string // for Body.Replaces; "" if the store has none
}

// Upload names a multipart upload.
type Upload struct {
	Key string
	ID  string
	// Checksum names the algorithm that the upload was begun with, for a store whose parts must all use it.
	Checksum string
	// InOrder says that each part must be acknowledged before the next is sent.
	InOrder bool
	// Started is set only in a listing, and only if the store reports it.
	Started time.Time
}

// Part is the store's receipt for one part.
type Part struct {
	Number   int
	Size     int64
	ETag     string
	Checksum string
}

// A Body is the content of a request. It can be read any number of times.
type Body struct {
	Data   io.ReaderAt
	Size   int64
	CRC32C uint32
	// File, if it is set, holds the same bytes from Position on.
	File     *os.File
	Position int64
	// Replaces asks a Put to fail unless the object exists in this Version. Not every store heeds it.
	Replaces string
}

// BytesBody returns a Body that holds data.
func BytesBody(data []byte) Body {
	return Body{Data: bytes.NewReader(data), Size: int64(len(data)), CRC32C: crc32.Checksum(data, Castagnoli)}
}

// Open returns a new reader at the body's first byte.
func (b Body) Open() *io.SectionReader { return io.NewSectionReader(b.Data, 0, b.Size) }

// CopyTo gives w the body's bytes, and fails unless they match its CRC32C. A store that needs another digest, such as
// MD5, computes it this way, so that the digest is of the very bytes that the caller checksummed.
func (b Body) CopyTo(ctx context.Context, w io.Writer) error {
	crc := crc32.New(Castagnoli)
	// Reading through Incoming keeps the request from counting as idle meanwhile.
	content := Incoming(ctx, io.NopCloser(b.Open()))
	if _, err := io.Copy(io.MultiWriter(w, crc), content); err != nil {
		return &Error{Class: Permanent, Err: err}
	}
	if crc.Sum32() != b.CRC32C {
		return Errorf(Corrupt, "the bytes to send do not match their checksum")
	}
	return nil
}
