package doctor

import (
	"context"
	"fmt"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// partSize is the least that every store takes.
const partSize = 5 << 20

// checkMultipart begins an upload and aborts it, and then begins another and completes it. If the store
// refuses the abort, the first upload is completed instead, so that deleting the object leaves nothing behind.
func (d *doctor) checkMultipart(ctx context.Context, canDelete bool) {
	if !canDelete && d.abort(ctx, store.Upload{Key: d.key, ID: "none"}) != nil {
		d.add("multipart upload", Skipped, "what it began could not be aborted", "")
		return
	}
	data := randomBytes(partSize + 1000)
	upload, parts, sendErr := d.sendParts(ctx, data)
	if upload.ID == "" {
		return
	}
	if sendErr == nil {
		d.checkUploadListings(ctx, upload)
	}

	// The requests that end an upload go on after an interruption.
	cleanup := context.WithoutCancel(ctx)
	abortErr := d.try(cleanup, "abort an upload", Failed, func(ctx context.Context) error { return d.Bucket.AbortUpload(ctx, upload) })
	if abortErr == nil {
		if sendErr != nil || !canDelete {
			return
		}
		upload, parts, sendErr = d.sendPartsAgain(ctx, data)
	}

	if sendErr == nil && canDelete {
		complete := func(ctx context.Context) error { return d.Bucket.CompleteUpload(ctx, upload, parts) }
		if d.try(cleanup, "complete an upload", Failed, complete) == nil {
			const from = partSize - 500
			read := func(ctx context.Context) error { return d.read(ctx, from, store.ToEnd, data[from:]) }
			_ = d.try(ctx, "read across parts", Failed, read)
			return
		}
	}
	if upload.ID != "" && d.abort(cleanup, upload) != nil {
		d.add("tidy up", Failed, fmt.Sprintf("the upload %s of %s is left", upload.ID, d.key), "abort it by hand")
	}
}

// abort adds no finding.
func (d *doctor) abort(ctx context.Context, upload store.Upload) error {
	return d.Do(ctx, "abort", func(ctx context.Context) error { return d.Bucket.AbortUpload(ctx, upload) })
}

func (d *doctor) checkUploadListings(ctx context.Context, upload store.Upload) {
	_ = d.try(ctx, "list an upload's parts", Warning, func(ctx context.Context) error { return d.Bucket.ProbeUpload(ctx, upload, true) })
	_ = d.try(ctx, "list uploads", Warning, func(ctx context.Context) error {
		_, err := d.Bucket.ListUploads(ctx, d.key)
		return err
	})
}

// sendParts begins an upload, and sends data in two parts.
func (d *doctor) sendParts(ctx context.Context, data []byte) (upload store.Upload, parts []store.Part, err error) {
	err = d.try(ctx, "begin an upload", Failed, func(ctx context.Context) (err error) {
		upload, err = d.Bucket.CreateUpload(ctx, d.key, "doctor")
		return err
	})
	if err != nil {
		return upload, nil, err
	}

	parts = make([]store.Part, 2)
	err = d.try(ctx, "send 5 MiB in parts", Failed, func(ctx context.Context) (err error) {
		// A retry does not send the large part again once that has arrived.
		if parts[0].Number == 0 {
			first, err := d.Bucket.PutPart(ctx, upload, 1, 0, store.BytesBody(data[:partSize]))
			if err != nil {
				return err
			}
			parts[0] = first
		}
		parts[1], err = d.Bucket.PutPart(ctx, upload, 2, partSize, store.BytesBody(data[partSize:]))
		return err
	})
	return upload, parts, err
}

// sendPartsAgain is sendParts, but keeps its findings only if it fails, since the first time has reported the same.
func (d *doctor) sendPartsAgain(ctx context.Context, data []byte) (store.Upload, []store.Part, error) {
	before := len(d.Findings)
	upload, parts, err := d.sendParts(ctx, data)
	if err == nil {
		d.Findings = d.Findings[:before]
	}
	return upload, parts, err
}
