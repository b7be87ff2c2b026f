package snapshots

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func TestOffsetsComeBackFromTheirText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		offsets := Offsets{}
		for id, next := range rapid.MapOfN(rapid.Byte(), rapid.SliceOf(rapid.Int64Range(0, math.MaxInt64)), 0, 3).Draw(t, "offsets") {
			offsets[topic.ID{id}] = next
		}
		text, err := formatOffsets(offsets)
		require.NoError(t, err)
		parsed, err := parseOffsets(text)
		require.NoError(t, err)
		require.Equal(t, offsets, parsed)
	})
}

func TestTheStoredFormOfOffsetsIsRead(t *testing.T) {
	// The partitions' deltas are 5, -5 and 300, in a block that is not compressed.
	offsets, err := parseOffsets("1;AQAAAAAAAAAAAAAAAAAAAA:AQQA-_8KCdgE")
	require.NoError(t, err)
	require.Equal(t, Offsets{testTopic: {5, 0, 300}}, offsets)

	for text, want := range map[string]string{
		"2;anything":                        `version "2"`,
		"1;short:AQQA-_8KCdgE":              "not a topic's id",
		"1;AQAAAAAAAAAAAAAAAAAAAA:AQQA-_8K": "damaged",
	} {
		_, err := parseOffsets(text)
		require.ErrorContains(t, err, want)
	}
}

func TestOffsetsAreCompactAndLimited(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	busy := make([]int64, 1000)
	for i := range busy {
		busy[i] = 1e9 + random.Int64N(100_000)
	}
	text, err := formatOffsets(Offsets{testTopic: busy})
	require.NoError(t, err)
	require.Less(t, len(text), 4000)

	text, err = formatOffsets(Offsets{testTopic: make([]int64, 100_000)})
	require.NoError(t, err)
	require.Less(t, len(text), 1000)

	_, err = formatOffsets(Offsets{testTopic: make([]int64, maxPartitions+1)})
	require.ErrorContains(t, err, "at most")
	_, err = formatOffsets(Offsets{testTopic: {-1}})
	require.ErrorContains(t, err, "negative")
}

func FuzzParseOffsets(f *testing.F) {
	f.Add("1;AQAAAAAAAAAAAAAAAAAAAA:AQQA-_8KCdgE")
	f.Fuzz(func(t *testing.T, text string) {
		offsets, err := parseOffsets(text)
		if err != nil {
			return
		}
		text, err = formatOffsets(offsets)
		require.NoError(t, err)
		again, err := parseOffsets(text)
		require.NoError(t, err)
		require.Equal(t, offsets, again)
	})
}

func TestOffsetsAreLaidOverThoseOfTheBase(t *testing.T) {
	f := newFixture(t)
	for _, offsets := range []Offsets{{{1}: {1, 2, 3}, {2}: {4}}, {{1}: {5}}, {{2}: {6, 7}}} {
		change := f.begin()
		var err error
		f.table, err = change.Commit(f.ctx, nil, offsets, nil)
		change.Close()
		require.NoError(t, err)
	}
	offsets, err := Covered(f.table)
	require.NoError(t, err)
	require.Equal(t, Offsets{{1}: {5, 2, 3}, {2}: {6, 7}}, offsets)
}

// expireAllButCurrent does what another engine may, which knows nothing of offsets.
func (f *fixture) expireAllButCurrent() {
	var ids []int64
	for _, snapshot := range f.table.Metadata.Snapshots() {
		if snapshot.SnapshotID != f.currentID() {
			ids = append(ids, snapshot.SnapshotID)
		}
	}
	f.update(table.NewRemoveSnapshotsUpdate(ids, false))
}

func TestOffsetsSurviveAnotherEnginesSnapshotsAndExpiry(t *testing.T) {
	s := newSite(t)
	for foreign := 1; foreign <= 2; foreign++ {
		f := s.create(t, plainSchema())
		f.commit()
		f.commit()
		for range foreign {
			f.commitForeign(nil)
		}
		f.requireOffset(2)
		f.expireAllButCurrent()
		f.requireOffset(2)
		f.commit()
		f.requireOffset(3)
	}
}

func TestOffsetsGoBackWithARollback(t *testing.T) {
	f := newFixture(t)
	beforeYarder := f.commitForeign(nil)
	f.requireOffset(0)
	f.commit()
	first := f.currentID()
	f.commit()

	f.setRef(table.MainBranch, table.BranchRef, first)
	f.requireOffset(1)
	f.commitForeign(nil)
	f.requireOffset(1)
	f.setRef(table.MainBranch, table.BranchRef, beforeYarder)
	f.requireOffset(0)
}

func TestOffsetsThatCannotBeKnownAreAnError(t *testing.T) {
	s := newSite(t)
	for name, afterRollback := range map[string]func(*fixture){
		"expiry":              func(f *fixture) { f.expireAllButCurrent() },
		"a commit and expiry": func(f *fixture) { f.commitForeign(nil); f.expireAllButCurrent() },
		"no current snapshot": func(f *fixture) { f.update(table.NewRemoveSnapshotRefUpdate(table.MainBranch)) },
	} {
		f := s.create(t, plainSchema())
		f.commit()
		foreign := f.commitForeign(nil)
		f.commit()
		f.setRef(table.MainBranch, table.BranchRef, foreign)
		afterRollback(f)

		_, err := Covered(f.table)
		require.ErrorContains(t, err, "rolled it back or replaced it", name)
		require.ErrorContains(t, f.tryCommit(nil), "rolled it back or replaced it", name)
	}
}
