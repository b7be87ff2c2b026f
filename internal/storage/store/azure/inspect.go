package azure

import (
	"context"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
)

const day = 24 * time.Hour

// Versioning implements store.VersioningReporter. Only Azure's management API has the setting, but each blob shows it.
func (b *Bucket) Versioning(ctx context.Context, existingKey string) (bool, error) {
	reply, err := b.container.NewBlobClient(existingKey).GetProperties(ctx, nil)
	return valueOf(reply.VersionID) != "", classify(err)
}

// SoftDelete implements store.SoftDeleteReporter.
func (b *Bucket) SoftDelete(ctx context.Context, deletedKey string) (time.Duration, error) {
	reply, err := b.account.GetProperties(ctx, nil)
	if err != nil {
		// An identity or a SAS token may have rights to its container alone, and none to the account.
		return b.softDeleteOf(ctx, deletedKey)
	}
	retention := valueOf(reply.DeleteRetentionPolicy)
	if !valueOf(retention.Enabled) {
		return 0, nil
	}
	return time.Duration(max(valueOf(retention.Days), 1)) * day, nil
}

// softDeleteOf returns how long a blob that was just deleted is kept.
func (b *Bucket) softDeleteOf(ctx context.Context, key string) (time.Duration, error) {
	options := &container.ListBlobsFlatOptions{Prefix: &key, Include: container.ListBlobsInclude{Deleted: true}}
	listing, err := b.container.NewListBlobsFlatPager(options).NextPage(ctx)
	if err != nil {
		return 0, classify(err)
	}
	for _, item := range valueOf(listing.Segment).BlobItems {
		if valueOf(item.Deleted) {
			days := valueOf(valueOf(item.Properties).RemainingRetentionDays)
			return time.Duration(max(days, 1)) * day, nil
		}
	}
	return 0, nil
}
