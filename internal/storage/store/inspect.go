package store

import (
	"context"
	"time"
)

// The interfaces in this file are optional. They are what some stores can tell an operator beyond what a Bucket does.

// An UploadLister knows of unfinished uploads whoever began them.
type UploadLister interface {
	// UploadsUnder returns the unfinished uploads whose keys begin with prefix.
	UploadsUnder(ctx context.Context, prefix string) ([]Upload, error)
	// UploadSize returns the bytes of an upload's parts.
	UploadSize(ctx context.Context, u Upload) (int64, error)
}

// An Action is what a lifecycle rule does.
type Action string

// The actions that matter to segments. Archived objects cannot be read until they are restored.
const (
	Expire       Action = "expire"
	Archive      Action = "archive"
	AbortUploads Action = "abort"
	// ExpireVersions removes the noncurrent versions that deletes leave in a bucket with versioning.
	ExpireVersions Action = "expire versions"
)

// A Rule is one action of a lifecycle rule that is in force.
type Rule struct {
	Name   string
	Prefix string
	Action Action
	// Days is the age at which the rule acts, or 0 if it acts on a fixed date.
	Days int64
	// Tagged says that the rule applies only to objects with a tag or a similar mark, which Yarder never sets.
	Tagged bool
}

// A RuleLister knows its bucket's lifecycle rules.
type RuleLister interface {
	Rules(ctx context.Context) ([]Rule, error)
}

// A VersioningReporter is a store that may keep each deleted object as a noncurrent version.
type VersioningReporter interface {
	// Versioning reports whether it does. existingKey names an object that was just written.
	Versioning(ctx context.Context, existingKey string) (bool, error)
}

// A SoftDeleteReporter is a store that may keep, and bill, deleted objects for a time.
type SoftDeleteReporter interface {
	// SoftDelete returns that time, or 0. deletedKey names an object that was just deleted.
	SoftDelete(ctx context.Context, deletedKey string) (time.Duration, error)
}

// A ChecksumTester sends other checksums than the CRC32C of a Body.
type ChecksumTester interface {
	TestChecksums(ctx context.Context, key string) (enforced, others []string, err error)
}

// TestChecksums writes to key under a wrong checksum of each kind that a bucket can send.
// It returns the kinds for which the store noticed the mismatch, and the others.
func TestChecksums(ctx context.Context, b Bucket, key string) (enforced, others []string, err error) {
	if tester, ok := b.(ChecksumTester); ok {
		return tester.TestChecksums(ctx, key)
	}
	return SortChecksums([]string{"CRC32C"}, func(string) error {
		body := BytesBody([]byte("these bytes"))
		body.CRC32C++
		return b.Put(ctx, key, body)
	})
}

// SortChecksums divides kinds by the outcome of write, which must send a wrong checksum of the given kind.
// A kind is enforced if the store calls the bytes corrupt, and not if it accepts them or refuses the kind itself.
func SortChecksums(kinds []string, write func(kind string) error) (enforced, others []string, err error) {
	for _, kind := range kinds {
		err := write(kind)
		switch {
		case ClassOf(err) == Corrupt:
			enforced = append(enforced, kind)
		case err == nil, ClassOf(err) == Permanent:
			others = append(others, kind)
		default:
			return nil, nil, err
		}
	}
	return enforced, others, nil
}
