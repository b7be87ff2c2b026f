package s3

import (
	"context"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// A token of ListPage begins with one of these, which says what the rest of it is.
const (
	continuationToken = "token:"
	startAfterKey     = "after:"
)

// isDirectoryBucket reports whether name is that of an S3 Express bucket, or of an access point of one.
func isDirectoryBucket(name string) bool {
	return strings.HasSuffix(name, "--x-s3") || strings.HasSuffix(name, "--xa-s3")
}

// withListablePrefix calls list with a prefix that the store takes and that covers the one given.
// A directory bucket takes only prefixes that end in a slash, so it is asked for the whole folder,
// and list must drop the keys that were not wanted. Such a bucket is known by its name or, since
// a gateway may give it another, by refusing a prefix and then accepting its folder.
func (b *Bucket) withListablePrefix(prefix string, list func(prefix string) error) error {
	folder := prefix[:strings.LastIndex(prefix, "/")+1]
	if folder == prefix || b.listsOnlyFolders.Load() {
		return list(folder)
	}
	err := list(prefix)
	if !refusesPrefix(err) {
		return err
	}
	err = list(folder)
	if err == nil {
		b.listsOnlyFolders.Store(true)
	}
	return err
}

func refusesPrefix(err error) bool {
	status := store.StatusOf(err)
	if status != http.StatusBadRequest && status != http.StatusNotImplemented {
		return false
	}
	return store.ClassOf(err) == store.Permanent
}

// ListPage implements store.Bucket.
func (b *Bucket) ListPage(ctx context.Context, prefix, token string) (store.Page, error) {
	in := &sdk.ListObjectsV2Input{Bucket: b.name}
	if rest, ok := strings.CutPrefix(token, continuationToken); ok {
		in.ContinuationToken = &rest
	}
	if rest, ok := strings.CutPrefix(token, startAfterKey); ok {
		in.StartAfter = &rest
	}
	var out *sdk.ListObjectsV2Output
	list := func(prefix string) (err error) {
		in.Prefix = &prefix
		out, err = b.client.ListObjectsV2(ctx, in)
		return b.classify(err, "s3:ListBucket")
	}
	if err := b.withListablePrefix(prefix, list); err != nil {
		return store.Page{}, err
	}

	var page store.Page
	for _, object := range out.Contents {
		key := aws.ToString(object.Key)
		if strings.HasPrefix(key, prefix) {
			info := store.Info{Key: key, Size: aws.ToInt64(object.Size), Modified: aws.ToTime(object.LastModified)}
			page.Objects = append(page.Objects, info)
		}
	}
	switch {
	case !aws.ToBool(out.IsTruncated):
		// This is the last page.
	case aws.ToString(out.NextContinuationToken) != "":
		page.Next = continuationToken + *out.NextContinuationToken
	case len(out.Contents) > 0:
		// A server that gives no token has only the older way of paging, by key, so it lists in order.
		page.Next = startAfterKey + aws.ToString(out.Contents[len(out.Contents)-1].Key)
	default:
		return store.Page{}, store.Errorf(store.Transient, "the listing is cut short and does not say how to go on")
	}
	return page, nil
}
