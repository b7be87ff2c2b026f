package inflight

import (
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
)

// The stored form is in Kafka's primitive types:
//
//	version      int8
//	start        varlong
//	and for each range, to the end of the data:
//	  offsets      varlong
//	  state        int8
//	  deliveries   varint
//	  lock         varint, only if it is acquired: the index of its lock among those so far, or their number for a new one
//	  and for a new lock:
//	    member       compact string
//	    session      int64
//	    until        varlong
const encodingVersion = 1

var errMalformed = errors.New("it is malformed")

type lock struct {
	holder Holder
	until  int64
}

// Encode returns the records as the catalog keeps them.
func (r *Records) Encode() []byte {
	data := kbin.AppendInt8(nil, encodingVersion)
	data = kbin.AppendVarlong(data, r.Start)
	locks := map[lock]int32{}
	for _, each := range r.Ranges {
		data = kbin.AppendVarlong(data, each.End-each.First)
		data = kbin.AppendInt8(data, int8(each.State))
		data = kbin.AppendVarint(data, int32(each.Deliveries))
		if each.State != Acquired {
			continue
		}

		held := lock{holder: each.Holder, until: each.LockedUntil}
		if index, isKnown := locks[held]; isKnown {
			data = kbin.AppendVarint(data, index)
			continue
		}
		index := int32(len(locks))
		locks[held] = index
		data = kbin.AppendVarint(data, index)
		data = kbin.AppendCompactString(data, held.holder.Member)
		data = kbin.AppendInt64(data, held.holder.Session)
		data = kbin.AppendVarlong(data, held.until)
	}
	return data
}

// Decode reverses Encode.
func Decode(data []byte) (*Records, error) {
	in := kbin.Reader{Src: data}
	if version := in.Int8(); version != encodingVersion {
		return nil, fmt.Errorf("it has version %d, and this release reads %d", version, encodingVersion)
	}
	r := &Records{Start: in.Varlong()}
	if !in.Ok() || r.Start < 0 {
		return nil, errMalformed
	}

	var locks []lock
	for len(in.Src) > 0 {
		offsets := in.Varlong()
		next := Range{First: r.End(), End: r.End() + offsets}
		next.State = State(in.Int8())
		deliveries := in.Varint()
		next.Deliveries = int16(deliveries)
		if next.State == Acquired {
			index := int(in.Varint())
			if index == len(locks) {
				holder := Holder{Member: in.CompactString(), Session: in.Int64()}
				locks = append(locks, lock{holder: holder, until: in.Varlong()})
			}
			if index < 0 || index >= len(locks) {
				return nil, errMalformed
			}
			next.Holder = locks[index].holder
			next.LockedUntil = locks[index].until
		}

		isKnownState := Available <= next.State && next.State <= Done
		if !in.Ok() || next.End <= next.First || !isKnownState || deliveries < 0 || deliveries > math.MaxInt16 {
			return nil, errMalformed
		}
		r.Ranges = append(r.Ranges, next)
	}
	return r, nil
}
