// Package doctor finds out whether a store is safe to keep segments in. It writes only
// under scratch keys, and only in ways that it has found that it can undo.
package doctor

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A Status is how a check came out.
type Status string

// The statuses. Only Failed makes a store unsafe.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// A Finding is the outcome of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// A Report is every check, in the order of their making.
type Report struct {
	Store    string    `json:"store"`
	Safe     bool      `json:"safe"`
	Findings []Finding `json:"findings"`
}

type doctor struct {
	*archive.Archive
	Report
	key string
}

// Examine makes every check that the store's earlier answers leave worth making.
func Examine(ctx context.Context, a *archive.Archive) Report {
	d := &doctor{Archive: a, Report: Report{Store: a.Bucket.Name()}, key: a.ScratchKey()}
	d.examine(ctx)
	d.Safe = ctx.Err() == nil && !slices.ContainsFunc(d.Findings, func(f Finding) bool { return f.Status == Failed })
	return d.Report
}

func (d *doctor) examine(ctx context.Context) {
	err := d.try(ctx, "list", Failed, func(ctx context.Context) error {
		_, err := d.Bucket.ListPage(ctx, d.key, "")
		return err
	})
	if err != nil && store.ClassOf(err) != store.Denied {
		return
	}
	canDelete := d.try(ctx, "delete", Failed, func(ctx context.Context) error { return d.Bucket.Delete(ctx, d.key) }) == nil
	if canDelete {
		d.objects(ctx)
	} else {
		d.add("write", Skipped, "what it wrote could not be deleted", "")
	}
	d.multipart(ctx, canDelete)
	rules := d.lifecycle(ctx)
	d.versioning(ctx, rules)
	if canDelete {
		d.tidy(context.WithoutCancel(ctx))
		d.softDelete(ctx)
	}
}

func (d *doctor) add(check string, status Status, detail, remedy string) {
	d.Findings = append(d.Findings, Finding{check, status, detail, remedy})
}

// try makes one check of a request. Its failure has the given status.
func (d *doctor) try(ctx context.Context, check string, gravity Status, request func(context.Context) error) error {
	d.Progress.Begin("trying to "+check, 0)
	started := time.Now()
	err := errors.Unwrap(d.Do(ctx, check, request))
	if err == nil {
		d.add(check, OK, fmt.Sprint("took ", time.Since(started).Round(100*time.Microsecond)), "")
		return nil
	}
	detail, remedy := err.Error(), "check the endpoint, the network and the store's own log"
	if failure, ok := errors.AsType[*store.Error](err); ok && failure.Hint != "" {
		detail, remedy = strings.Replace(detail, " ("+failure.Hint+")", "", 1), failure.Hint
	} else if store.ClassOf(err) == store.Denied {
		remedy = "give this identity the right to " + check
	}
	d.add(check, gravity, detail, remedy)
	return err
}

func (d *doctor) read(ctx context.Context, offset, length int64, want []byte) error {
	object, err := d.Bucket.Get(ctx, d.key, offset, length)
	if err != nil {
		return err
	}
	defer object.Close()
	got, err := io.ReadAll(io.LimitReader(object, int64(len(want))+1))
	if err == nil && !bytes.Equal(got, want) {
		err = &store.Error{Class: store.Corrupt, Err: errors.New("the bytes are not those that were written"), Hint: "do not use this store until that is explained"}
	}
	return err
}

func random(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return data
}

func (d *doctor) objects(ctx context.Context) {
	_ = d.try(ctx, "learn that an object is missing", Warning, func(ctx context.Context) error {
		if err := d.read(ctx, 0, store.ToEnd, nil); store.ClassOf(err) != store.NotFound {
			return cmp.Or(err, errors.New("the store serves an object that was never written"))
		}
		return nil
	})
	data, before := random(64<<10), time.Now()
	if d.try(ctx, "write", Failed, func(ctx context.Context) error { return d.Bucket.Put(ctx, d.key, store.BytesBody(data)) }) != nil {
		return
	}
	after := time.Now()
	if d.try(ctx, "read", Failed, func(ctx context.Context) error { return d.read(ctx, 0, store.ToEnd, data) }) != nil {
		return
	}
	if d.try(ctx, "read a range", Failed, func(ctx context.Context) error { return d.read(ctx, 1000, 5000, data[1000:6000]) }) == nil {
		d.latency(ctx, data)
	}
	d.clock(ctx, before, after)
	d.checksums(ctx)
	if enforced, err := d.EnforcesVersions(ctx); err == nil {
		d.add("conditional writes", OK, map[bool]string{true: "enforced", false: "not enforced, so 'yarder rewrap' looks again after a pause"}[enforced], "")
	}
}

// tidy also shows whether a delete that succeeds has any effect.
func (d *doctor) tidy(ctx context.Context) {
	err := d.Delete(ctx, d.key)
	if there, _ := d.Exists(ctx, d.key); there || err != nil {
		d.add("tidy up", Failed, fmt.Sprintf("%s: %v", d.key, cmp.Or(err, errors.New("it is still there after it was deleted"))),
			"delete it by hand, and look for an object lock or a retention policy on the bucket")
	}
}
