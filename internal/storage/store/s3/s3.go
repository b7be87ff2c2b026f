// Package s3 is a store.Bucket on Amazon S3 or any compatible server.
//
// It keeps to the part of the API that all of them agree on: unsigned payloads
// of a stated length, and checksums as plain headers.
package s3

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/logging"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/web"
)

// MinPartSize is the least that S3 takes for a part that is not the last.
const MinPartSize = 5 << 20

// tokenKey is the metadata field that holds an upload's token.
const tokenKey = "yarder-token"

// Config says where a bucket is and how to reach it.
type Config struct {
	Bucket       string
	Region       string
	Endpoint     string // empty for Amazon's own
	PathStyle    bool
	StorageClass string
	Credentials  Credentials
	web.Network  // AWS_CA_BUNDLE adds to its trust anchors
}

// Bucket is a store.Bucket on S3.
type Bucket struct {
	name      *string
	class     types.StorageClass
	client    *sdk.Client
	http      *web.Transport
	checksums *checksumChoice
	identity  aws.CredentialsProvider
	sessions  *sessions

	listsOnlyFolders atomic.Bool // see withListablePrefix
}

// Open checks cfg and returns its bucket. It sends no request.
func Open(ctx context.Context, cfg Config) (_ *Bucket, err error) {
	cfg.RootCAs, err = trustAnchors(cfg.RootCAs)
	if err != nil {
		return nil, err
	}
	base, err := cfg.Credentials.load(ctx, cfg.Region, cfg.Network)
	if err != nil {
		return nil, err
	}

	b := &Bucket{
		name:      aws.String(cfg.Bucket),
		class:     types.StorageClass(cfg.StorageClass),
		http:      web.NewTransport(cfg.Network),
		checksums: newChecksumChoice(cfg.Bucket),
		identity:  base.Credentials,
	}
	b.listsOnlyFolders.Store(isDirectoryBucket(cfg.Bucket))
	b.sessions = newSessions(b)
	b.client = sdk.NewFromConfig(base, func(o *sdk.Options) {
		if cfg.Endpoint != "" {
			o.BaseEndpoint = aws.String(cfg.Endpoint)
		}
		o.UsePathStyle = cfg.PathStyle
		o.HTTPClient = b.http
		o.ExpressCredentials = b.sessions
		o.HTTPSignerV4 = &signer{}
		o.Logger = logging.Nop{}
		// Retries belong to the retry package, so the SDK makes none.
		o.Retryer = aws.NopRetryer{}
		o.RetryMaxAttempts = 0
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		// A threshold of -1 turns "Expect: 100-continue" off.
		o.ContinueHeaderThresholdBytes = -1
		o.APIOptions = append(o.APIOptions, leaveAcceptEncodingUnsigned, leaveOutOperationID, keepSessionError)
	})
	return b, nil
}

// unsignedPayload saves a SHA-256 pass over a body. Its checksum header is signed.
func unsignedPayload(o *sdk.Options) {
	o.APIOptions = append(o.APIOptions, v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)
}

// Name implements store.Bucket.
func (b *Bucket) Name() string { return "s3://" + *b.name }

// Close implements store.Bucket.
func (b *Bucket) Close() { b.http.Close() }

// Put implements store.Bucket.
func (b *Bucket) Put(ctx context.Context, key string, body store.Body) error {
	put := func(sum checksum) (bool, error) { return b.put(ctx, key, body, sum) }
	if done, err := b.checksums.probe(body, put); done {
		return err
	}

	algorithm := b.checksums.current()
	sum, err := algorithm.compute(ctx, body)
	if err != nil {
		return err
	}
	echoed, err := put(sum)
	if err != nil {
		return b.checksums.fallBackIfRefused(err, algorithm, store.Transient)
	}
	return b.checksums.confirm(algorithm, echoed, store.Transient)
}

// put sends one PutObject request, and reports whether the reply echoes the CRC that was sent.
func (b *Bucket) put(ctx context.Context, key string, body store.Body, sum checksum) (echoed bool, err error) {
	in := &sdk.PutObjectInput{
		Bucket:         b.name,
		Key:            &key,
		StorageClass:   b.class,
		Body:           body.Open(),
		ContentLength:  &body.Size,
		ContentMD5:     sum.headerFor(md5Sum),
		ChecksumCRC32:  sum.headerFor(crc32Sum),
		ChecksumCRC32C: sum.headerFor(crc32cSum),
	}
	if body.Replaces != "" {
		in.IfMatch = &body.Replaces
	}
	out, err := b.client.PutObject(web.Sending(ctx, body), in, unsignedPayload)
	if err != nil {
		return false, b.classify(err, "s3:PutObject")
	}
	return sum.echoedIn(out.ChecksumCRC32C, out.ChecksumCRC32), nil
}

// Get implements store.Bucket.
func (b *Bucket) Get(ctx context.Context, key string, offset, length int64) (*store.Object, error) {
	in := &sdk.GetObjectInput{Bucket: b.name, Key: &key}
	if header := web.RangeHeader(offset, length); header != "" {
		in.Range = &header
	}
	out, err := b.client.GetObject(ctx, in)
	if err != nil {
		return nil, b.classify(err, "s3:GetObject, and s3:ListBucket to learn that an object is missing")
	}
	return web.Reply{
		Body:          out.Body,
		ContentRange:  aws.ToString(out.ContentRange),
		ContentLength: *cmp.Or(out.ContentLength, new(web.UnknownLength)),
		Version:       aws.ToString(out.ETag),
	}.Object(offset, length)
}

// Head implements store.Bucket.
func (b *Bucket) Head(ctx context.Context, key string) (store.Info, error) {
	out, err := b.client.HeadObject(ctx, &sdk.HeadObjectInput{Bucket: b.name, Key: &key})
	if err != nil {
		return store.Info{}, b.classifyHead(err)
	}
	return store.Info{
		Key:      key,
		Size:     aws.ToInt64(out.ContentLength),
		Token:    out.Metadata[tokenKey],
		Modified: aws.ToTime(out.LastModified),
	}, nil
}
