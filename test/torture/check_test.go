package torture

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func at(topic string, index int32, offset int64, value string) Record {
	return Record{Place{Partition{topic, index}, offset}, value}
}

// sound has three plain records, one of them never acknowledged, and a transaction of each outcome.
func sound() *History {
	h := NewHistory()
	h.Writes = []Write{
		{at("plain", 0, 0, "a"), "p", 1, ""}, {at("plain", 0, 1, "b"), "p", 2, ""}, {at("plain", 0, -1, "c"), "p", 3, ""},
		{at("transactions", 0, 0, "aborted"), "t", 1, "t1"},
		{at("transactions", 0, 2, "d"), "t", 2, "t2"},
		{at("transactions", 0, 4, "e"), "t", 3, "t3"}, {at("transactions", 1, 0, "f"), "t", 4, "t3"},
	}
	h.Outcomes = map[string]Outcome{"t1": Aborted, "t2": Committed, "t3": Unknown}
	h.Final = []Record{at("plain", 0, 0, "a"), at("plain", 0, 1, "b"), at("plain", 0, 2, "c"), h.Writes[4].Record, h.Writes[5].Record, h.Writes[6].Record}
	for i, r := range h.Final {
		h.Final = append(h.Final, at(CopyTopic, 0, int64(i), r.Value))
	}
	return h.readByAll()
}

func (h *History) readByAll() *History {
	h.Reads[Tail], h.Reads[Group] = slices.Clone(h.Final), slices.Concat(h.Final[:2], h.Final)
	return h
}

func (h *History) without(values ...string) {
	h.Final = slices.DeleteFunc(h.Final, func(r Record) bool { return slices.Contains(values, r.Value) })
}

func TestTheCheckerCatchesEachAnomalyAndNoOther(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*History)
		want  string
	}{
		"nothing":                         {func(*History) {}, ""},
		"the uncertain did not happen":    {func(h *History) { h.without("c", "e", "f"); h.readByAll() }, ""},
		"an acknowledged record is gone":  {func(h *History) { h.without("b"); h.readByAll() }, Lost},
		"a committed transaction is gone": {func(h *History) { h.without("d"); h.readByAll() }, Lost},
		"a record that was read is gone":  {func(h *History) { h.without("c") }, Lost},
		"a reader skips":                  {func(h *History) { h.Reads[Tail] = h.Reads[Tail][1:] }, Lost},
		"a copier skips":                  {func(h *History) { h.Final = slices.Delete(h.Final, 6, 7); h.readByAll() }, Lost},
		"a retry is appended":             {func(h *History) { h.Final = append(h.Final, at("plain", 0, 3, "b")); h.readByAll() }, Duplicated},
		"a record is copied twice":        {func(h *History) { h.Final = append(h.Final, at(CopyTopic, 0, 9, "a")); h.readByAll() }, Duplicated},
		"a producer's order is changed":   {func(h *History) { h.Writes[0].Number = 9 }, Reordered},
		"a reader goes back":              {func(h *History) { h.Reads[Tail] = h.Reads[Group] }, Reordered},
		"an offset is given twice":        {func(h *History) { h.Writes[3].Offset = 2 }, TwoValues},
		"an aborted record is read":       {func(h *History) { h.Reads[Group] = append(h.Reads[Group], h.Writes[3].Record) }, AbortedRead},
		"half a transaction is there":     {func(h *History) { h.without("f"); h.readByAll() }, Torn},
		"a group stops":                   {func(h *History) { h.Reads[Group] = h.Reads[Group][:5] }, Stuck},
		"a copier stops":                  {func(h *History) { h.Final = h.Final[:len(h.Final)-1]; h.readByAll() }, Stuck},
		"a record comes from nowhere":     {func(h *History) { h.Writes = h.Writes[1:] }, Invented},
	} {
		h := sound()
		c.spoil(h)
		assert.Equal(t, slices.DeleteFunc([]string{c.want}, func(kind string) bool { return kind == "" }), append([]string{}, slices.Sorted(maps.Keys(Check(h)))...), name)
	}
}
