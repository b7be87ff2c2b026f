package audit

import (
	"context"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// listUploads returns nothing for a store that cannot list the multipart uploads under a prefix.
func (a *auditor) listUploads(ctx context.Context) (uploads []store.Upload, err error) {
	lister, ok := a.Bucket.(store.UploadLister)
	if !ok {
		return nil, nil
	}
	err = a.Do(ctx, "list multipart uploads", func(ctx context.Context) (err error) {
		uploads, err = lister.UploadsUnder(ctx, a.Prefix)
		return err
	})
	return uploads, err
}

// findUploads finds the multipart uploads that are garbage, by the rules in garbage.go.
func (a *auditor) findUploads(ctx context.Context) error {
	if len(a.uploads) == 0 || a.Incomplete != "" {
		return nil
	}

	// Most uploads in the first listing were simply under way, and have ended since.
	again, err := a.listUploads(ctx)
	if err != nil {
		return err
	}
	type uploadKey struct{ key, id string }
	stillOpen := map[uploadKey]bool{}
	for _, upload := range again {
		stillOpen[uploadKey{key: upload.Key, id: upload.ID}] = true
	}

	var abandoned []*Garbage
	for _, upload := range a.uploads {
		reason := a.abandonedReason(upload)
		if reason != "" && stillOpen[uploadKey{key: upload.Key, id: upload.ID}] {
			abandoned = append(abandoned, &Garbage{Key: upload.Key, Upload: upload.ID, Since: upload.Started.UTC(), Reason: reason})
		}
	}
	err = archive.Each(ctx, a.Archive, "measuring uploads", archive.RequestsAtOnce, abandoned, a.measureUpload)
	for _, g := range abandoned {
		a.Uploads = append(a.Uploads, *g)
	}
	return err
}

// abandonedReason returns why an upload is garbage, or "" if it may not be.
func (a *auditor) abandonedReason(upload store.Upload) string {
	id, _, ok := a.ParseKey(upload.Key)
	if !ok {
		return ""
	}
	record := a.recordOf(id)
	if record != nil && a.isOurs(id) && record.changed < a.cutoff {
		switch record.state {
		case copyStarted:
			return "its copy was never finished"
		case copyFinished:
			return "its copy finished without it"
		}
	}
	return a.garbageReason(id)
}

// measureUpload ignores a failure, since the upload is garbage whatever its size.
func (a *auditor) measureUpload(ctx context.Context, g *Garbage) error {
	_ = a.Do(ctx, "list the parts of "+g.Key, func(ctx context.Context) (err error) {
		g.Bytes, err = a.Bucket.(store.UploadLister).UploadSize(ctx, store.Upload{Key: g.Key, ID: g.Upload})
		return err
	})
	return nil
}
