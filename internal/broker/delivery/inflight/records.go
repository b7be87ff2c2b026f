// Package inflight is the state machine of one partition in one share group (KIP-932): which records are waiting to be
// delivered, which are with a member, and which are done. It does no I/O and reads no clock. Times are Unix milliseconds.
//
//	Available --acquire--> Acquired --accept, reject--> Done
//	    ^                     |
//	    +--release, timeout---+  (or to Done, if that was the last delivery that the limit allows)
//
// The invariants are that a record is with at most one member at a time, and that one which is done is never acquired again.
// Kafka tells "acknowledged" from "archived" records. No client can see the difference, so both are Done here.
package inflight

import (
	"slices"
	"sort"
)

// A State is where a record stands.
type State int8

// The states. Their numbers are stored.
const (
	Available State = 0
	Acquired  State = 1
	Done      State = 2
)

// A Holder is a member in one of its share sessions.
type Holder struct {
	Member  string
	Session int64
}

// A Range is the offsets from First up to End, which all have the same Status.
type Range struct {
	First, End int64
	Status
}

// A Status is all that is known of a record.
type Status struct {
	State State
	// Deliveries is how often it has been acquired. It is forgotten once the record is done.
	Deliveries int16
	// Holder and LockedUntil are zero unless it is acquired.
	Holder      Holder
	LockedUntil int64
}

// Rules are a group's settings.
type Rules struct {
	// DeliveryLimit is how often a record may be acquired.
	DeliveryLimit int16
	// MaxInFlight is how far past the start offset new records are acquired.
	MaxInFlight int64
	// LockMillis is how long a member may keep a record without acknowledging it.
	LockMillis int64
}

// Records is the state of a partition's records. All those before Start are done, and none from End on has been delivered.
type Records struct {
	// Start is what Kafka calls the share-partition start offset.
	Start int64
	// Ranges begin at Start, and have no gaps. Neighbours differ in Status, and the first is not Done.
	Ranges []Range
}

// End returns the offset after the records that are in flight.
func (r *Records) End() int64 {
	if len(r.Ranges) == 0 {
		return r.Start
	}
	return r.Ranges[len(r.Ranges)-1].End
}

// Clone returns a copy that can be changed.
func (r *Records) Clone() *Records { return &Records{Start: r.Start, Ranges: slices.Clone(r.Ranges)} }

// Equal reports whether both have the same state.
func (r *Records) Equal(other *Records) bool {
	return r.Start == other.Start && slices.Equal(r.Ranges, other.Ranges)
}

// NextAvailable returns the first offset that could be acquired, if the log has it.
// There is none while too many records are in flight, and all of those are with members or done.
func (r *Records) NextAvailable(rules Rules, now int64) (offset int64, ok bool) {
	for _, each := range r.Ranges {
		if each.State == Available || each.hasExpired(now) {
			return each.First, true
		}
	}
	return r.End(), r.End()-r.Start < rules.MaxInFlight
}

// Lag returns how many offsets of a log are not done.
func (r *Records) Lag(logStartOffset, highWatermark int64) int64 {
	lag := highWatermark - max(r.Start, logStartOffset)
	for _, each := range r.Ranges {
		if each.State == Done {
			lag -= max(0, each.End-max(each.First, logStartOffset))
		}
	}
	return max(0, lag)
}

func (s Status) hasExpired(now int64) bool { return s.State == Acquired && s.LockedUntil <= now }

// Expire releases the records whose locks have run out.
func (r *Records) Expire(rules Rules, now int64) {
	r.releaseIf(rules, func(s Status) bool { return s.hasExpired(now) })
}

// ReleaseHeld releases the records of the holders that match.
func (r *Records) ReleaseHeld(rules Rules, matches func(Holder) bool) {
	r.releaseIf(rules, func(s Status) bool { return s.State == Acquired && matches(s.Holder) })
}

func (r *Records) releaseIf(rules Rules, matches func(Status) bool) {
	for i := range r.Ranges {
		if matches(r.Ranges[i].Status) {
			r.Ranges[i].release(rules)
		}
	}
	r.normalize()
}

func (s *Status) release(rules Rules) {
	if s.Deliveries >= rules.DeliveryLimit {
		*s = Status{State: Done}
		return
	}
	*s = Status{State: Available, Deliveries: s.Deliveries}
}

// SkipTo makes the records before an offset done, as they are once retention has deleted them.
func (r *Records) SkipTo(offset int64) {
	if offset > r.Start {
		r.Ranges = r.Ranges[r.splitAt(offset):]
		r.Start = offset
		r.normalize()
	}
}

// indexOf returns the index of the range that holds an offset, or else of the first one after it.
func (r *Records) indexOf(offset int64) int {
	return sort.Search(len(r.Ranges), func(i int) bool { return r.Ranges[i].End > offset })
}

// splitAt makes a range begin at an offset, if that is in flight. It returns the index of the first range from there on.
func (r *Records) splitAt(offset int64) int {
	i := r.indexOf(offset)
	if i == len(r.Ranges) || r.Ranges[i].First >= offset {
		return i
	}
	rest := r.Ranges[i]
	rest.First = offset
	r.Ranges[i].End = offset
	r.Ranges = slices.Insert(r.Ranges, i+1, rest)
	return i + 1
}

// cut returns the ranges that cover exactly those offsets from first up to end that are in flight.
// The caller may change their Status, and must then call normalize.
func (r *Records) cut(first, end int64) []Range {
	from := r.splitAt(first)
	to := r.splitAt(end)
	return r.Ranges[from:to]
}

// normalize joins neighbours that have the same Status, and moves Start past the records that are done.
func (r *Records) normalize() {
	joined := r.Ranges[:0]
	for _, each := range r.Ranges {
		last := len(joined) - 1
		switch {
		case last < 0 && each.State == Done:
			r.Start = each.End
		case last >= 0 && joined[last].Status == each.Status:
			joined[last].End = each.End
		default:
			joined = append(joined, each)
		}
	}
	r.Ranges = joined
}
