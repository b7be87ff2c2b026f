package audit

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/storage/segment"
	_ "github.com/yarder-project/yarder/test/seeded"
	"github.com/yarder-project/yarder/test/tiered"
)

func TestOnlyAPartitionThatWillNotGoOnIsStalled(t *testing.T) {
	const old, cutoff, recent = 100, 500, 900
	done := &entry{end: 100, size: 1000, broker: 1, begun: 1, finished: 2}
	try := func(broker int32, at int64) *entry { return &entry{start: 100, end: 200, broker: broker, begun: at} }
	for name, c := range map[string]struct {
		change  func(*live)
		entries []*entry
		reason  string
	}{
		"idle":                   {},
		"copying":                {entries: []*entry{try(1, recent)}},
		"left by another leader": {entries: []*entry{try(2, old)}},
		"tried again":            {entries: []*entry{try(1, old), {start: 100, end: 200, broker: 1, begun: old + 1, finished: old + 2}}},
		"switched off":           {change: func(p *live) { p.prompt = false }, entries: []*entry{try(1, old)}},
		"an open transaction":    {change: func(p *live) { p.localBytes, p.stable = 5000, 110 }},
		"dead during a copy":     {entries: []*entry{try(1, old)}, reason: "neither finished nor tried again"},
		"dead between copies":    {change: func(p *live) { p.localBytes = 5000 }, reason: "begun no copy"},
		"failing":                {entries: []*entry{try(1, old), try(1, old), try(1, recent)}, reason: "none has finished"},
	} {
		p := &live{topic: "orders", leader: 1, replicas: []int32{1, 2}, isr: []int32{1, 2}, prompt: true, segmentBytes: 1000, localStart: 100, stable: 600, end: 600, localBytes: 900}
		if c.change != nil {
			c.change(p)
		}
		stall := judge{cutoff: cutoff, firstAfterCutoff: func(p *live) (int64, error) { return p.end, nil }}.stall(p, append([]*entry{done}, c.entries...))
		if c.reason == "" {
			assert.Nil(t, stall, name)
		} else if assert.NotNil(t, stall, name) {
			assert.Contains(t, stall.Reason, c.reason)
		}
	}
}

func TestALedgerKnowsWhenARecordIsLacking(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var records [][]byte
		for i := range rapid.Int64Range(2, 5).Draw(t, "segments") {
			meta := segment.Meta{Topic: "orders", TopicID: tiered.NewID(), ID: tiered.NewID(), StartOffset: i, EndOffset: i, EventTimestampMs: 5}
			records = append(records, tiered.Started(meta), tiered.Finished(meta))
		}
		l, lost, cut := newLedger(""), rapid.IntRange(-1, len(records)-2).Draw(t, "lost"), rapid.Bool().Draw(t, "cut short")
		for offset, record := range records {
			if offset != lost {
				l.take(0, int64(offset), record)
			} else if cut {
				l.take(0, int64(offset), record[:rapid.IntRange(0, len(record)-1).Draw(t, "length")])
			}
		}
		require.Equal(t, lost >= 0, l.flaw != "", l.flaw)
		for _, e := range l.entries {
			assert.True(t, lost >= 0 || e.state == copyFinished && e.end == e.start+1)
		}
	})
}

func FuzzParseEvent(f *testing.F) {
	meta := segment.Meta{Topic: "orders", TopicID: tiered.NewID(), ID: tiered.NewID()}
	f.Add(tiered.Started(meta))
	f.Add(tiered.Finished(meta))
	f.Fuzz(func(t *testing.T, value []byte) {
		l := newLedger("")
		l.take(0, 0, value)
		assert.True(t, l.flaw != "" || len(l.topics) == 1)
	})
}
