package servers

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
)

// The identity that every S3 server here knows.
const (
	AccessKey = "testkey"
	SecretKey = "testsecret123"
	Region    = "us-east-1"
)

// S3 is a running S3 server.
type S3 struct {
	URL string
	// Client talks to the server directly, and shares no code with Yarder's store.
	Client *s3.Client
	stop   func()
}

func newS3(url string, stop func()) *S3 {
	client := s3.New(s3.Options{
		Region:                     Region,
		BaseEndpoint:               &url,
		UsePathStyle:               true,
		Credentials:                credentials.NewStaticCredentialsProvider(AccessKey, SecretKey, ""),
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
		// A busy SeaweedFS answers 500 for moments at a time. By default, the tries that were made
		// while the server was starting would also have used up the client's quota of retries.
		Retryer: retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxAttempts = 30
			o.MaxBackoff = 500 * time.Millisecond
			o.RateLimiter = ratelimit.None
		}),
	})
	return &S3{URL: url, Client: client, stop: stop}
}

// StartFakeS3 runs gofakes3 in this process, with objects in memory. It checks no signature.
func StartFakeS3() *S3 {
	server := httptest.NewUnstartedServer(gofakes3.New(s3mem.New()).Server())
	// The server would log every download that a client abandons.
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	return newS3(server.URL, func() {
		server.CloseClientConnections()
		server.Close()
	})
}

// Stop ends the server.
func (s *S3) Stop() { s.stop() }

// A Bucket is one bucket of a server, seen from outside Yarder.
type Bucket struct {
	*S3
	Name string
}

// NewBucket creates a bucket with a fresh name. It writes and deletes an object,
// because SeaweedFS may take many seconds to store a bucket's first one.
func (s *S3) NewBucket(ctx context.Context) (*Bucket, error) {
	bucket := &Bucket{S3: s, Name: "b-" + strings.ToLower(rand.Text()[:12])}
	if _, err := s.Client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: &bucket.Name}); err != nil {
		return bucket, err
	}

	key := "first"
	if _, err := s.Client.PutObject(ctx, &s3.PutObjectInput{Bucket: &bucket.Name, Key: &key, Body: strings.NewReader(key)}); err != nil {
		return bucket, err
	}
	_, err := s.Client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &bucket.Name, Key: &key})
	return bucket, err
}

// writable succeeds once the server can store an object.
func (s *S3) writable(ctx context.Context) error {
	b, err := s.NewBucket(ctx)
	if err != nil {
		return err
	}
	return b.Remove(ctx)
}

// Keys lists every object.
func (b *Bucket) Keys(ctx context.Context) ([]string, error) {
	var keys []string
	pages := s3.NewListObjectsV2Paginator(b.Client, &s3.ListObjectsV2Input{Bucket: &b.Name})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, object := range page.Contents {
			keys = append(keys, *object.Key)
		}
	}
	return keys, nil
}

// Uploads lists the keys of unfinished multipart uploads.
func (b *Bucket) Uploads(ctx context.Context) ([]string, error) {
	out, err := b.Client.ListMultipartUploads(ctx, &s3.ListMultipartUploadsInput{Bucket: &b.Name})
	if failure, ok := errors.AsType[smithy.APIError](err); ok && failure.ErrorCode() == "NoSuchUpload" {
		// This is what gofakes3 says of a bucket that has never had an upload.
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var keys []string
	for _, upload := range out.Uploads {
		keys = append(keys, *upload.Key)
	}
	return keys, nil
}

// Read returns an object.
func (b *Bucket) Read(ctx context.Context, key string) ([]byte, error) {
	out, err := b.Client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.Name, Key: &key})
	if err != nil {
		return nil, err
	}
	defer out.Body.Close()
	return io.ReadAll(out.Body)
}

// Remove deletes the bucket and its objects.
func (b *Bucket) Remove(ctx context.Context) error {
	keys, err := b.Keys(ctx)
	if err != nil {
		return err
	}
	for _, key := range keys {
		if _, err := b.Client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.Name, Key: &key}); err != nil {
			return err
		}
	}
	_, err = b.Client.DeleteBucket(ctx, &s3.DeleteBucketInput{Bucket: &b.Name})
	return err
}
