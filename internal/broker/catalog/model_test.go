package catalog_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/seeded"
)

// A model is one partition and two transactional producers, kept in memory in the simplest way.
// Its exported methods are the random actions, each of which is applied to both the catalog and the model.
type model struct {
	harness
	id topic.Partition
	// start is the log start offset, and end is the high watermark.
	start, end int64
	producers  [2]modelProducer
	aborts     []batch.AbortedTransaction
	// chosen are ranges that a janitor has yet to replace.
	chosen []*catalog.Range
}

type modelProducer struct {
	sequence.Identity
	name         string
	nextSequence int32
	// first is the first offset of its open transaction, or -1.
	first int64
}

// stable returns the last stable offset.
func (m *model) stable() int64 {
	stable := m.end
	for _, p := range m.producers {
		if p.first >= 0 {
			stable = min(stable, p.first)
		}
	}
	return stable
}

func (m *model) Append(t *rapid.T) {
	var appends []*catalog.Append
	var offsets []int64
	for _, kind := range rapid.SliceOfN(rapid.IntRange(0, 3), 1, 4).Draw(t, "batches") {
		offsets = append(offsets, m.end)
		// Kinds 0 and 1 are the transactional producers. The others are plain batches of that many records.
		if kind >= len(m.producers) {
			appends = append(appends, plain(m.id, kind, 0))
			m.end += int64(kind)
			continue
		}
		p := &m.producers[kind]
		appends = append(appends, transactional(m.id, p.name, p.Identity, p.nextSequence))
		if p.first < 0 {
			p.first = m.end
		}
		p.nextSequence++
		m.end++
	}

	m.commit(appends...)
	for i, a := range appends {
		require.NoError(t, a.Err)
		require.Equal(t, offsets[i], a.Offset)
	}
}

func (m *model) End(t *rapid.T) {
	p := &m.producers[rapid.IntRange(0, 1).Draw(t, "producer")]
	first := p.first
	wasOpen := first >= 0
	commit := rapid.Bool().Draw(t, "commit") && wasOpen
	p.Identity = must(m.EndTransaction(t.Context(), p.name, p.Identity, commit, true))(t)
	p.nextSequence = 0
	p.first = -1
	if !wasOpen {
		return
	}

	controlBatchOffset := m.end
	m.end++
	if !commit {
		m.aborts = append(m.aborts, batch.AbortedTransaction{
			Producer:         p.Producer,
			First:            first,
			Last:             controlBatchOffset,
			LastStableOffset: m.stable(),
		})
	}
}

func (m *model) DeleteRecords(t *rapid.T) {
	to := rapid.Int64Range(0, m.end).Draw(t, "offset")
	m.start = max(m.start, to)
	require.Equal(t, m.start, must(m.AdvanceLogStartOffset(t.Context(), m.id, to))(t))
}

func (m *model) Rewrite(t *rapid.T) {
	for _, r := range m.rangesToRoll() {
		require.LessOrEqual(t, r.End(), m.stable())
		require.True(t, m.replace(r, m.reserve(catalog.Pack)))
	}
}

func (m *model) Choose(*rapid.T) { m.chosen = m.rangesToRoll() }

// RewriteLate rewrites runs that may have been deleted, or rewritten by another janitor, since they were chosen.
func (m *model) RewriteLate(t *rapid.T) {
	for _, r := range m.chosen {
		pack := m.reserve(catalog.Pack)
		if !m.replace(r, pack) {
			require.NoError(t, m.Discard(t.Context(), catalog.Reserved, pack))
		}
	}
	m.chosen = nil
}

func (m *model) Check(t *rapid.T) {
	p := m.state(m.id)
	require.Equal(t, []int64{m.start, max(m.start, m.stable()), m.end}, []int64{p.LogStartOffset, p.LastStableOffset, p.HighWatermark})

	garbage := m.deletable()
	var size int64
	for offset := m.start; offset < m.end; {
		for _, e := range must(m.Extents(t.Context(), m.id, offset, 100))(t) {
			straddlesStart := offset == m.start && e.Base < offset && offset < e.End
			require.True(t, e.Base == offset || straddlesStart, "a gap or an overlap at %d", offset)
			require.NotContains(t, garbage, e.Key)
			offset = e.End
			size += e.Size
		}
	}
	require.Equal(t, size, p.Size)

	if m.start < m.stable() {
		from := rapid.Int64Range(m.start, m.stable()-1).Draw(t, "from")
		to := rapid.Int64Range(from+1, m.stable()).Draw(t, "to")
		want := slices.DeleteFunc(slices.Clone(m.aborts), func(a batch.AbortedTransaction) bool { return a.Last < from || a.First >= to })
		require.ElementsMatch(t, want, must(m.Aborts(t.Context(), m.id, from, to))(t))
	}
}

func TestAPartitionFollowsItsModel(t *testing.T) {
	seeded.Cases(t, 12)
	onBoth(t, func(h harness) {
		rapid.Check(h.T, func(t *rapid.T) {
			created := must(h.CreateTopic(t.Context(), topic.Topic{Name: "model", Partitions: 1}))(t)
			defer func() { require.NoError(h, h.DeleteTopic(h.Context(), created)) }()
			m := &model{harness: h, id: created.Partition(0)}
			for i := range m.producers {
				p := &m.producers[i]
				p.name = fmt.Sprint(created.Number, "\x00\xff", i)
				p.first = -1
				p.Identity = must(h.InitTransactions(t.Context(), p.name, sequence.Nobody, 60_000))(t)
			}
			// An action that is listed twice is chosen twice as often.
			t.Repeat(map[string]func(*rapid.T){
				"append":      m.Append,
				"append more": m.Append,
				"end":         m.End,
				"end too":     m.End,
				"trim":        m.DeleteRecords,
				"roll":        m.Rewrite,
				"choose":      m.Choose,
				"roll late":   m.RewriteLate,
				"":            m.Check,
			})
		})
		require.NoError(h, h.PurgeDeletedTopics(h.Context()))
		garbage := h.deletable()
		require.Len(h, must(h.Inventory(h.Context()))(h), len(garbage), "with no topic left, everything is garbage")
	})
}
