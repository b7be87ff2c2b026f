package inflight

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// These are Kafka's types of acknowledgement.
const (
	Gap     int8 = 0 // the log has no record at this offset
	Accept  int8 = 1
	Release int8 = 2
	Reject  int8 = 3
	Renew   int8 = 4 // the member needs more time (KIP-1222)
)

// An Acknowledgement is what a member says of the offsets from First to Last. It has one type for all, or one for each.
type Acknowledgement struct {
	First, Last int64
	Types       []int8
}

// Check fails for acknowledgements that are wrong whatever the state.
func Check(acknowledgements []Acknowledgement, mayRenew bool) error {
	previous := int64(-1)
	for _, a := range acknowledgements {
		if a.First <= previous || a.Last < a.First || a.Last == math.MaxInt64 {
			return kafkaerr.New(kerr.InvalidRequest, "the acknowledged offsets are not in order")
		}
		if len(a.Types) != 1 && int64(len(a.Types)) != a.Last-a.First+1 {
			return kafkaerr.New(kerr.InvalidRequest, "an acknowledgement needs one type, or one for each offset")
		}
		for _, kind := range a.Types {
			if kind < Gap || kind > Renew || (kind == Renew && !mayRenew) {
				return kafkaerr.New(kerr.InvalidRequest, "this request cannot have an acknowledgement of type %d", kind)
			}
		}
		previous = a.Last
	}
	return nil
}

// Acknowledge applies all of a member's acknowledgements, which have passed Check, or none.
// As in Kafka, those of offsets before Start are ignored.
func (r *Records) Acknowledge(member string, acknowledgements []Acknowledgement, rules Rules, now int64) error {
	r.Expire(rules, now)
	for _, a := range acknowledgements {
		if err := r.checkHeld(member, a); err != nil {
			return err
		}
	}

	for _, a := range acknowledgements {
		if len(a.Types) == 1 {
			r.settle(a.First, a.Last+1, a.Types[0], rules, now)
			continue
		}
		for i, kind := range a.Types {
			offset := a.First + int64(i)
			r.settle(offset, offset+1, kind, rules, now)
		}
	}
	r.normalize()
	return nil
}

func (r *Records) checkHeld(member string, a Acknowledgement) error {
	switch {
	case a.Last < r.Start:
		return nil
	case len(r.Ranges) == 0:
		return kafkaerr.New(kerr.InvalidRecordState, "no record of the partition has been acquired")
	case a.Last >= r.End():
		return kafkaerr.New(kerr.InvalidRequest, "offset %d is past the records that have been acquired", a.Last)
	}

	for _, each := range r.Ranges[r.indexOf(a.First) : r.indexOf(a.Last)+1] {
		if each.State != Acquired || each.Holder.Member != member {
			return kafkaerr.New(kerr.InvalidRecordState,
				"the member does not hold offset %d; its lock may have run out", max(each.First, a.First))
		}
	}
	return nil
}

func (r *Records) settle(first, end int64, kind int8, rules Rules, now int64) {
	ranges := r.cut(first, end)
	for i := range ranges {
		switch kind {
		case Release:
			ranges[i].release(rules)
		case Renew:
			ranges[i].LockedUntil = now + rules.LockMillis
		default:
			ranges[i].Status = Status{State: Done}
		}
	}
}
