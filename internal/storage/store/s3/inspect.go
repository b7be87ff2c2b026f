package s3

import (
	"cmp"
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/web"
)

// UploadsUnder implements store.UploadLister.
func (b *Bucket) UploadsUnder(ctx context.Context, prefix string) (uploads []store.Upload, err error) {
	type uploadName struct{ key, id string }
	seen := map[uploadName]bool{}
	in := &sdk.ListMultipartUploadsInput{Bucket: b.name}
	for {
		var out *sdk.ListMultipartUploadsOutput
		err := b.withListablePrefix(prefix, func(prefix string) (err error) {
			in.Prefix = &prefix
			out, err = b.client.ListMultipartUploads(ctx, in)
			return b.classify(err, "s3:ListBucketMultipartUploads")
		})
		if err != nil {
			return uploads, web.IgnoreMissing(err)
		}

		before := len(seen)
		for _, found := range out.Uploads {
			u := store.Upload{Key: aws.ToString(found.Key), ID: aws.ToString(found.UploadId), Started: aws.ToTime(found.Initiated)}
			name := uploadName{key: u.Key, id: u.ID}
			if !seen[name] && u.ID != "" && strings.HasPrefix(u.Key, prefix) {
				uploads = append(uploads, u)
			}
			seen[name] = true
		}

		// A page with nothing new ends the listing, or a store that ignores the markers would never finish it.
		if !aws.ToBool(out.IsTruncated) || len(seen) == before {
			return uploads, nil
		}
		in.KeyMarker = out.NextKeyMarker
		in.UploadIdMarker = out.NextUploadIdMarker
	}
}

// UploadSize implements store.UploadLister.
func (b *Bucket) UploadSize(ctx context.Context, u store.Upload) (size int64, err error) {
	pages := sdk.NewListPartsPaginator(b.client, &sdk.ListPartsInput{Bucket: b.name, Key: &u.Key, UploadId: &u.ID},
		func(o *sdk.ListPartsPaginatorOptions) { o.StopOnDuplicateToken = true })
	for pages.HasMorePages() {
		out, err := pages.NextPage(ctx)
		if err != nil {
			return 0, b.classifyUpload(err, "s3:ListMultipartUploadParts")
		}
		for _, part := range out.Parts {
			size += aws.ToInt64(part.Size)
		}
	}
	return size, nil
}

// Rules implements store.RuleLister.
func (b *Bucket) Rules(ctx context.Context) (rules []store.Rule, err error) {
	out, err := b.client.GetBucketLifecycleConfiguration(ctx, &sdk.GetBucketLifecycleConfigurationInput{Bucket: b.name})
	if err != nil {
		return nil, web.IgnoreMissing(b.classify(err, readLifecycle))
	}
	for _, rule := range out.Rules {
		if rule.Status == types.ExpirationStatusEnabled {
			rules = append(rules, splitByAction(rule)...)
		}
	}
	return rules, nil
}

// splitByAction returns a store.Rule for each action of an S3 lifecycle rule that matters to Yarder.
func splitByAction(rule types.LifecycleRule) (rules []store.Rule) {
	filter := cmp.Or(rule.Filter, &types.LifecycleRuleFilter{})
	and := cmp.Or(filter.And, &types.LifecycleRuleAndOperator{})
	prefix := aws.ToString(cmp.Or(and.Prefix, filter.Prefix, rule.Prefix)) //nolint:staticcheck // old rules have it there
	add := func(action store.Action, days *int32) {
		rules = append(rules, store.Rule{
			Name:   aws.ToString(rule.ID),
			Prefix: prefix,
			Action: action,
			Days:   int64(aws.ToInt32(days)),
			Tagged: filter.Tag != nil || len(and.Tags) > 0,
		})
	}

	if expiry := rule.Expiration; expiry != nil && (aws.ToInt32(expiry.Days) > 0 || expiry.Date != nil) {
		add(store.Expire, expiry.Days)
	}
	for _, transition := range rule.Transitions {
		class := transition.StorageClass
		if class == types.TransitionStorageClassGlacier || class == types.TransitionStorageClassDeepArchive {
			add(store.Archive, transition.Days)
		}
	}
	// A rule that spares the newest noncurrent versions never frees an object that was written once.
	if expiry := rule.NoncurrentVersionExpiration; expiry != nil && aws.ToInt32(expiry.NewerNoncurrentVersions) == 0 {
		add(store.ExpireVersions, expiry.NoncurrentDays)
	}
	if abort := rule.AbortIncompleteMultipartUpload; abort != nil {
		add(store.AbortUploads, abort.DaysAfterInitiation)
	}
	return rules
}

// Versioning implements store.VersioningReporter.
func (b *Bucket) Versioning(ctx context.Context, existingKey string) (bool, error) {
	if isDirectoryBucket(*b.name) {
		// S3 Express has no versioning.
		return false, nil
	}
	setting, err := b.client.GetBucketVersioning(ctx, &sdk.GetBucketVersioningInput{Bucket: b.name})
	if err == nil {
		return setting.Status == types.BucketVersioningStatusEnabled, nil
	}

	// A least-privilege policy does not allow that request, and some stores lack it.
	// An object's version id answers the same question.
	object, err := b.client.HeadObject(ctx, &sdk.HeadObjectInput{Bucket: b.name, Key: &existingKey})
	if err != nil {
		return false, b.classifyHead(err)
	}
	id := aws.ToString(object.VersionId)
	return id != "" && id != "null", nil
}

// TestChecksums implements store.ChecksumTester.
func (b *Bucket) TestChecksums(ctx context.Context, key string) (enforced, others []string, err error) {
	return store.SortChecksums([]string{string(crc32cSum), string(crc32Sum), string(md5Sum)}, func(kind string) error {
		wrong, _ := algorithm(kind).compute(ctx, store.BytesBody([]byte("other bytes")))
		_, err := b.put(ctx, key, store.BytesBody([]byte("these bytes")), wrong)
		return err
	})
}
