package torture

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func at(topic string, index int32, offset int64, value string) Record {
	partition := Partition{Topic: topic, Index: index}
	return Record{Place: Place{Partition: partition, Offset: offset}, Value: value}
}

// soundHistory has three plain records, one of them never acknowledged, and a transaction of each outcome.
func soundHistory() *History {
	h := NewHistory()
	h.Writes = []Write{
		{Record: at("plain", 0, 0, "a"), Producer: "p", Number: 1},
		{Record: at("plain", 0, 1, "b"), Producer: "p", Number: 2},
		{Record: at("plain", 0, unacknowledged, "c"), Producer: "p", Number: 3},
		{Record: at("transactions", 0, 0, "aborted"), Producer: "t", Number: 1, Transaction: "t1"},
		{Record: at("transactions", 0, 2, "d"), Producer: "t", Number: 2, Transaction: "t2"},
		{Record: at("transactions", 0, 4, "e"), Producer: "t", Number: 3, Transaction: "t3"},
		{Record: at("transactions", 1, 0, "f"), Producer: "t", Number: 4, Transaction: "t3"},
	}
	h.Outcomes = map[string]Outcome{"t1": Aborted, "t2": Committed, "t3": Unknown}

	originals := []Record{
		at("plain", 0, 0, "a"),
		at("plain", 0, 1, "b"),
		at("plain", 0, 2, "c"),
		at("transactions", 0, 2, "d"),
		at("transactions", 0, 4, "e"),
		at("transactions", 1, 0, "f"),
	}
	var copies []Record
	for i, record := range originals {
		copies = append(copies, at(CopyTopic, 0, int64(i), record.Value))
	}
	h.setLog(slices.Concat(originals, copies))
	return h
}

// setLog replaces the final log, and has both readers read all of it. The group reads its first two records twice.
func (h *History) setLog(records []Record) {
	h.Final = records
	h.Reads[Tail] = slices.Clone(records)
	h.Reads[Group] = slices.Concat(records[:2], records)
}

func without(records []Record, values ...string) []Record {
	return slices.DeleteFunc(records, func(r Record) bool { return slices.Contains(values, r.Value) })
}

func TestTheCheckerCatchesEachAnomalyAndNoOther(t *testing.T) {
	check := func(name string, spoil func(*History), want ...string) {
		t.Helper()
		h := soundHistory()
		spoil(h)
		assert.Equal(t, want, slices.Sorted(maps.Keys(Check(h))), name)
	}
	check("nothing", func(*History) {})
	check("the uncertain did not happen", func(h *History) { h.setLog(without(h.Final, "c", "e", "f")) })

	check("an acknowledged record is gone", func(h *History) { h.setLog(without(h.Final, "b")) }, Lost)
	check("a committed transaction is gone", func(h *History) { h.setLog(without(h.Final, "d")) }, Lost)
	check("a record that was read is gone", func(h *History) { h.Final = without(h.Final, "c") }, Lost)
	check("a reader skips", func(h *History) { h.Reads[Tail] = h.Reads[Tail][1:] }, Lost)
	check("a copier skips", func(h *History) { h.setLog(slices.Delete(h.Final, 6, 7)) }, Lost)

	check("a retry is appended", func(h *History) { h.setLog(append(h.Final, at("plain", 0, 3, "b"))) }, Duplicated)
	check("a record is copied twice", func(h *History) { h.setLog(append(h.Final, at(CopyTopic, 0, 9, "a"))) }, Duplicated)

	check("a producer's order is changed", func(h *History) { h.Writes[0].Number = 9 }, Reordered)
	check("a reader goes back", func(h *History) { h.Reads[Tail] = h.Reads[Group] }, Reordered)

	check("a group stops", func(h *History) { h.Reads[Group] = h.Reads[Group][:5] }, Stuck)
	check("a copier stops", func(h *History) { h.setLog(h.Final[:len(h.Final)-1]) }, Stuck)

	check("an offset is given twice", func(h *History) { h.Writes[3].Offset = 2 }, TwoValues)
	check("an aborted record is read", func(h *History) { h.Reads[Group] = append(h.Reads[Group], h.Writes[3].Record) }, AbortedRead)
	check("half a transaction is there", func(h *History) { h.setLog(without(h.Final, "f")) }, Torn)
	check("a record comes from nowhere", func(h *History) { h.Writes = h.Writes[1:] }, Invented)
}

func TestARestoreExcusesOnlyWhatItMayTakeBack(t *testing.T) {
	journalEnd := time.Now()
	check := func(name string, mayLoseRecords bool, spoil func(*History), want ...string) {
		t.Helper()
		h := soundHistory()
		h.Writes[1].AcknowledgedAt = journalEnd.Add(time.Second)
		h.EndedAt["t2"] = journalEnd.Add(time.Second)
		h.OpenWindow(journalEnd, mayLoseRecords)
		spoil(h)
		assert.Equal(t, want, slices.Sorted(maps.Keys(Check(h))), name)
	}
	moveLastTwo := func(h *History) {
		h.Final[1].Offset += 5
		h.Final[2].Offset += 5
		h.setLog(h.Final)
	}

	check("a record of the window has moved", false, moveLastTwo)
	check("a transaction of the window is aborted", false, func(h *History) { h.setLog(without(h.Final, "d")) })
	check("a record of the window is gone", false, func(h *History) { h.setLog(without(h.Final, "b")) }, Lost)
	check("it is gone with the catalog that held it", true, func(h *History) { h.setLog(without(h.Final, "b")) })
	check("an earlier record is gone", true, func(h *History) { h.setLog(without(h.Final, "a")) }, Lost)
	check("a reader had the record at its old offset only", false, func(h *History) {
		h.DoubtfulReads[Tail] = []Record{h.Final[1]}
		moveLastTwo(h)
		h.Reads[Tail] = slices.Delete(h.Reads[Tail], 1, 2)
	}, Lost)
}
