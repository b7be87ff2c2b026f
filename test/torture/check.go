package torture

import (
	"fmt"
	"slices"
)

// The kinds of anomaly.
const (
	Lost        = "lost"
	Duplicated  = "duplicated"
	Reordered   = "reordered"
	TwoValues   = "an offset with two values"
	AbortedRead = "aborted read"
	Torn        = "torn transaction"
	Stuck       = "stuck consumer"
	Invented    = "never written"
)

// Anomalies are examples of each kind that was found.
type Anomalies map[string][]string

func (a Anomalies) add(kind, format string, args ...any) {
	if len(a[kind]) < 10 {
		a[kind] = append(a[kind], fmt.Sprintf(format, args...))
	}
}

type checker struct {
	*History
	Anomalies
	writes           map[string]Write
	final, finalCopy map[string]Place // by value
}

// Check returns what is wrong with a history.
func Check(h *History) Anomalies {
	c := &checker{h, Anomalies{}, map[string]Write{}, map[string]Place{}, map[string]Place{}}
	for _, w := range h.Writes {
		c.writes[w.Value] = w
	}
	c.log()
	c.values()
	c.acknowledgements()
	for reader, reads := range h.Reads {
		c.reader(reader, reads)
	}
	return c.Anomalies
}

func (c *checker) places(topic string) map[string]Place {
	if topic == CopyTopic {
		return c.finalCopy
	}
	return c.final
}

// log checks that each record is there once, in its producer's order, and has been copied.
func (c *checker) log() {
	type stream struct {
		Partition
		producer string
	}
	last := map[stream]Write{}
	for _, r := range c.Final {
		if first, ok := c.places(r.Topic)[r.Value]; ok {
			c.add(Duplicated, "%v is also at %v", r, first)
			continue
		}
		c.places(r.Topic)[r.Value] = r.Place
		w := c.writes[r.Value]
		if before, ok := last[stream{r.Partition, w.Producer}]; ok && before.Number > w.Number {
			c.add(Reordered, "%v follows %s", r, before.Value)
		}
		last[stream{r.Partition, w.Producer}] = w
	}
	passed := map[Partition]bool{} // a later record has been copied
	for _, r := range slices.Backward(c.Final) {
		if _, copied := c.finalCopy[r.Value]; copied {
			passed[r.Partition] = true
		} else if slices.Contains(Sources, r.Topic) {
			c.add(map[bool]string{true: Lost, false: Stuck}[passed[r.Partition]], "%v has not been copied", r)
		}
	}
}

// values checks every claim of what is at a place.
func (c *checker) values() {
	at := map[Place]string{}
	claim := func(r Record) {
		if other, ok := at[r.Place]; ok && other != r.Value {
			c.add(TwoValues, "%v, and %s", r, other)
		}
		at[r.Place] = r.Value
	}
	for _, w := range c.Writes {
		if w.Offset >= 0 {
			claim(w.Record)
		}
	}
	seen := c.Final
	for _, reads := range c.Reads {
		seen = slices.Concat(seen, reads)
	}
	for _, r := range seen {
		claim(r)
		w, written := c.writes[r.Value]
		switch place, kept := c.places(r.Topic)[r.Value]; {
		case !written:
			c.add(Invented, "%v", r)
		case w.Transaction != "" && c.Outcomes[w.Transaction] == Aborted:
			c.add(AbortedRead, "%v", r)
		case !kept:
			c.add(Lost, "%v was read, and is gone", r)
		case place != r.Place:
			c.add(Duplicated, "%v was read, and is also at %v", r, place)
		}
	}
}

func (c *checker) acknowledgements() {
	visible := map[string]bool{}
	for _, w := range c.Writes {
		place, kept := c.final[w.Value]
		if promised := w.Offset >= 0 && (w.Transaction == "" || c.Outcomes[w.Transaction] == Committed); promised && place != w.Place {
			c.add(Lost, "%v was acknowledged, and is not there", w.Record)
		}
		if others, ok := visible[w.Transaction]; ok && others != kept && w.Transaction != "" {
			c.add(Torn, "only part of %s is there", w.Transaction)
		}
		visible[w.Transaction] = kept
	}
}

func (c *checker) reader(name string, reads []Record) {
	seen, reached := map[Place]bool{}, map[Partition]int64{}
	for _, r := range reads {
		if name != Group && r.Offset < reached[r.Partition] {
			c.add(Reordered, "%s went back to %v", name, r)
		}
		seen[r.Place], reached[r.Partition] = true, max(reached[r.Partition], r.Offset+1)
	}
	for _, r := range c.Final {
		if r.Offset >= reached[r.Partition] {
			c.add(Stuck, "%s has not come to %v", name, r)
		} else if !seen[r.Place] {
			c.add(Lost, "%s passed over %v", name, r)
		}
	}
}
