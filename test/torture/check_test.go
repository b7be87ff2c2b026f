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
// The share group accepts each record of Sources at its first delivery.
func (h *History) setLog(records []Record) {
	h.Final = records
	h.Reads[Tail] = slices.Clone(records)
	h.Reads[Group] = slices.Concat(records[:2], records)

	h.Deliveries = nil
	h.Acknowledgements = nil
	for _, record := range records {
		if slices.Contains(Sources, record.Topic) {
			h.deliver(record, second(1), second(2))
			h.Acknowledgements = append(h.Acknowledgements, Acknowledgement{Record: record, ConfirmedAt: second(3)})
		}
	}
}

// second returns a time that is long before any test runs.
func second(n int64) time.Time { return time.Unix(n, 0) }

func (h *History) deliver(record Record, askedAt, receivedAt time.Time) {
	h.Deliveries = append(h.Deliveries, Delivery{Record: record, AskedAt: askedAt, ReceivedAt: receivedAt})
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

func TestTheCheckerCatchesEachAnomalyOfTheShareGroup(t *testing.T) {
	// Each case is given the first record, which was delivered in second 2 and whose acceptance was confirmed in second 3.
	check := func(name string, spoil func(h *History, first Record), want ...string) {
		t.Helper()
		h := soundHistory()
		spoil(h, h.Final[0])
		assert.Equal(t, want, slices.Sorted(maps.Keys(Check(h))), name)
	}

	check("a record is passed over", func(h *History, _ Record) {
		h.Deliveries = h.Deliveries[1:]
		h.Acknowledgements = h.Acknowledgements[1:]
	}, Undelivered)
	check("a released record does not come again", func(h *History, _ Record) { h.Acknowledgements = h.Acknowledgements[1:] }, Undelivered)

	check("an accepted record comes again", func(h *History, first Record) { h.deliver(first, second(4), second(5)) }, Redelivered)
	check("it is then accepted again", func(h *History, first Record) {
		h.deliver(first, second(4), second(5))
		h.Acknowledgements = append(h.Acknowledgements, Acknowledgement{Record: first, ConfirmedAt: second(6)})
	}, Redelivered)
	check("it comes late to a fetch that began earlier", func(h *History, first Record) { h.deliver(first, second(2), second(5)) })
	check("it comes again after an accept that failed", func(h *History, first Record) {
		h.Acknowledgements[0].ConfirmedAt = time.Time{}
		h.deliver(first, second(4), second(5))
	})

	check("an aborted record is delivered", func(h *History, _ Record) { h.deliver(h.Writes[3].Record, second(1), second(2)) }, AbortedRead)
	check("a value is another offset's", func(h *History, _ Record) { h.Deliveries[0].Value = "b" }, TwoValues, Duplicated)
	check("a value was never written", func(h *History, _ Record) { h.Deliveries[0].Value = "z" }, TwoValues, Invented)
}

func TestARestoreExcusesTheShareGroupOnlyInItsWindow(t *testing.T) {
	check := func(name string, journalEnd time.Time, spoil func(*History), want ...string) {
		t.Helper()
		h := soundHistory()
		h.OpenWindow(journalEnd, false)
		spoil(h)
		assert.Equal(t, want, slices.Sorted(maps.Keys(Check(h))), name)
	}
	afterRestore := time.Now().Add(time.Hour)
	deliverAgain := func(h *History) {
		h.deliver(h.Final[0], afterRestore.Add(time.Second), afterRestore.Add(2*time.Second))
	}

	check("an accept of the window is taken back", second(2), deliverAgain)
	check("an earlier accept is taken back", second(4), deliverAgain, Redelivered)
	check("a later accept is taken back", second(2), func(h *History) {
		h.Acknowledgements[0].ConfirmedAt = afterRestore
		deliverAgain(h)
	}, Redelivered)

	deliverAtOldOffset := func(h *History) { h.deliver(at("plain", 0, 7, "c"), second(5), second(6)) }
	check("a record was delivered in the window, and has moved", second(4), deliverAtOldOffset)
	check("it was delivered earlier, and has moved", second(7), deliverAtOldOffset, Duplicated)
	check("an aborted record is delivered in the window", second(4), func(h *History) {
		h.deliver(h.Writes[3].Record, second(5), second(6))
	}, AbortedRead)
}
