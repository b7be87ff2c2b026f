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

// A model is one partition and two transactional producers, kept the plain way.
type model struct {
	harness
	id         topic.Partition
	start, end int64
	producers  [2]struct {
		sequence.Identity
		name  string
		next  int32
		first int64 // -1 with no open transaction
	}
	aborts []batch.AbortedTransaction
	chosen []*catalog.Run // by a janitor that has yet to roll them
}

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
		if offsets = append(offsets, m.end); kind >= len(m.producers) {
			appends, m.end = append(appends, plain(m.id, kind, 0)), m.end+int64(kind)
			continue
		}
		p := &m.producers[kind]
		if appends = append(appends, transactional(m.id, p.name, p.Identity, p.next)); p.first < 0 {
			p.first = m.end
		}
		p.next, m.end = p.next+1, m.end+1
	}
	m.commit(appends...)
	for i, a := range appends {
		require.NoError(t, a.Err)
		require.Equal(t, offsets[i], a.Offset)
	}
}

func (m *model) End(t *rapid.T) {
	p := &m.producers[rapid.IntRange(0, 1).Draw(t, "producer")]
	commit, first := rapid.Bool().Draw(t, "commit") && p.first >= 0, p.first
	p.Identity = must(m.EndTransaction(t.Context(), p.name, p.Identity, commit, true))(t)
	if p.next, p.first = 0, -1; first >= 0 {
		m.end++
	}
	if first >= 0 && !commit {
		m.aborts = append(m.aborts, batch.AbortedTransaction{Producer: p.Producer, First: first, Last: m.end - 1, LastStableOffset: m.stable()})
	}
}

func (m *model) Trim(t *rapid.T) {
	to := rapid.Int64Range(0, m.end).Draw(t, "offset")
	m.start = max(m.start, to)
	require.Equal(t, m.start, must(m.Catalog.AdvanceLogStartOffset(t.Context(), m.id, to))(t))
}

func (m *model) Roll(t *rapid.T) {
	for _, run := range m.runs() {
		require.LessOrEqual(t, run.End(), m.stable())
		require.NoError(t, m.Catalog.ReplaceWithSegment(t.Context(), run, m.reserve(catalog.Segment)))
	}
}

func (m *model) Choose(*rapid.T) { m.chosen = m.runs() }

// RollLate rolls runs that may have been trimmed, or rolled by another janitor, since they were chosen.
func (m *model) RollLate(t *rapid.T) {
	for _, run := range m.chosen {
		segment := m.reserve(catalog.Segment)
		if err := m.Catalog.ReplaceWithSegment(t.Context(), run, segment); err != nil {
			require.ErrorIs(t, err, catalog.ErrStaleRun)
			require.NoError(t, m.Discard(t.Context(), catalog.Reserved, segment))
		}
	}
	m.chosen = nil
}

func (m *model) Check(t *rapid.T) {
	p := m.state(m.id)
	require.Equal(t, []int64{m.start, max(m.start, m.stable()), m.end}, []int64{p.LogStartOffset, p.LastStableOffset, p.HighWatermark})
	garbage, size := m.deletable(), int64(0)
	for offset := m.start; offset < m.end; {
		for _, e := range must(m.Extents(t.Context(), m.id, offset, m.end, 1<<20))(t) {
			require.True(t, e.Base == offset || offset == m.start && e.Base < offset && offset < e.End, "a gap or an overlap at %d", offset)
			require.NotContains(t, garbage, e.Key)
			offset, size = e.End, size+e.Size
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
				p.name, p.first = fmt.Sprint(created.Number, "\x00\xff", i), -1
				p.Identity = must(h.InitTransactions(t.Context(), p.name, sequence.Nobody, 60_000))(t)
			}
			t.Repeat(map[string]func(*rapid.T){
				"append": m.Append, "append more": m.Append, "end": m.End, "end too": m.End, "trim": m.Trim,
				"roll": m.Roll, "choose": m.Choose, "roll late": m.RollLate, "": m.Check,
			})
		})
		garbage := h.deletable()
		require.Len(h, must(h.Inventory(h.Context()))(h), len(garbage), "with no topic left, everything is garbage")
	})
}
