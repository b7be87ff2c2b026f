package doctor

import (
	"context"
	"fmt"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// partSize is the least that every store takes.
const partSize = 5 << 20

// multipart uses one upload for every check, so that a refused abort can be mended by completing it and deleting the object.
func (d *doctor) multipart(ctx context.Context, canDelete bool) {
	abort := func(ctx context.Context, u store.Upload) error {
		return d.Do(ctx, "abort", func(ctx context.Context) error { return d.Bucket.AbortUpload(ctx, u) })
	}
	if !canDelete && abort(ctx, store.Upload{Key: d.key, ID: "none"}) != nil {
		d.add("multipart upload", Skipped, "what it began could not be aborted", "")
		return
	}
	data := random(partSize + 1000)
	u, parts, err := d.begin(ctx, data, true)
	if u.ID == "" {
		return
	}
	tidy := context.WithoutCancel(ctx)
	if err == nil {
		_ = d.try(ctx, "list an upload's parts", Warning, func(ctx context.Context) error { return d.Bucket.ProbeUpload(ctx, u, true) })
		_ = d.try(ctx, "list uploads", Warning, func(ctx context.Context) error {
			_, err := d.Bucket.ListUploads(ctx, d.key)
			return err
		})
	}
	aborted := d.try(tidy, "abort an upload", Failed, func(ctx context.Context) error { return d.Bucket.AbortUpload(ctx, u) }) == nil
	if aborted && (err != nil || !canDelete) {
		return
	} else if aborted {
		u, parts, err = d.begin(ctx, data, false)
	}
	if err == nil && canDelete {
		if err = d.try(tidy, "complete an upload", Failed, func(ctx context.Context) error { return d.Bucket.CompleteUpload(ctx, u, parts) }); err == nil {
			_ = d.try(ctx, "read across parts", Failed, func(ctx context.Context) error { return d.read(ctx, partSize-500, store.ToEnd, data[partSize-500:]) })
			return
		}
	}
	if u.ID != "" && abort(tidy, u) != nil {
		d.add("tidy up", Failed, fmt.Sprintf("the upload %s of %s is left", u.ID, d.key), "abort it by hand")
	}
}

// begin sends data in two parts. Unless it is the first time, only a failure is a finding.
func (d *doctor) begin(ctx context.Context, data []byte, first bool) (u store.Upload, parts []store.Part, err error) {
	before := len(d.Findings)
	err = d.try(ctx, "begin an upload", Failed, func(ctx context.Context) (err error) {
		u, err = d.Bucket.CreateUpload(ctx, d.key, "doctor")
		return err
	})
	if parts = make([]store.Part, 2); err == nil {
		err = d.try(ctx, "send 5 MiB in parts", Failed, func(ctx context.Context) (err error) {
			if parts[0].Number == 0 {
				if parts[0], err = d.Bucket.PutPart(ctx, u, 1, 0, store.BytesBody(data[:partSize])); err != nil {
					parts[0] = store.Part{}
					return err
				}
			}
			parts[1], err = d.Bucket.PutPart(ctx, u, 2, partSize, store.BytesBody(data[partSize:]))
			return err
		})
	}
	if !first && err == nil {
		d.Findings = d.Findings[:before]
	}
	return u, parts, err
}
