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

// maxReplySize limits how much of a reply's JSON is read.
const maxReplySize = 1 << 20

// A session is a resumable upload. The SDK hides those behind a stream that cannot be sent again,
// so the three requests (create, send bytes, finish) are made here.
//
// Parts go in order, and every request but the final one must hold a multiple of Quantum bytes.
// PutPart therefore sends the aligned bytes of a part and keeps the rest, which CompleteUpload sends
// with the checksum of the whole object. A session advances only when the store has acknowledged
// all that was sent, so a failed part can be sent again.
//
// Sessions are kept only in memory. One that a crash abandons stores nothing that is billed, and expires in a week.
type session struct {
	// address is a secret: whoever has it can write the object.
	address string
	token   string

	mu sync.Mutex
	// size and crc describe all the parts so far, including tail.
	size int64
	crc  uint32
	// tail is the unaligned end of the last part, which has not been sent yet.
	tail []byte
}

// checksum returns the CRC32C of the parts so far, in Google's encoding.
func (s *session) checksum() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return encodeCRC(s.crc)
}

// send makes one request, and decodes a successful reply into result, unless that is nil.
func (b *Bucket) send(
	ctx context.Context, method, address string, header http.Header, body *io.SectionReader, result any,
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

	// Google acknowledges the bytes of an unfinished upload with 308.
	if reply.StatusCode == http.StatusPermanentRedirect && result == nil {
		return reply.Header, nil
	}
	err = googleapi.CheckResponse(reply)
	if err == nil && result != nil {
		err = json.NewDecoder(io.LimitReader(reply.Body, maxReplySize)).Decode(result)
	}
	return reply.Header, classify(err, writePermissions)
}

// sendToSession is send for a session, which Google answers with 404 or 410 once it has expired.
// That, or a checksum mismatch, is reported as store.UploadGone: the upload has to start again.
func (b *Bucket) sendToSession(
	ctx context.Context, s *session, header http.Header, body *io.SectionReader, result any,
) (http.Header, error) {
	header, err := b.send(ctx, http.MethodPut, s.address, header, body, result)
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
	object := &sdk.Object{Name: key, ContentType: contentType, Metadata: map[string]string{tokenKey: token}}
	description, err := json.Marshal(object)
	if err != nil {
		return store.Upload{}, err
	}
	address := b.endpoint + "/upload/storage/v1/b/" + url.PathEscape(b.name) + "/o?uploadType=resumable"
	header := http.Header{"Content-Type": {"application/json"}}
	header, err = b.send(ctx, http.MethodPost, address, header, store.BytesBody(description).Open(), nil)
	if err != nil {
		return store.Upload{}, asMissingBucket(err)
	}
	location, err := url.Parse(header.Get("Location"))
	if err != nil || location.Path == "" {
		return store.Upload{}, store.Errorf(store.Transient, "the reply holds no address for the upload")
	}

	// The session is reached at the configured endpoint, whatever host the reply names. Behind a gateway
	// the store may not know its public name, and our access token must not be sent to any other host.
	endpoint, err := url.Parse(b.endpoint)
	if err != nil {
		return store.Upload{}, err
	}
	location.Scheme = endpoint.Scheme
	location.Host = endpoint.Host
	return b.sessions.Add(store.Upload{Key: key, InOrder: true}, &session{address: location.String(), token: token}), nil
}

// PutPart implements store.Bucket. It is safe to repeat, because Google ignores bytes that it already has.
func (b *Bucket) PutPart(ctx context.Context, u store.Upload, number int, offset int64, body store.Body) (store.Part, error) {
	s, err := b.sessions.Get(u)
	if err != nil {
		return store.Part{}, err
	}
	s.mu.Lock()
	size := s.size
	crc := s.crc
	s.mu.Unlock()
	if offset != size || offset%Quantum != 0 {
		return store.Part{}, store.Errorf(store.Permanent,
			"a part begins at byte %d, and %d is next; all but the last must be multiples of %d", offset, size, Quantum)
	}

	// CopyTo verifies the part's own checksum, so only verified bytes go into that of the whole object.
	sum := &runningCRC{value: crc}
	aligned := body.Size / Quantum * Quantum
	tail := make([]byte, body.Size-aligned)
	if err := body.CopyTo(ctx, sum); err != nil {
		return store.Part{}, err
	}
	if _, err := io.ReadFull(io.NewSectionReader(body.Data, aligned, int64(len(tail))), tail); err != nil {
		return store.Part{}, err
	}
	if aligned > 0 {
		if err := b.sendBytes(ctx, s, offset, io.NewSectionReader(body.Data, 0, aligned)); err != nil {
			return store.Part{}, err
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.size = offset + body.Size
	s.crc = sum.value
	s.tail = tail
	return store.Part{Number: number, Size: body.Size}, nil
}

// sendBytes sends the bytes of the object that begin at offset, and checks that the store has kept them all.
func (b *Bucket) sendBytes(ctx context.Context, s *session, offset int64, data *io.SectionReader) error {
	end := offset + data.Size()
	contentRange := fmt.Sprintf("bytes %d-%d/*", offset, end-1)
	header, err := b.sendToSession(ctx, s, http.Header{"Content-Range": {contentRange}}, data, nil)
	if err != nil {
		return err
	}
	if kept := header.Get("Range"); kept != fmt.Sprintf("bytes=0-%d", end-1) {
		return store.Errorf(store.Transient, "the store kept only %q of the first %d bytes", web.Clip(kept), end)
	}
	return nil
}

// A runningCRC extends a CRC32C with the bytes that are written to it.
type runningCRC struct{ value uint32 }

func (r *runningCRC) Write(p []byte) (int, error) {
	r.value = crc32.Update(r.value, store.Castagnoli, p)
	return len(p), nil
}

// ProbeUpload implements store.Bucket. It sends no request: parts go one at a time,
// so the next part finds out whether the session has expired.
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
	size := s.size
	tail := s.tail
	s.mu.Unlock()

	// Stating the total size finishes the upload. A range of "*" means that this request holds no bytes.
	byteRange := "*"
	if len(tail) > 0 {
		byteRange = fmt.Sprintf("%d-%d", size-int64(len(tail)), size-1)
	}
	header := http.Header{
		"Content-Range": {fmt.Sprintf("bytes %s/%d", byteRange, size)},
		"X-Goog-Hash":   {"crc32c=" + s.checksum()},
	}
	body := io.NewSectionReader(bytes.NewReader(tail), 0, int64(len(tail)))
	var object sdk.Object
	if _, err := b.sendToSession(ctx, s, header, body, &object); err != nil {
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
