package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// slowRead leaves no room for a segment's three first requests within Kafka's remote.fetch.max.wait.ms.
	slowRead = 150 * time.Millisecond
	// maxSkew is well short of the 15 minutes at which stores refuse a signature.
	maxSkew = time.Minute
)

func (d *doctor) latency(ctx context.Context, data []byte) {
	times := make([]time.Duration, 9)
	for i := range times {
		started := time.Now()
		if err := d.Do(ctx, "read", func(ctx context.Context) error { return d.read(ctx, 0, 1024, data[:1024]) }); err != nil {
			d.add("latency", Failed, err.Error(), "check the network and the store's own log")
			return
		}
		times[i] = time.Since(started).Round(100 * time.Microsecond)
	}
	slices.Sort(times)
	median := times[len(times)/2]
	if detail := fmt.Sprintf("a small read takes %s, and the slowest of %d took %s", median, len(times), times[len(times)-1]); median > slowRead {
		d.add("latency", Warning, detail, "use a store in the brokers' region, or raise remote.fetch.max.wait.ms")
	} else {
		d.add("latency", OK, detail, "")
	}
}

// clock compares the time that the store gave the scratch object with when it was written.
func (d *doctor) clock(ctx context.Context, before, after time.Time) {
	var info store.Info
	err := d.Do(ctx, "look at the object", func(ctx context.Context) (err error) {
		info, err = d.Bucket.Head(ctx, d.key)
		return err
	})
	skew := max(info.Modified.Sub(after), 0) + min(info.Modified.Sub(before.Add(-time.Second)), 0) // its times are whole seconds
	detail := fmt.Sprintf("the store's clock is %s %s this machine's", skew.Abs().Round(time.Second), map[bool]string{true: "behind", false: "ahead of"}[skew < 0])
	switch {
	case err != nil || info.Modified.IsZero():
		d.add("clock", Skipped, "the store does not say when an object was written", "")
	case skew.Abs() > maxSkew:
		d.add("clock", Warning, detail, "set both by NTP; at 15 minutes the store refuses every request")
	case skew.Abs() < time.Second:
		d.add("clock", OK, "the store's clock is within a second or two of this machine's", "")
	default:
		d.add("clock", OK, detail, "")
	}
}

func (d *doctor) checksums(ctx context.Context) {
	const remedy = "use TLS, and run 'yarder verify' now and then: bytes that are damaged on their way would be stored"
	var enforced, others []string
	err := d.Do(ctx, "write under wrong checksums", func(ctx context.Context) (err error) {
		enforced, others, err = store.TestChecksums(ctx, d.Bucket, d.key)
		return err
	})
	switch {
	case err != nil:
		d.add("checksums", Warning, err.Error(), remedy)
	case len(enforced) == 0:
		d.add("checksums", Warning, "not enforced: "+strings.Join(others, ", "), remedy)
	default:
		d.add("checksums", OK, fmt.Sprintf("enforced: %s; not enforced: %s", strings.Join(enforced, ", "), cmp.Or(strings.Join(others, ", "), "none")), "")
	}
}

// lifecycle judges the bucket's lifecycle rules, and returns them if it can read them.
func (d *doctor) lifecycle(ctx context.Context) []store.Rule {
	const check = "lifecycle rules"
	lister, ok := d.Bucket.(store.RuleLister)
	if !ok {
		d.add(check, Skipped, "this kind of store does not show them; if it has any, see that none deletes or archives segments", "")
		return nil
	}
	var rules []store.Rule
	if d.try(ctx, "read "+check, Warning, func(ctx context.Context) (err error) {
		rules, err = lister.Rules(ctx)
		return err
	}) != nil {
		return nil
	}
	before := len(d.Findings)
	for _, r := range rules {
		if !strings.HasPrefix(d.Prefix, r.Prefix) && !strings.HasPrefix(r.Prefix, d.Prefix) {
			continue
		}
		when := map[bool]string{true: fmt.Sprintf("after %d days", r.Days), false: "at once or from a set date"}[r.Days > 0]
		rule, status := fmt.Sprintf("the rule %q for keys that begin with %q", r.Name, r.Prefix), Failed
		if r.Tagged {
			rule, status = rule+", if something else tags them,", Warning
		}
		switch r.Action {
		case store.Expire:
			d.add(check, status, fmt.Sprintf("%s would expire live segments %s", rule, when), "remove the rule or narrow its prefix, and let Kafka's retention delete segments")
		case store.Archive:
			d.add(check, status, fmt.Sprintf("%s would archive live segments %s, and then they cannot be read", rule, when), "remove the rule, or use a class that is read at once, such as GLACIER_IR")
		case store.AbortUploads:
			d.add(check, OK, fmt.Sprintf("%s aborts multipart uploads %s; one that is still wanted is begun again", rule, when), "")
		}
	}
	if len(d.Findings) == before {
		d.add(check, OK, "none applies to segments", "")
	}
	return rules
}
