package s3

import (
	"context"
	"errors"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/web"
)

// maxDeleteObjects is S3's limit on the keys of one DeleteObjects request.
const maxDeleteObjects = 1000

// deletePermission is what both DeleteObject and DeleteObjects need.
const deletePermission = "s3:DeleteObject"

// Delete implements store.Bucket.
func (b *Bucket) Delete(ctx context.Context, key string) error {
	_, err := b.client.DeleteObject(ctx, &sdk.DeleteObjectInput{Bucket: b.name, Key: &key})
	return web.IgnoreMissing(b.classify(err, deletePermission))
}

// MaxDeleteMany implements store.Bucket.
func (b *Bucket) MaxDeleteMany() int { return maxDeleteObjects }

// DeleteMany implements store.Bucket with DeleteObjects, whose reply is a 200 even if keys have failed.
// It does not ask for the quiet form of the reply, in which a store that did nothing would seem to have deleted everything.
func (b *Bucket) DeleteMany(ctx context.Context, keys []string) (deleted []string, err error) {
	objects := make([]types.ObjectIdentifier, len(keys))
	for i := range keys {
		objects[i].Key = &keys[i]
	}
	in := &sdk.DeleteObjectsInput{Bucket: b.name, Delete: &types.Delete{Objects: objects}}
	out, err := b.client.DeleteObjects(ctx, in, b.chooseDeleteChecksum)
	if err != nil {
		return nil, b.classify(err, deletePermission)
	}

	isGone := make(map[string]bool, len(keys))
	for _, object := range out.Deleted {
		isGone[aws.ToString(object.Key)] = true
	}
	var firstFailure error
	for _, failure := range out.Errors {
		missing := aws.ToString(failure.Code) == "NoSuchKey"
		isGone[aws.ToString(failure.Key)] = missing
		if !missing && firstFailure == nil {
			firstFailure = classifyKeyFailure(failure)
		}
	}
	for _, key := range keys {
		if isGone[key] {
			deleted = append(deleted, key)
		}
	}
	if firstFailure == nil && len(deleted) < len(keys) {
		return deleted, store.Errorf(store.Permanent, "the reply names only %d of %d keys as deleted", len(deleted), len(keys))
	}
	return deleted, firstFailure
}

// classifyKeyFailure describes one key's failure. It has a code, and no status of its own.
func classifyKeyFailure(of types.Error) error {
	failure := web.Refused(http.StatusOK, aws.ToString(of.Code), aws.ToString(of.Message))
	if known, ok := byCode[failure.Code]; ok {
		failure.Class = known.class
		failure.Hint = known.hint
	}
	if failure.Code == "InternalError" {
		failure.Class = store.Transient
	}
	return failure
}

// chooseDeleteChecksum sends Content-MD5 in place of the SDK's CRC32. DeleteObjects needs a checksum, and many stores
// take no other. The CRC32 stays for a store that has refused MD5 on an upload, and for a directory bucket.
func (b *Bucket) chooseDeleteChecksum(o *sdk.Options) {
	if b.checksums.current() == crc32Sum {
		return
	}
	o.APIOptions = append(o.APIOptions, func(stack *middleware.Stack) error {
		_, err := stack.Finalize.Remove("AWSChecksum:ComputeInputPayloadChecksum")
		return errors.Join(err, smithyhttp.AddContentChecksumMiddleware(stack))
	})
}
