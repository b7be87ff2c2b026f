// Package gcs is a store.Bucket on Google Cloud Storage's JSON API.
package gcs

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	sdk "google.golang.org/api/storage/v1"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/web"
)

const (
	// tokenKey is the metadata field that holds an upload's token.
	tokenKey     = "yarder-token"
	contentType  = "application/octet-stream"
	listPageSize = 1000

	// writePermissions includes delete, which Google requires for replacing an object.
	writePermissions = "storage.objects.create and storage.objects.delete"
)

// Config says where a bucket is and how to reach it.
type Config struct {
	Bucket      string
	Endpoint    string // empty for Google's own
	Credentials Credentials
	web.Network
}

// Bucket is a store.Bucket on Google Cloud Storage.
type Bucket struct {
	name, endpoint string
	transport      *web.Transport
	client         *http.Client
	objects        *sdk.ObjectsService
	buckets        *sdk.BucketsService
	sessions       web.Uploads[*session]
}

// Open checks cfg and returns its bucket. It sends no request.
func Open(ctx context.Context, cfg Config) (*Bucket, error) {
	endpoint := strings.TrimSuffix(cmp.Or(cfg.Endpoint, "https://storage.googleapis.com"), "/")
	b := &Bucket{name: cfg.Bucket, endpoint: endpoint, transport: web.NewTransport(cfg.Network)}
	signed, err := cfg.Credentials.signing(b.transport)
	if err != nil {
		return nil, err
	}

	// Redirects are not followed, because a resumable upload uses 308 to acknowledge bytes.
	b.client = &http.Client{
		Transport:     signed,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	service, err := sdk.NewService(ctx,
		option.WithHTTPClient(b.client),
		option.WithEndpoint(b.endpoint+"/storage/v1/"),
		option.WithLogger(slog.New(slog.DiscardHandler)),
	)
	if err != nil {
		return nil, err
	}
	b.objects = service.Objects
	b.buckets = service.Buckets
	return b, nil
}

// Name implements store.Bucket.
func (b *Bucket) Name() string { return "gs://" + b.name }

// Close implements store.Bucket.
func (b *Bucket) Close() { b.transport.Close() }

func encodeCRC(crc uint32) string {
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc))
}

// Put implements store.Bucket. A chunk size of zero makes it one request, which the SDK does not repeat.
func (b *Bucket) Put(ctx context.Context, key string, body store.Body) error {
	call := b.objects.Insert(b.name, &sdk.Object{Name: key, Crc32c: encodeCRC(body.CRC32C)})
	if generation, err := strconv.ParseInt(body.Replaces, 10, 64); err == nil {
		call.IfGenerationMatch(generation)
	}
	_, err := call.Media(body.Open(), googleapi.ChunkSize(0), googleapi.ContentType(contentType)).Context(ctx).Do()
	return asMissingBucket(classify(err, writePermissions))
}

// Get implements store.Bucket.
func (b *Bucket) Get(ctx context.Context, key string, offset, length int64) (*store.Object, error) {
	call := b.objects.Get(b.name, key).Context(ctx)
	if header := web.RangeHeader(offset, length); header != "" {
		call.Header().Set("Range", header)
	}
	reply, err := call.Download() //nolint:bodyclose // the Object holds it
	if err != nil {
		return nil, classify(err, "storage.objects.get")
	}
	return web.Reply{
		Body:          reply.Body,
		ContentRange:  reply.Header.Get("Content-Range"),
		ContentLength: reply.ContentLength,
		Version:       reply.Header.Get("X-Goog-Generation"),
	}.Object(offset, length)
}

// modified returns when an object was last written, or the zero time if that is unknown.
func modified(object *sdk.Object) time.Time {
	at, _ := time.Parse(time.RFC3339, object.Updated)
	return at
}

// Head implements store.Bucket.
func (b *Bucket) Head(ctx context.Context, key string) (store.Info, error) {
	object, err := b.objects.Get(b.name, key).Context(ctx).Do()
	if err != nil {
		return store.Info{}, classify(err, "storage.objects.get")
	}

	info := store.Info{Key: key, Size: int64(object.Size), Token: object.Metadata[tokenKey], Modified: modified(object)}
	// A token tells the caller that its upload has completed. Withhold it if the object's checksum
	// differs from that of the bytes which the session sent.
	for _, u := range b.sessions.Of(key) {
		s, err := b.sessions.Get(u)
		if err == nil && s.token == info.Token && object.Crc32c != s.checksum() {
			info.Token = ""
		}
	}
	return info, nil
}

// Delete implements store.Bucket.
func (b *Bucket) Delete(ctx context.Context, key string) error {
	return web.IgnoreMissing(classify(b.objects.Delete(b.name, key).Context(ctx).Do(), "storage.objects.delete"))
}

// MaxDeleteMany implements store.Bucket. Google's Go client has no batch requests, and its deletes cost nothing.
func (b *Bucket) MaxDeleteMany() int { return 1 }

// DeleteMany implements store.Bucket.
func (b *Bucket) DeleteMany(ctx context.Context, keys []string) (deleted []string, err error) {
	for _, key := range keys {
		if err := b.Delete(ctx, key); err != nil {
			return deleted, err
		}
		deleted = append(deleted, key)
	}
	return deleted, nil
}

// ListPage implements store.Bucket.
func (b *Bucket) ListPage(ctx context.Context, prefix, token string) (store.Page, error) {
	call := b.objects.List(b.name).Prefix(prefix).MaxResults(listPageSize).Fields("items(name,size,updated)", "nextPageToken")
	if token != "" {
		call.PageToken(token)
	}
	listing, err := call.Context(ctx).Do()
	if err != nil {
		return store.Page{}, asMissingBucket(classify(err, "storage.objects.list"))
	}
	page := store.Page{Next: listing.NextPageToken}
	for _, object := range listing.Items {
		page.Objects = append(page.Objects, store.Info{Key: object.Name, Size: int64(object.Size), Modified: modified(object)})
	}
	return page, nil
}

var (
	aboutChecksum = regexp.MustCompile(`(?i)crc32c|md5`)
	aboutBucket   = regexp.MustCompile(`(?i)specified bucket does not exist`)
)

// classify turns an SDK error into a *store.Error. permission is what the request needs.
func classify(err error, permission string) error {
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[*store.Error](err); ok {
		return known
	}
	answer, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return web.Unanswered(err)
	}
	message := cmp.Or(answer.Message, answer.Body)
	failure := web.Refused(answer.Code, "", message)
	switch {
	case answer.Code == http.StatusBadRequest && aboutChecksum.MatchString(message):
		failure.Class = store.Corrupt
	case slices.ContainsFunc(answer.Errors, isRateLimit):
		failure.Class = store.Throttled
	case failure.Class == store.Denied:
		failure.Hint = "the identity needs " + permission
	case aboutBucket.MatchString(message):
		return asMissingBucket(failure)
	}
	return failure
}

// isRateLimit recognises the rate limits that Google's APIs may report with 403, where others use 429.
func isRateLimit(item googleapi.ErrorItem) bool {
	return item.Reason == "rateLimitExceeded" || item.Reason == "userRateLimitExceeded"
}

// asMissingBucket reclassifies a 404 for a request that needs no existing object, where it can only be about the bucket.
func asMissingBucket(err error) error {
	if failure, ok := errors.AsType[*store.Error](err); ok && failure.Class == store.NotFound {
		failure.Class = store.Permanent
		failure.Hint = "create the bucket, or check its name"
	}
	return err
}
