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
	const (
		old    = 100
		cutoff = 500
		recent = 900
	)
	done := &segmentCopy{end: 100, size: 1000, broker: 1, begun: 1, finished: 2}
	try := func(broker int32, at int64) *segmentCopy {
		return &segmentCopy{start: 100, end: 200, broker: broker, begun: at}
	}
	retried := &segmentCopy{start: 100, end: 200, broker: 1, begun: old + 1, finished: old + 2}
	switchOff := func(p *tieredPartition) { p.copiesPromptly = false }
	fillDisk := func(p *tieredPartition) { p.localBytes = 5000 }
	holdBack := func(p *tieredPartition) {
		fillDisk(p)
		p.lastStable = 110
	}
	detector := stallDetector{cutoff: cutoff, firstAfterCutoff: func(p *tieredPartition) (int64, error) { return p.highWatermark, nil }}

	for name, c := range map[string]struct {
		change func(*tieredPartition)
		copies []*segmentCopy
		reason string
	}{
		"idle":                   {},
		"copying":                {copies: []*segmentCopy{try(1, recent)}},
		"left by another leader": {copies: []*segmentCopy{try(2, old)}},
		"tried again":            {copies: []*segmentCopy{try(1, old), retried}},
		"switched off":           {change: switchOff, copies: []*segmentCopy{try(1, old)}},
		"an open transaction":    {change: holdBack},
		"dead during a copy":     {copies: []*segmentCopy{try(1, old)}, reason: "neither finished nor tried again"},
		"dead between copies":    {change: fillDisk, reason: "begun no copy"},
		"failing":                {copies: []*segmentCopy{try(1, old), try(1, old), try(1, recent)}, reason: "none has finished"},
	} {
		p := &tieredPartition{
			topic: "orders", leader: 1, replicas: []int32{1, 2}, isr: []int32{1, 2}, copiesPromptly: true, segmentBytes: 1000,
			localLogStart: 100, lastStable: 600, highWatermark: 600, localBytes: 900,
		}
		if c.change != nil {
			c.change(p)
		}
		stall := detector.check(p, append([]*segmentCopy{done}, c.copies...))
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
			meta := segment.Meta{
				Topic: "orders", TopicID: tiered.NewID(), ID: tiered.NewID(),
				StartOffset: i, EndOffset: i, EventTimestampMs: 5,
			}
			records = append(records, tiered.Started(meta), tiered.Finished(meta))
		}
		metadata := newRemoteMetadata("")
		lost := rapid.IntRange(-1, len(records)-2).Draw(t, "lost")
		cut := rapid.Bool().Draw(t, "cut short")
		for offset, record := range records {
			if offset != lost {
				metadata.apply(0, int64(offset), record)
			} else if cut {
				metadata.apply(0, int64(offset), record[:rapid.IntRange(0, len(record)-1).Draw(t, "length")])
			}
		}
		require.Equal(t, lost >= 0, metadata.incomplete != "", metadata.incomplete)
		for _, e := range metadata.copies {
			assert.True(t, lost >= 0 || e.state == copyFinished && e.end == e.start+1)
		}
	})
}

func FuzzParseEvent(f *testing.F) {
	meta := segment.Meta{Topic: "orders", TopicID: tiered.NewID(), ID: tiered.NewID()}
	f.Add(tiered.Started(meta))
	f.Add(tiered.Finished(meta))
	f.Fuzz(func(t *testing.T, value []byte) {
		metadata := newRemoteMetadata("")
		metadata.apply(0, 0, value)
		assert.True(t, metadata.incomplete != "" || len(metadata.topics) == 1)
	})
}
