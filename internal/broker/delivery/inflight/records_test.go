package inflight_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	_ "github.com/yarder-project/yarder/test/seeded"
)

// A modelRecord is one offset, as the KIP describes it.
type modelRecord struct {
	isSkipped, isDone bool
	deliveries        int16
	holder            string
	lockedUntil       int64
}

// A simulation applies the same actions to Records and to a list of modelRecords.
type simulation struct {
	records *inflight.Records
	rules   inflight.Rules
	now     int64
	spans   []inflight.Span
	model   []modelRecord
}

func newSimulation(t *rapid.T) *simulation {
	s := &simulation{records: &inflight.Records{}, rules: inflight.Rules{
		DeliveryLimit: rapid.Int16Range(2, 6).Draw(t, "limit"),
		MaxInFlight:   rapid.Int64Range(1, 30).Draw(t, "in flight"),
		LockMillis:    10,
	}}
	for range 15 {
		first := int64(len(s.model))
		span := inflight.Span{First: first, End: first + rapid.Int64Range(1, 8).Draw(t, "offsets")}
		span.IsSkipped = rapid.IntRange(0, 4).Draw(t, "skipped") == 0
		s.spans = append(s.spans, span)
		for range span.End - span.First {
			s.model = append(s.model, modelRecord{isSkipped: span.IsSkipped})
		}
	}
	return s
}

func drawMember(t *rapid.T) string {
	return rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "member")
}

func (s *simulation) releaseIf(matches func(offset int, m modelRecord) bool) {
	for i := range s.model {
		if m := &s.model[i]; m.holder != "" && matches(i, *m) {
			m.holder = ""
			m.isDone = m.deliveries >= s.rules.DeliveryLimit
		}
	}
}

func (s *simulation) acquire(t *rapid.T, a inflight.Acquisition) []inflight.Delivery {
	deliveries := s.records.Acquire(a, s.rules, s.now)
	if a.IsExact {
		require.LessOrEqual(t, inflight.Offsets(deliveries), a.MaxRecords)
	}
	for _, d := range deliveries {
		for offset := d.First; offset < d.End; offset++ {
			m := &s.model[offset]
			require.Equal(t, modelRecord{deliveries: d.Count - 1, lockedUntil: m.lockedUntil}, *m, "offset %d is not available", offset)
			*m = modelRecord{deliveries: d.Count, holder: a.Holder.Member, lockedUntil: s.now + s.rules.LockMillis}
		}
	}
	return deliveries
}

// Acquire may begin at any batch, as a request does whose commit overtakes another's.
func (s *simulation) Acquire(t *rapid.T) {
	first := rapid.IntRange(0, len(s.spans)-1).Draw(t, "first")
	s.acquire(t, inflight.Acquisition{
		Holder:     inflight.Holder{Member: drawMember(t)},
		Spans:      s.spans[first:],
		MaxRecords: rapid.Int64Range(0, 20).Draw(t, "max"),
		IsExact:    rapid.Bool().Draw(t, "exact"),
	})
}

func (s *simulation) Acknowledge(t *rapid.T) {
	member := drawMember(t)
	first := rapid.Int64Range(s.records.Start, s.records.End()).Draw(t, "first")
	types := rapid.SliceOfN(rapid.Int8Range(inflight.Gap, inflight.Renew), 1, 3).Draw(t, "types")
	acknowledgements := []inflight.Acknowledgement{{First: first, Last: first + int64(len(types)) - 1, Types: types}}
	require.NoError(t, inflight.Check(acknowledgements, true))

	isHeld := true
	for offset := first; offset <= acknowledgements[0].Last; offset++ {
		isHeld = isHeld && offset < int64(len(s.model)) && s.model[offset].holder == member
	}
	err := s.records.Acknowledge(member, acknowledgements, s.rules, s.now)
	require.Equal(t, isHeld, err == nil, "%v", err)
	if !isHeld {
		return
	}
	for i, kind := range types {
		offset := int(first) + i
		switch kind {
		case inflight.Renew:
			s.model[offset].lockedUntil = s.now + s.rules.LockMillis
		case inflight.Release:
			s.releaseIf(func(other int, _ modelRecord) bool { return other == offset })
		default:
			s.model[offset] = modelRecord{isDone: true}
		}
	}
}

func (s *simulation) Leave(t *rapid.T) {
	member := drawMember(t)
	s.records.ReleaseHeld(s.rules, func(h inflight.Holder) bool { return h.Member == member })
	s.releaseIf(func(_ int, m modelRecord) bool { return m.holder == member })
}

func (s *simulation) Wait(t *rapid.T) {
	s.now += rapid.Int64Range(1, 12).Draw(t, "millis")
	s.releaseIf(func(_ int, m modelRecord) bool { return m.lockedUntil <= s.now })
	s.records.Expire(s.rules, s.now)
}

func (s *simulation) Retain(t *rapid.T) {
	start := min(int64(len(s.model)), s.records.Start+rapid.Int64Range(0, 2).Draw(t, "deleted"))
	s.records.SkipTo(start)
	for offset := range start {
		s.model[offset] = modelRecord{isDone: true}
	}
}

func (s *simulation) Check(t *rapid.T) {
	stored, err := inflight.Decode(s.records.Encode())
	require.NoError(t, err)
	require.True(t, stored.Equal(s.records))

	for offset, m := range s.model[:s.records.Start] {
		require.True(t, m.isDone || m.isSkipped, "offset %d has been passed over", offset)
	}
	for i, r := range s.records.Ranges {
		require.True(t, i == 0 && r.State != inflight.Done || i > 0 && r.Status != s.records.Ranges[i-1].Status)
		for _, m := range s.model[r.First:r.End] {
			require.Equal(t, m.holder, r.Holder.Member)
			require.True(t, m.isSkipped || m.isDone == (r.State == inflight.Done))
		}
	}
	const longestBatch = 8
	require.Less(t, s.records.End()-s.records.Start, s.rules.MaxInFlight+longestBatch)
}

func TestARecordIsWithOneMemberAtATimeAndInTheEndEachIsDone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSimulation(t)
		for range 3 {
			t.Repeat(rapid.StateMachineActions(s))
		}

		// Once the locks have run out, a member that accepts everything comes to the end.
		s.now += s.rules.LockMillis
		s.releaseIf(func(int, modelRecord) bool { return true })
		for range s.model {
			all := inflight.Acquisition{Holder: inflight.Holder{Member: "last"}, Spans: s.spans, MaxRecords: 1}
			for _, d := range s.acquire(t, all) {
				accepted := []inflight.Acknowledgement{{First: d.First, Last: d.End - 1, Types: []int8{inflight.Accept}}}
				require.NoError(t, s.records.Acknowledge("last", accepted, s.rules, s.now))
				for offset := d.First; offset < d.End; offset++ {
					s.model[offset] = modelRecord{isDone: true}
				}
			}
		}
		s.Check(t)
		require.EqualValues(t, len(s.model), s.records.Start)
		require.Zero(t, s.records.Lag(0, int64(len(s.model))))
	})
}

func TestARecordThatCrashesItsConsumersTakesNoOtherToTheLimit(t *testing.T) {
	const poison = 37
	rules := inflight.Rules{DeliveryLimit: 5, MaxInFlight: 2000, LockMillis: 1}
	everything := inflight.Acquisition{Holder: inflight.Holder{Member: "m"}, Spans: []inflight.Span{{End: 100}}, MaxRecords: 500}
	records := &inflight.Records{}
	var accepted, crashes int64
	for now := int64(0); records.Start < 100; now++ {
		for _, d := range records.Acquire(everything, rules, now) {
			if d.First <= poison && poison < d.End {
				crashes++
				break
			}
			accept := []inflight.Acknowledgement{{First: d.First, Last: d.End - 1, Types: []int8{inflight.Accept}}}
			require.NoError(t, records.Acknowledge("m", accept, rules, now))
			accepted += d.End - d.First
		}
	}
	assert.EqualValues(t, 99, accepted)
	assert.EqualValues(t, rules.DeliveryLimit, crashes)
}

func TestAHugeBatchIsAcquiredInParts(t *testing.T) {
	rules := inflight.Rules{DeliveryLimit: 5, MaxInFlight: 2000, LockMillis: 1}
	records := &inflight.Records{}
	deliveries := records.Acquire(inflight.Acquisition{Spans: []inflight.Span{{End: 1 << 30}}, MaxRecords: 1}, rules, 0)
	assert.Equal(t, []inflight.Delivery{{End: 22_000, Count: 1}}, deliveries)
	_, ok := records.NextAvailable(rules, 0)
	assert.False(t, ok)
}

func TestMalformedAcknowledgementsAreRefused(t *testing.T) {
	accept := []int8{inflight.Accept}
	for name, acknowledgements := range map[string][]inflight.Acknowledgement{
		"negative":    {{First: -1, Last: 1, Types: accept}},
		"backwards":   {{First: 2, Last: 1, Types: accept}},
		"overlapping": {{Last: 1, Types: accept}, {First: 1, Last: 2, Types: accept}},
		"endless":     {{Last: 1<<63 - 1, Types: accept}},
		"no type":     {{Last: 1}},
		"few types":   {{Last: 2, Types: []int8{1, 1}}},
		"a renewal":   {{Types: []int8{inflight.Renew}}},
	} {
		assert.Equal(t, kerr.InvalidRequest, kafkaerr.CodeOf(inflight.Check(acknowledgements, false)), name)
	}
}

func FuzzDecode(f *testing.F) {
	held := inflight.Status{State: inflight.Acquired, Deliveries: 2, Holder: inflight.Holder{Member: "m", Session: 7}, LockedUntil: 9}
	seed := inflight.Records{Start: 5, Ranges: []inflight.Range{
		{First: 5, End: 6, Status: held}, {First: 6, End: 8}, {First: 8, End: 9, Status: held},
	}}
	f.Add(seed.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		records, err := inflight.Decode(data)
		if err != nil {
			return
		}
		again, err := inflight.Decode(records.Encode())
		require.NoError(t, err)
		assert.True(t, again.Equal(records))
	})
}
