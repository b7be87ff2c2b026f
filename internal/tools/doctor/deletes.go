package doctor

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// These checks find settings under which a delete succeeds and frees no space.
// They cost money and lose no data, so they are warnings.

// checkVersioning needs the scratch object to exist. rules are the bucket's lifecycle rules, as far as they are known.
func (d *doctor) checkVersioning(ctx context.Context, rules []store.Rule) {
	const check = "versioning"
	reporter, ok := d.Bucket.(store.VersioningReporter)
	if !ok {
		return
	}
	var on bool
	err := d.Do(ctx, "read the setting", func(ctx context.Context) (err error) {
		on, err = reporter.Versioning(ctx, d.key)
		return err
	})
	if err != nil {
		d.add(check, Warning, "unknown: "+err.Error(),
			"see for yourself that it is off, or that a lifecycle rule expires noncurrent versions")
		return
	}
	if !on {
		d.add(check, OK, "off", "")
		return
	}
	for _, r := range rules {
		if r.Action == store.ExpireVersions && !r.Tagged && strings.HasPrefix(d.Prefix, r.Prefix) {
			d.add(check, OK, fmt.Sprintf("on, and the rule %q frees what is deleted after %s", r.Name, days(r.Days)), "")
			return
		}
	}
	d.add(check, Warning, "on, so deletes free nothing: each deleted object stays as a noncurrent version, as does this check's "+d.key,
		"turn versioning off, or add a lifecycle rule that expires noncurrent versions")
}

// checkSoftDelete needs the scratch object to have been deleted.
func (d *doctor) checkSoftDelete(ctx context.Context) {
	const check = "soft delete"
	reporter, ok := d.Bucket.(store.SoftDeleteReporter)
	if !ok {
		return
	}
	var kept time.Duration
	err := d.Do(ctx, "read the setting", func(ctx context.Context) (err error) {
		kept, err = reporter.SoftDelete(ctx, d.key)
		return err
	})
	switch {
	case err != nil:
		d.add(check, Warning, "unknown: "+err.Error(), "see for yourself whether it is on, as it often is by default")
	case kept == 0:
		d.add(check, OK, "off", "")
	default:
		period := days(int64(math.Ceil(kept.Hours() / 24)))
		d.add(check, Warning, "on, so deletes free nothing for "+period+": deleted segments and WAL files are billed for that long",
			"turn soft delete off, or allow for its cost")
	}
}

func days(n int64) string {
	if n == 1 {
		return "1 day"
	}
	return fmt.Sprint(n, " days")
}
