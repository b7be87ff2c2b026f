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

	latencySamples = 9
	smallReadSize  = 1024
)

func (d *doctor) checkLatency(ctx context.Context, data []byte) {
	times := make([]time.Duration, latencySamples)
	for i := range times {
		started := time.Now()
		err := d.Do(ctx, "read", func(ctx context.Context) error { return d.read(ctx, 0, smallReadSize, data[:smallReadSize]) })
		if err != nil {
			d.add("latency", Failed, err.Error(), "check the network and the store's own log")
			return
		}
		times[i] = time.Since(started).Round(timePrecision)
	}
	slices.Sort(times)
	median := times[len(times)/2]
	detail := fmt.Sprintf("a small read takes %s, and the slowest of %d took %s", median, len(times), times[len(times)-1])
	if median > slowRead {
		d.add("latency", Warning, detail, "use a store in the brokers' region, or raise remote.fetch.max.wait.ms")
	} else {
		d.add("latency", OK, detail, "")
	}
}

// checkClock compares the time that the store gave the scratch object with when it was written.
func (d *doctor) checkClock(ctx context.Context, before, after time.Time) {
	var info store.Info
	err := d.Do(ctx, "look at the object", func(ctx context.Context) (err error) {
		info, err = d.Bucket.Head(ctx, d.key)
		return err
	})

	// The store's times are rounded down to whole seconds, so one may be up to a second before the write began.
	ahead := max(info.Modified.Sub(after), 0)
	behind := min(info.Modified.Sub(before.Add(-time.Second)), 0)
	skew := ahead + behind
	direction := "ahead of"
	if skew < 0 {
		direction = "behind"
	}
	detail := fmt.Sprintf("the store's clock is %s %s this machine's", skew.Abs().Round(time.Second), direction)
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

func (d *doctor) checkChecksums(ctx context.Context) {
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
		notEnforced := cmp.Or(strings.Join(others, ", "), "none")
		d.add("checksums", OK, fmt.Sprintf("enforced: %s; not enforced: %s", strings.Join(enforced, ", "), notEnforced), "")
	}
}

// checkLifecycle judges the bucket's lifecycle rules, and returns them if it can read them.
func (d *doctor) checkLifecycle(ctx context.Context) []store.Rule {
	const check = "lifecycle rules"
	lister, ok := d.Bucket.(store.RuleLister)
	if !ok {
		d.add(check, Skipped, "this kind of store does not show them; if it has any, see that none deletes or archives segments", "")
		return nil
	}
	var rules []store.Rule
	err := d.try(ctx, "read "+check, Warning, func(ctx context.Context) (err error) {
		rules, err = lister.Rules(ctx)
		return err
	})
	if err != nil {
		return nil
	}

	before := len(d.Findings)
	for _, rule := range rules {
		coversSomeSegments := strings.HasPrefix(d.Prefix, rule.Prefix) || strings.HasPrefix(rule.Prefix, d.Prefix)
		if coversSomeSegments {
			d.judgeRule(check, rule)
		}
	}
	if len(d.Findings) == before {
		d.add(check, OK, "none applies to segments", "")
	}
	return rules
}

func (d *doctor) judgeRule(check string, rule store.Rule) {
	when := "at once or from a set date"
	if rule.Days > 0 {
		when = fmt.Sprintf("after %d days", rule.Days)
	}
	subject := fmt.Sprintf("the rule %q for keys that begin with %q", rule.Name, rule.Prefix)
	status := Failed
	if rule.Tagged {
		subject += ", if something else tags them,"
		status = Warning
	}

	switch rule.Action {
	case store.Expire:
		d.add(check, status, fmt.Sprintf("%s would expire live segments %s", subject, when),
			"remove the rule or narrow its prefix, and let Kafka's retention delete segments")
	case store.Archive:
		d.add(check, status, fmt.Sprintf("%s would archive live segments %s, and then they cannot be read", subject, when),
			"remove the rule, or use a class that is read at once, such as GLACIER_IR")
	case store.AbortUploads:
		d.add(check, OK, fmt.Sprintf("%s aborts multipart uploads %s; one that is still wanted is begun again", subject, when), "")
	}
}
