// Package azure is a store.Bucket on a container of Azure Blob Storage.
package azure

import (
	"cmp"
	"context"
	"crypto/md5"
	"errors"
	"io"
	"net/url"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/web"
)

// tokenKey is the metadata field that holds an upload's token. It must be an identifier.
const tokenKey = "yardertoken"

const listPageSize = 1000

// Bucket is a store.Bucket on Azure Blob Storage.
type Bucket struct {
	name      string
	transport *web.Transport
	account   *service.Client
	container *container.Client
	// uploads holds the token of each unfinished upload.
	uploads web.Uploads[string]
}

// Open checks cfg and returns its container. It sends no request.
func Open(cfg Config) (_ *Bucket, err error) {
	b := &Bucket{name: cfg.Container, transport: web.NewTransport(cfg.Network)}
	b.account, err = cfg.client(b.transport)
	if err != nil {
		return nil, err
	}
	b.container = b.account.NewContainerClient(url.PathEscape(cfg.Container))
	return b, nil
}

// Name implements store.Bucket.
func (b *Bucket) Name() string { return "azblob://" + b.name }

// Close implements store.Bucket.
func (b *Bucket) Close() { b.transport.Close() }

// withMD5 returns body in the SDK's form, and the MD5 digest against which the store verifies it.
func withMD5(ctx context.Context, body store.Body) (io.ReadSeekCloser, blob.TransferValidationTypeMD5, error) {
	digest := md5.New()
	err := body.CopyTo(ctx, digest)
	return streaming.NopCloser(body.Open()), digest.Sum(nil), err
}

// Put implements store.Bucket.
func (b *Bucket) Put(ctx context.Context, key string, body store.Body) error {
	content, sum, err := withMD5(ctx, body)
	if err != nil {
		return err
	}
	options := &blockblob.UploadOptions{TransactionalValidation: sum}
	if body.Replaces != "" {
		ifMatch := &blob.ModifiedAccessConditions{IfMatch: new(azcore.ETag(body.Replaces))}
		options.AccessConditions = &blob.AccessConditions{ModifiedAccessConditions: ifMatch}
	}
	_, err = b.container.NewBlockBlobClient(key).Upload(ctx, content, options)
	return classify(err)
}

// TestChecksums implements store.ChecksumTester.
func (b *Bucket) TestChecksums(ctx context.Context, key string) (enforced, others []string, err error) {
	return store.SortChecksums([]string{"MD5"}, func(string) error {
		content := streaming.NopCloser(strings.NewReader("these bytes"))
		wrongSum := make(blob.TransferValidationTypeMD5, md5.Size)
		options := &blockblob.UploadOptions{TransactionalValidation: wrongSum}
		_, err := b.container.NewBlockBlobClient(key).Upload(ctx, content, options)
		return classify(err)
	})
}

// Get implements store.Bucket.
func (b *Bucket) Get(ctx context.Context, key string, offset, length int64) (*store.Object, error) {
	options := &blob.DownloadStreamOptions{Range: blob.HTTPRange{Offset: offset, Count: max(length, 0)}}
	reply, err := b.container.NewBlobClient(key).DownloadStream(ctx, options)
	if err != nil {
		return nil, classify(err)
	}
	return web.Reply{
		Body:          reply.Body,
		ContentRange:  valueOf(reply.ContentRange),
		ContentLength: *cmp.Or(reply.ContentLength, new(web.UnknownLength)),
		Version:       string(valueOf(reply.ETag)),
	}.Object(offset, length)
}

// Head implements store.Bucket.
func (b *Bucket) Head(ctx context.Context, key string) (store.Info, error) {
	reply, err := b.container.NewBlobClient(key).GetProperties(ctx, nil)
	if err != nil {
		return store.Info{}, classify(err)
	}
	info := store.Info{Key: key, Size: valueOf(reply.ContentLength), Modified: valueOf(reply.LastModified)}
	for name, value := range reply.Metadata {
		if strings.EqualFold(name, tokenKey) && value != nil {
			info.Token = *value
		}
	}
	return info, nil
}

// ListPage implements store.Bucket.
func (b *Bucket) ListPage(ctx context.Context, prefix, token string) (store.Page, error) {
	options := &container.ListBlobsFlatOptions{Prefix: &prefix, MaxResults: new(int32(listPageSize))}
	if token != "" {
		options.Marker = &token
	}
	listing, err := b.container.NewListBlobsFlatPager(options).NextPage(ctx)
	if err != nil {
		return store.Page{}, classify(err)
	}
	if listing.Segment == nil {
		return store.Page{}, store.Errorf(store.Transient, "the reply holds no listing")
	}
	page := store.Page{Next: valueOf(listing.NextMarker)}
	for _, item := range listing.Segment.BlobItems {
		if item.Name == nil || item.Properties == nil {
			continue
		}
		info := store.Info{Key: *item.Name, Size: valueOf(item.Properties.ContentLength), Modified: valueOf(item.Properties.LastModified)}
		page.Objects = append(page.Objects, info)
	}
	return page, nil
}

// valueOf returns a field of a reply, or its zero value if the service left it out.
func valueOf[T any](field *T) (value T) {
	if field != nil {
		value = *field
	}
	return value
}

const (
	hintKeys     = "check the account's key or the SAS token, and this machine's clock"
	hintArchived = "the blob is archived: rehydrate it, and keep lifecycle rules off live segments"
)

// byCode holds the error codes that say more than their status does.
var byCode = map[string]struct {
	class store.Class
	hint  string
}{
	"ContainerNotFound":               {class: store.Permanent, hint: "create the container, or check its name"},
	"InvalidBlockList":                {class: store.UploadGone},
	"InvalidBlobOrBlock":              {class: store.UploadGone},
	"Md5Mismatch":                     {class: store.Corrupt},
	"AuthenticationFailed":            {class: store.Denied, hint: hintKeys},
	"AuthorizationPermissionMismatch": {class: store.Denied, hint: "the identity needs the role Storage Blob Data Contributor"},
	"BlobArchived":                    {class: store.Permanent, hint: hintArchived},
}

// Azurite has no code of its own for a wrong checksum.
var aboutChecksum = regexp.MustCompile(`(?i)contentMD5 doesn.{1,6}t match`)

// aboutVersion matches Azure's and Azurite's words for an x-ms-version that they do not know.
var aboutVersion = regexp.MustCompile(`(?i)HeaderName>x-ms-version|API version`)

const hintVersion = "the store does not know this version of Azure's API; " +
	"set an older one with api-version in the store's URL, or the plugin's yarder.azure.api.version"

// classify turns an SDK error into a *store.Error. The SDK's own text is left out, since it holds the URL.
func classify(err error) error {
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[*store.Error](err); ok {
		return known
	}
	answer, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return web.Unanswered(err)
	}
	failure := web.Refused(answer.StatusCode, answer.ErrorCode, "")
	known, isKnown := byCode[answer.ErrorCode]
	switch {
	case isKnown:
		failure.Class = known.class
		failure.Hint = known.hint
	case aboutChecksum.MatchString(answer.Error()):
		failure.Class = store.Corrupt
	case answer.ErrorCode == "InvalidHeaderValue" && aboutVersion.MatchString(answer.Error()):
		failure.Hint = hintVersion
	}
	return failure
}
