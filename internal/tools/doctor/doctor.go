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
	"github.com/yarder-project/yarder/internal/tools/rewrap"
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

// A Report is every check, in the order in which they were made.
type Report struct {
	Store    string    `json:"store"`
	Safe     bool      `json:"safe"`
	Findings []Finding `json:"findings"`
}

// timePrecision is what the times in findings are rounded to.
const timePrecision = 100 * time.Microsecond

type doctor struct {
	*archive.Archive
	Report
	key string // the scratch key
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

	// The delete is tried before anything is written, so that nothing is left behind where it is refused.
	err = d.try(ctx, "delete", Failed, func(ctx context.Context) error { return d.Bucket.Delete(ctx, d.key) })
	canDelete := err == nil
	if canDelete {
		d.checkObjects(ctx)
	} else {
		d.add("write", Skipped, "what it wrote could not be deleted", "")
	}
	d.checkMultipart(ctx, canDelete)
	rules := d.checkLifecycle(ctx)
	d.checkVersioning(ctx, rules)
	if canDelete {
		d.removeScratchKey(context.WithoutCancel(ctx))
		d.checkSoftDelete(ctx)
	}
}

func (d *doctor) add(check string, status Status, detail, remedy string) {
	d.Findings = append(d.Findings, Finding{Check: check, Status: status, Detail: detail, Remedy: remedy})
}

// try sends a request, and adds its outcome as the finding of a check.
func (d *doctor) try(ctx context.Context, check string, onFailure Status, request func(context.Context) error) error {
	d.Progress.Begin("trying to "+check, 0)
	started := time.Now()
	// The retrier wraps an error in the name of the request, which the finding has already.
	err := errors.Unwrap(d.Do(ctx, check, request))
	if err == nil {
		d.add(check, OK, fmt.Sprint("took ", time.Since(started).Round(timePrecision)), "")
		return nil
	}

	detail := err.Error()
	remedy := "check the endpoint, the network and the store's own log"
	if failure, ok := errors.AsType[*store.Error](err); ok && failure.Hint != "" {
		detail = strings.Replace(detail, " ("+failure.Hint+")", "", 1)
		remedy = failure.Hint
	} else if store.ClassOf(err) == store.Denied {
		remedy = "give this identity the right to " + check
	}
	d.add(check, onFailure, detail, remedy)
	return err
}

// read fails unless a range of the scratch object holds want.
func (d *doctor) read(ctx context.Context, offset, length int64, want []byte) error {
	object, err := d.Bucket.Get(ctx, d.key, offset, length)
	if err != nil {
		return err
	}
	defer object.Close()
	got, err := io.ReadAll(io.LimitReader(object, int64(len(want))+1))
	if err == nil && !bytes.Equal(got, want) {
		err = &store.Error{
			Class: store.Corrupt,
			Err:   errors.New("the bytes are not those that were written"),
			Hint:  "do not use this store until that is explained",
		}
	}
	return err
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return data
}

// checkObjects writes the scratch object, and makes the checks that read it.
func (d *doctor) checkObjects(ctx context.Context) {
	_ = d.try(ctx, "learn that an object is missing", Warning, func(ctx context.Context) error {
		if err := d.read(ctx, 0, store.ToEnd, nil); store.ClassOf(err) != store.NotFound {
			return cmp.Or(err, errors.New("the store serves an object that was never written"))
		}
		return nil
	})

	data := randomBytes(64 << 10)
	beforeWrite := time.Now()
	err := d.try(ctx, "write", Failed, func(ctx context.Context) error { return d.Bucket.Put(ctx, d.key, store.BytesBody(data)) })
	if err != nil {
		return
	}
	afterWrite := time.Now()

	err = d.try(ctx, "read", Failed, func(ctx context.Context) error { return d.read(ctx, 0, store.ToEnd, data) })
	if err != nil {
		return
	}
	err = d.try(ctx, "read a range", Failed, func(ctx context.Context) error { return d.read(ctx, 1000, 5000, data[1000:6000]) })
	if err == nil {
		d.checkLatency(ctx, data)
	}
	d.checkClock(ctx, beforeWrite, afterWrite)
	d.checkChecksums(ctx)
	d.checkConditionalWrites(ctx)
}

func (d *doctor) checkConditionalWrites(ctx context.Context) {
	enforced, err := rewrap.EnforcesIfMatch(ctx, d.Archive)
	if err != nil {
		return
	}
	detail := "enforced"
	if !enforced {
		detail = "not enforced, so 'yarder rewrap' looks again after a pause"
	}
	d.add("conditional writes", OK, detail, "")
}

// removeScratchKey also shows whether a delete that succeeds has any effect.
func (d *doctor) removeScratchKey(ctx context.Context) {
	err := d.Delete(ctx, d.key)
	exists, _ := d.Exists(ctx, d.key)
	if exists || err != nil {
		d.add("tidy up", Failed, fmt.Sprintf("%s: %v", d.key, cmp.Or(err, errors.New("it is still there after it was deleted"))),
			"delete it by hand, and look for an object lock or a retention policy on the bucket")
	}
}
