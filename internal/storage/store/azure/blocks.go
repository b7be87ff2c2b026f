package azure

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// Azure has no multipart uploads, only a blob's uncommitted blocks. It discards them when the blob is
// next committed or deleted, or after a week. So an upload here is a prefix shared by block ids, and
// neither an abort nor a crash leaves anything that Yarder has to clean up.

// blockID names a part of an upload. The number is padded because all of a blob's ids must have the same length.
func blockID(u store.Upload, number int) string {
	return base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%s-%05d", u.ID, number))
}

// CreateUpload implements store.Bucket.
func (b *Bucket) CreateUpload(_ context.Context, key, token string) (store.Upload, error) {
	return b.uploads.Add(store.Upload{Key: key}, token), nil
}

// PutPart implements store.Bucket.
func (b *Bucket) PutPart(ctx context.Context, u store.Upload, number int, _ int64, body store.Body) (store.Part, error) {
	if _, err := b.uploads.Get(u); err != nil {
		return store.Part{}, err
	}
	content, sum, err := withMD5(ctx, body)
	if err != nil {
		return store.Part{}, err
	}
	options := &blockblob.StageBlockOptions{TransactionalValidation: sum}
	_, err = b.container.NewBlockBlobClient(u.Key).StageBlock(ctx, blockID(u, number), content, options)
	return store.Part{Number: number, Size: body.Size}, classify(err)
}

// ProbeUpload implements store.Bucket.
func (b *Bucket) ProbeUpload(ctx context.Context, u store.Upload, hasParts bool) error {
	if _, err := b.uploads.Get(u); err != nil || !hasParts {
		return err
	}
	list, err := b.container.NewBlockBlobClient(u.Key).GetBlockList(ctx, blockblob.BlockListTypeUncommitted, nil)
	err = classify(err)
	if err != nil && store.ClassOf(err) != store.NotFound {
		return err
	}

	// The start of an encoded id depends only on the id of the upload, so all its blocks share it.
	ours := blockID(u, 0)[:len(u.ID)]
	isOurs := func(block *blockblob.Block) bool { return block.Name != nil && strings.HasPrefix(*block.Name, ours) }
	if !slices.ContainsFunc(list.UncommittedBlocks, isOurs) {
		return store.Errorf(store.UploadGone, "the store has discarded the blocks that it acknowledged")
	}
	return nil
}

// CompleteUpload implements store.Bucket.
func (b *Bucket) CompleteUpload(ctx context.Context, u store.Upload, parts []store.Part) error {
	token, err := b.uploads.Get(u)
	if err != nil {
		return err
	}
	ids := make([]string, len(parts))
	for i, part := range parts {
		ids[i] = blockID(u, part.Number)
	}
	options := &blockblob.CommitBlockListOptions{Metadata: map[string]*string{tokenKey: &token}}
	_, err = b.container.NewBlockBlobClient(u.Key).CommitBlockList(ctx, ids, options)
	if err == nil {
		b.uploads.Remove(u)
	}
	return classify(err)
}

// AbortUpload implements store.Bucket.
func (b *Bucket) AbortUpload(_ context.Context, u store.Upload) error {
	b.uploads.Remove(u)
	return nil
}

// ListUploads implements store.Bucket.
func (b *Bucket) ListUploads(_ context.Context, key string) ([]store.Upload, error) {
	return b.uploads.Of(key), nil
}
