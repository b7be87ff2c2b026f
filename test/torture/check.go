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
	Uncompacted = "not compacted"
	Undelivered = "not delivered to the share group"
	Redelivered = "delivered after its acknowledgement"
)

// Anomalies has examples of each kind of anomaly that was found.
type Anomalies map[string][]string

const maxExamples = 10

func (a Anomalies) add(kind, format string, args ...any) {
	if len(a[kind]) < maxExamples {
		a[kind] = append(a[kind], fmt.Sprintf(format, args...))
	}
}

// A checker looks records up by their values, which are unique.
type checker struct {
	*History
	Anomalies
	writes map[string]Write
	// originals and copies say where each value is in the final log: in the topic that it was written to, and in CopyTopic.
	originals, copies map[string]Place
	// isFinal has every record of the final log.
	isFinal map[Record]bool
}

// Check returns what is wrong with a history.
func Check(h *History) Anomalies {
	c := &checker{
		History:   h,
		Anomalies: Anomalies{},
		writes:    map[string]Write{},
		originals: map[string]Place{},
		copies:    map[string]Place{},
		isFinal:   map[Record]bool{},
	}
	for _, write := range h.Writes {
		c.writes[write.Value] = write
	}

	// The later checks need the places that this one notes.
	c.checkFinalLog()
	c.checkCopies()
	c.checkValues()
	c.checkAcknowledgements()
	c.checkAtomicity()
	c.checkTable()
	c.checkShareGroup()
	for reader, reads := range h.Reads {
		c.checkReader(reader, reads)
	}
	return c.Anomalies
}

// places returns where each value is in the final log, on the side of the copiers that topic is on.
func (c *checker) places(topic string) map[string]Place {
	if topic == CopyTopic {
		return c.copies
	}
	return c.originals
}

// checkFinalLog notes the place of each value, and checks that it is there only once and in its producer's order.
func (c *checker) checkFinalLog() {
	type sequence struct {
		partition Partition
		producer  string
	}
	latest := map[sequence]Write{}
	for _, record := range c.Final {
		places := c.places(record.Topic)
		c.isFinal[record] = true
		if c.writes[record.Value].MayRepeat {
			places[record.Value] = record.Place
			continue
		}
		if first, ok := places[record.Value]; ok {
			c.add(Duplicated, "%v is also at %v", record, first)
			continue
		}
		places[record.Value] = record.Place

		write := c.writes[record.Value]
		key := sequence{partition: record.Partition, producer: write.Producer}
		if previous, ok := latest[key]; ok && previous.Number > write.Number {
			c.add(Reordered, "%v follows %s", record, previous.Value)
		}
		latest[key] = write
	}
}

// checkCopies checks that each record of Sources has been copied. One that has not is lost if a later record
// of its partition has been copied. Otherwise the copiers have not come to it.
func (c *checker) checkCopies() {
	laterCopied := map[Partition]bool{}
	for _, record := range slices.Backward(c.Final) {
		if _, copied := c.copies[record.Value]; copied {
			laterCopied[record.Partition] = true
			continue
		}
		if !slices.Contains(Sources, record.Topic) {
			continue
		}
		kind := Stuck
		if laterCopied[record.Partition] {
			kind = Lost
		}
		c.add(kind, "%v has not been copied", record)
	}
}

// checkValues checks that acknowledgements and reads agree on the value at each offset, and that each read was legitimate.
func (c *checker) checkValues() {
	valueAt := map[Place]string{}
	claim := func(record Record) {
		if other, ok := valueAt[record.Place]; ok && other != record.Value {
			c.add(TwoValues, "%v, and %s", record, other)
		}
		valueAt[record.Place] = record.Value
	}
	for _, write := range c.Writes {
		if write.acknowledged() {
			claim(write.Record)
		}
	}

	seen := slices.Concat(c.Final, c.certainDeliveries())
	for _, reads := range c.Reads {
		seen = slices.Concat(seen, reads)
	}
	for _, record := range seen {
		claim(record)
		c.checkRead(record)
	}
}

// checkRead checks that a record which was read had been written, was not aborted, and is still in the same place.
func (c *checker) checkRead(record Record) {
	write, written := c.writes[record.Value]
	place, kept := c.places(record.Topic)[record.Value]
	switch {
	case !written:
		c.add(Invented, "%v", record)
	case c.aborted(write):
		c.add(AbortedRead, "%v", record)
	case !kept:
		c.add(Lost, "%v was read, and is gone", record)
	case !c.isFinal[record] || (place != record.Place && !write.MayRepeat):
		c.add(Duplicated, "%v was read, and is also at %v", record, place)
	}
}

// checkAcknowledgements checks that each write which was promised to its producer is at the offset that it was given.
func (c *checker) checkAcknowledgements() {
	for _, write := range c.Writes {
		_, isAnywhere := c.originals[write.Value]
		isKept := c.isFinal[write.Record] || (write.MayHaveMoved && isAnywhere)
		if c.promised(write) && !isKept {
			c.add(Lost, "%v was acknowledged, and is not there", write.Record)
		}
	}
}

// promised reports whether a write was acknowledged, and so was the commit of its transaction if it has one.
func (c *checker) promised(write Write) bool {
	if write.transactional() && c.Outcomes[write.Transaction] != Committed {
		return false
	}
	return write.acknowledged() || write.MayHaveMoved
}

// aborted reports whether a write is in a transaction whose producer never asked for a commit.
func (c *checker) aborted(write Write) bool {
	return write.transactional() && c.Outcomes[write.Transaction] == Aborted
}

// checkAtomicity checks that the final log has all of a transaction's writes or none.
func (c *checker) checkAtomicity() {
	visible := map[string]bool{}
	for _, write := range c.Writes {
		if !write.transactional() {
			continue
		}
		_, kept := c.originals[write.Value]
		if othersKept, ok := visible[write.Transaction]; ok && othersKept != kept {
			c.add(Torn, "only part of %s is there", write.Transaction)
		}
		visible[write.Transaction] = kept
	}
}

// checkReader checks that a reader saw every record of the final log and, unless it is a group, never went back.
func (c *checker) checkReader(name string, reads []Record) {
	seen := map[Place]bool{}
	reached := map[Partition]int64{}
	for _, record := range reads {
		if name != Group && record.Offset < reached[record.Partition] {
			c.add(Reordered, "%s went back to %v", name, record)
		}
		seen[record.Place] = true
		reached[record.Partition] = max(reached[record.Partition], record.Offset+1)
	}

	for _, record := range c.DoubtfulReads[name] {
		if c.isFinal[record] {
			seen[record.Place] = true
			reached[record.Partition] = max(reached[record.Partition], record.Offset+1)
		}
	}
	for _, record := range c.Final {
		switch {
		case record.Offset >= reached[record.Partition]:
			c.add(Stuck, "%s has not come to %v", name, record)
		case !seen[record.Place]:
			c.add(Lost, "%s passed over %v", name, record)
		}
	}
}
