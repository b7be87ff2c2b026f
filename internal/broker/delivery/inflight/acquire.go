package inflight

// maxOvershoot bounds how far past Rules.MaxInFlight a batch is acquired whole, and with that the size of the state.
const maxOvershoot = 20_000

// A Span is the offsets of one record batch, or of a gap that compaction has left between two.
type Span struct {
	First, End int64
	// IsSkipped says that it has nothing to deliver: it is a gap, a control batch, or part of an aborted transaction.
	IsSkipped bool
}

// An Acquisition asks for the available records among those that have been read from the log.
type Acquisition struct {
	Holder Holder
	// Spans are in order, and have no gaps.
	Spans      []Span
	MaxRecords int64
	// IsExact is share.acquire.mode=record_limit (KIP-1206). Otherwise a batch that has been begun is acquired to its end,
	// since the member is sent all of its bytes anyway.
	IsExact bool
}

// A Delivery is the offsets from First up to End, which a member has acquired.
type Delivery struct {
	First, End int64
	// Count is 1 for their first delivery.
	Count int16
}

// Offsets returns how many offsets the deliveries have.
func Offsets(deliveries []Delivery) (count int64) {
	for _, d := range deliveries {
		count += d.End - d.First
	}
	return count
}

// Acquire locks records for a holder, and returns them in order. Skipped spans that it passes become done.
func (r *Records) Acquire(a Acquisition, rules Rules, now int64) []Delivery {
	r.Expire(rules, now)
	taker := taker{Acquisition: a, rules: rules, lockedUntil: now + rules.LockMillis}
	for _, span := range a.Spans {
		if span.End <= r.Start {
			continue
		}
		end := min(span.End, r.limitFor(span, rules, a.IsExact))
		if end <= span.First || (taker.isFull() && !span.IsSkipped) {
			break
		}

		r.extendTo(end)
		if span.IsSkipped {
			r.skip(span.First, end)
		} else {
			taker.take(r, span.First, end)
		}
	}
	r.normalize()
	return taker.deliveries
}

// limitFor returns the offset up to which a span may be put in flight.
func (r *Records) limitFor(span Span, rules Rules, isExact bool) int64 {
	limit := r.Start + rules.MaxInFlight
	firstNew := max(span.First, r.End())
	switch {
	case firstNew >= limit:
		return r.End()
	case span.IsSkipped:
		return span.End
	case isExact:
		return limit
	default:
		return limit + maxOvershoot
	}
}

func (r *Records) extendTo(end int64) {
	if end > r.End() {
		r.Ranges = append(r.Ranges, Range{First: r.End(), End: end})
	}
}

func (r *Records) skip(first, end int64) {
	ranges := r.cut(first, end)
	for i := range ranges {
		if ranges[i].State == Available {
			ranges[i].Status = Status{State: Done}
		}
	}
	if first <= r.Start {
		// The start offset may move on, which leaves room for the spans that follow.
		r.normalize()
	}
}

// A taker is an Acquisition under way.
type taker struct {
	Acquisition
	rules       Rules
	lockedUntil int64

	deliveries []Delivery
	taken      int64
	// hasMetSuspects ends the acquisition: see Rules.isSuspect.
	hasMetSuspects bool
}

func (t *taker) isFull() bool { return t.hasMetSuspects || t.taken >= t.MaxRecords }

// take acquires the available records from first up to end, or as many of them as it may.
func (t *taker) take(r *Records, first, end int64) {
	for i := r.splitAt(first); i < len(r.Ranges) && r.Ranges[i].First < end; i++ {
		if r.Ranges[i].State != Available {
			continue
		}
		count := t.countToTake(r.Ranges[i], end)
		if count == 0 {
			return
		}

		r.splitAt(r.Ranges[i].First + count)
		taken := &r.Ranges[i]
		taken.Status = Status{State: Acquired, Deliveries: taken.Deliveries + 1, Holder: t.Holder, LockedUntil: t.lockedUntil}
		t.note(Delivery{First: taken.First, End: taken.End, Count: taken.Deliveries})
	}
}

// countToTake returns how many of an available range's records before end are to be acquired.
func (t *taker) countToTake(available Range, end int64) int64 {
	count := min(available.End, end) - available.First
	if t.IsExact {
		count = min(count, t.MaxRecords-t.taken)
	}
	if !t.hasMetSuspects && !t.rules.isSuspect(available.Deliveries) {
		return count
	}

	t.hasMetSuspects = true
	switch {
	case t.taken > 0:
		return 0
	case available.Deliveries+1 >= t.rules.DeliveryLimit:
		return 1
	default:
		return (count + 1) / 2
	}
}

// isSuspect reports whether a record has used up half of its deliveries. It may be what makes its consumers crash, and would
// take the records around it to the limit too. So, as in Kafka, such records are delivered apart from others, in ever
// smaller numbers, and one at a time at the last attempt.
func (rules Rules) isSuspect(deliveries int16) bool {
	return deliveries >= max(2, (rules.DeliveryLimit+1)/2)
}

func (t *taker) note(d Delivery) {
	t.taken += d.End - d.First
	last := len(t.deliveries) - 1
	if last >= 0 && t.deliveries[last].End == d.First && t.deliveries[last].Count == d.Count {
		t.deliveries[last].End = d.End
		return
	}
	t.deliveries = append(t.deliveries, d)
}
