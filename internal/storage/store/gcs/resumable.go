package gcs

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/url"
	"sync"

	"google.golang.org/api/googleapi"
	sdk "google.golang.org/api/storage/v1"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/web"
)

// Quantum is what the size of every part but the last must be a multiple of.
const Quantum = 256 << 10

// A session is a resumable upload. The SDK keeps those behind a stream that cannot
// be sent again, so its three requests are made here. One that is abandoned
// stores nothing that is billed, and expires in a week.
type session struct {
	address string // whoever has it can write the object
	token   string

	mu   sync.Mutex
	size int64  // of the parts so far
	crc  uint32 // of the parts so far
	// rest is the end of the last part. Only the final request may be of any size, and that is CompleteUpload's.
	rest []byte
}

func (s *session) checksum() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return encodeCRC(s.crc)
}

// send makes one request, and decodes a successful answer into into, if that is given.
func (b *Bucket) send(
	ctx context.Context, method, address string, header http.Header, body *io.SectionReader, into any,
) (http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, http.NoBody)
	if err != nil {
		return nil, store.Errorf(store.Transient, "the store gave the upload an address that is none")
	}
	request.Header = header
	if body.Size() > 0 {
		request.Body = io.NopCloser(body)
		request.ContentLength = body.Size()
	}
	reply, err := b.client.Do(request)
	if err != nil {
		return nil, classify(err, "")
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusPermanentRedirect && into == nil {
		return reply.Header, nil
	}
	err = googleapi.CheckResponse(reply)
	if err == nil && into != nil {
		err = json.NewDecoder(io.LimitReader(reply.Body, 1<<20)).Decode(into)
	}
	return reply.Header, classify(err, "storage.objects.create and storage.objects.delete")
}

// sendTo is send for a session, which Google answers with 404 or 410 once it has expired.
func (b *Bucket) sendTo(ctx context.Context, s *session, header http.Header, body *io.SectionReader, into any) (http.Header, error) {
	header, err := b.send(ctx, http.MethodPut, s.address, header, body, into)
	failure, ok := err.(*store.Error) //nolint:errorlint // it is not wrapped
	if !ok {
		return header, err
	}
	expired := failure.Status == http.StatusNotFound || failure.Status == http.StatusGone
	if expired || failure.Class == store.Corrupt {
		failure.Class = store.UploadGone
	}
	return header, err
}

// CreateUpload implements store.Bucket.
func (b *Bucket) CreateUpload(ctx context.Context, key, token string) (store.Upload, error) {
	description, err := json.Marshal(&sdk.Object{Name: key, ContentType: contentType, Metadata: map[string]string{tokenKey: token}})
	if err != nil {
		return store.Upload{}, err
	}
	address := b.endpoint + "/upload/storage/v1/b/" + url.PathEscape(b.name) + "/o?uploadType=resumable"
	header := http.Header{"Content-Type": {"application/json"}}
	header, err = b.send(ctx, http.MethodPost, address, header, store.BytesBody(description).Open(), nil)
	if err != nil {
		return store.Upload{}, noBucket(err)
	}
	given, err := url.Parse(header.Get("Location"))
	if err != nil || given.Path == "" {
		return store.Upload{}, store.Errorf(store.Transient, "the reply holds no address for the upload")
	}
	// The endpoint's host stays: behind a gateway the store may not know it, and our token goes to no other.
	endpoint, err := url.Parse(b.endpoint)
	if err != nil {
		return store.Upload{}, err
	}
	given.Scheme, given.Host = endpoint.Scheme, endpoint.Host
	return b.sessions.Add(store.Upload{Key: key, InOrder: true}, &session{address: given.String(), token: token}), nil
}

// PutPart implements store.Bucket. Google passes over any bytes that it has already.
func (b *Bucket) PutPart(ctx context.Context, u store.Upload, number int, offset int64, body store.Body) (store.Part, error) {
	s, err := b.sessions.Get(u)
	if err != nil {
		return store.Part{}, err
	}
	s.mu.Lock()
	size, crc := s.size, s.crc
	s.mu.Unlock()
	if offset != size || offset%Quantum != 0 {
		return store.Part{}, store.Errorf(store.Permanent,
			"a part begins at byte %d, and %d is next; all but the last must be multiples of %d", offset, size, Quantum)
	}
	// The checksum of the whole object is made of bytes that have passed their part's.
	sum := &runningCRC{value: crc}
	aligned := body.Size / Quantum * Quantum
	rest := make([]byte, body.Size-aligned)
	if err := body.CopyTo(ctx, sum); err != nil {
		return store.Part{}, err
	}
	if _, err := io.ReadFull(io.NewSectionReader(body.Data, aligned, int64(len(rest))), rest); err != nil {
		return store.Part{}, err
	}
	if aligned > 0 {
		contentRange := fmt.Sprintf("bytes %d-%d/*", offset, offset+aligned-1)
		header, err := b.sendTo(ctx, s, http.Header{"Content-Range": {contentRange}}, io.NewSectionReader(body.Data, 0, aligned), nil)
		if err != nil {
			return store.Part{}, err
		}
		if kept := header.Get("Range"); kept != fmt.Sprintf("bytes=0-%d", offset+aligned-1) {
			return store.Part{}, store.Errorf(store.Transient, "the store kept only %q of the first %d bytes",
				web.Clip(kept), offset+aligned)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size = offset + body.Size
	s.crc = sum.value
	s.rest = rest
	return store.Part{Number: number, Size: body.Size}, nil
}

type runningCRC struct{ value uint32 }

func (r *runningCRC) Write(p []byte) (int, error) {
	r.value = crc32.Update(r.value, store.Castagnoli, p)
	return len(p), nil
}

// ProbeUpload implements store.Bucket. It asks nothing: parts go one at a time, so the next one finds out.
func (b *Bucket) ProbeUpload(_ context.Context, u store.Upload, _ bool) error {
	_, err := b.sessions.Get(u)
	return err
}

// CompleteUpload implements store.Bucket.
func (b *Bucket) CompleteUpload(ctx context.Context, u store.Upload, _ []store.Part) error {
	s, err := b.sessions.Get(u)
	if err != nil {
		return err
	}
	s.mu.Lock()
	size, rest := s.size, s.rest
	s.mu.Unlock()
	covers := "*"
	if len(rest) > 0 {
		covers = fmt.Sprintf("%d-%d", size-int64(len(rest)), size-1)
	}
	var object sdk.Object
	header := http.Header{"Content-Range": {fmt.Sprintf("bytes %s/%d", covers, size)}, "X-Goog-Hash": {"crc32c=" + s.checksum()}}
	if _, err := b.sendTo(ctx, s, header, io.NewSectionReader(bytes.NewReader(rest), 0, int64(len(rest))), &object); err != nil {
		return err
	}
	if int64(object.Size) != size || object.Crc32c != s.checksum() {
		return store.Errorf(store.UploadGone, "the store made an object of %d bytes that is not the %d that were sent", object.Size, size)
	}
	b.sessions.Remove(u)
	return nil
}

// AbortUpload implements store.Bucket.
func (b *Bucket) AbortUpload(_ context.Context, u store.Upload) error {
	b.sessions.Remove(u)
	return nil
}

// ListUploads implements store.Bucket.
func (b *Bucket) ListUploads(_ context.Context, key string) ([]store.Upload, error) {
	return b.sessions.Of(key), nil
}
