package s3

import (
	"context"
	"errors"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/web"
)

// CreateUpload implements store.Bucket.
func (b *Bucket) CreateUpload(ctx context.Context, key, token string) (store.Upload, error) {
	algorithm := b.checksums.current()
	in := &sdk.CreateMultipartUploadInput{
		Bucket:       b.name,
		Key:          &key,
		StorageClass: b.class,
		Metadata:     map[string]string{tokenKey: token},
	}
	if algorithm.isCRC() {
		in.ChecksumAlgorithm = types.ChecksumAlgorithm(algorithm)
	}
	out, err := b.client.CreateMultipartUpload(ctx, in)
	if err != nil {
		return store.Upload{}, b.checksums.fallBackIfRefused(b.classify(err, "s3:PutObject"), algorithm, store.Transient)
	}
	if aws.ToString(out.UploadId) == "" {
		return store.Upload{}, &store.Error{Class: store.Transient, Unsettled: true, Err: errors.New("the reply holds no upload id")}
	}
	return store.Upload{Key: key, ID: *out.UploadId, Checksum: string(algorithm)}, nil
}

// PutPart implements store.Bucket. An upload keeps the checksum algorithm that it was created with,
// so a change of algorithm is reported as store.UploadGone, which makes the caller start a new upload.
func (b *Bucket) PutPart(ctx context.Context, u store.Upload, number int, _ int64, body store.Body) (store.Part, error) {
	algorithm := algorithm(u.Checksum)
	sum, err := algorithm.compute(ctx, body)
	if err != nil {
		return store.Part{}, err
	}

	out, err := b.client.UploadPart(web.Sending(ctx, body), &sdk.UploadPartInput{
		Bucket:         b.name,
		Key:            &u.Key,
		UploadId:       &u.ID,
		PartNumber:     aws.Int32(int32(number)),
		Body:           body.Open(),
		ContentLength:  &body.Size,
		ContentMD5:     sum.headerFor(md5Sum),
		ChecksumCRC32:  sum.headerFor(crc32Sum),
		ChecksumCRC32C: sum.headerFor(crc32cSum),
	}, unsignedPayload)
	if err != nil {
		return store.Part{}, b.checksums.fallBackIfRefused(b.classifyUpload(err, "s3:PutObject"), algorithm, store.UploadGone)
	}
	if aws.ToString(out.ETag) == "" {
		return store.Part{}, store.Errorf(store.Transient, "the reply holds no ETag")
	}

	echoed := sum.echoedIn(out.ChecksumCRC32C, out.ChecksumCRC32)
	if err := b.checksums.confirm(algorithm, echoed, store.UploadGone); err != nil {
		return store.Part{}, err
	}
	return store.Part{Number: number, Size: body.Size, ETag: *out.ETag, Checksum: sum.value}, nil
}

// ProbeUpload implements store.Bucket.
func (b *Bucket) ProbeUpload(ctx context.Context, u store.Upload, hasParts bool) error {
	out, err := b.client.ListParts(ctx, &sdk.ListPartsInput{Bucket: b.name, Key: &u.Key, UploadId: &u.ID})
	if err != nil {
		return b.classifyUpload(err, "s3:ListMultipartUploadParts")
	}
	// SeaweedFS answers 200 and no parts for an upload that it has forgotten.
	if hasParts && len(out.Parts) == 0 {
		return store.Errorf(store.UploadGone, "the store lists none of the parts that it acknowledged")
	}
	return nil
}

// CompleteUpload implements store.Bucket.
func (b *Bucket) CompleteUpload(ctx context.Context, u store.Upload, parts []store.Part) error {
	algorithm := algorithm(u.Checksum)
	listed := make([]types.CompletedPart, len(parts))
	for i, part := range parts {
		sum := checksum{algorithm: algorithm, value: part.Checksum}
		listed[i] = types.CompletedPart{
			PartNumber:     aws.Int32(int32(part.Number)),
			ETag:           aws.String(part.ETag),
			ChecksumCRC32:  sum.headerFor(crc32Sum),
			ChecksumCRC32C: sum.headerFor(crc32cSum),
		}
	}

	out, err := b.client.CompleteMultipartUpload(ctx, &sdk.CompleteMultipartUploadInput{
		Bucket:          b.name,
		Key:             &u.Key,
		UploadId:        &u.ID,
		MultipartUpload: &types.CompletedMultipartUpload{Parts: listed},
	})
	if err != nil {
		return b.checksums.fallBackIfRefused(b.classifyUpload(err, "s3:PutObject"), algorithm, store.UploadGone)
	}
	// The status is sent before the work is done, so a 200 alone proves nothing.
	if out.Key == nil && out.Bucket == nil && out.Location == nil && out.ETag == nil {
		return &store.Error{Class: store.Transient, Unsettled: true, Err: errors.New("the reply ended before its result")}
	}
	return nil
}

// AbortUpload implements store.Bucket.
func (b *Bucket) AbortUpload(ctx context.Context, u store.Upload) error {
	_, err := b.client.AbortMultipartUpload(ctx, &sdk.AbortMultipartUploadInput{Bucket: b.name, Key: &u.Key, UploadId: &u.ID})
	return web.IgnoreMissing(b.classify(err, "s3:AbortMultipartUpload"))
}

// ListUploads implements store.Bucket. It asks with the whole key as the prefix,
// the only form that MinIO answers.
func (b *Bucket) ListUploads(ctx context.Context, key string) ([]store.Upload, error) {
	uploads, err := b.UploadsUnder(ctx, key)
	return slices.DeleteFunc(uploads, func(u store.Upload) bool { return u.Key != key }), err
}
