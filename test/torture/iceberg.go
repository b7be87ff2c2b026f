package torture

import "slices"

// IcebergTopics are Iceberg tables too, and so is TableTopic. The table of CopyTopic expects JSON, so it gets only dead letters.
var IcebergTopics = append([]string{CopyTopic}, Sources...)

// The kinds of anomaly in an Iceberg table.
const (
	MissingRow    = "a committed record with no row"
	DuplicatedRow = "a record with two rows"
	StrayRow      = "a row of no committed record"
)

// CheckRows returns what is wrong with the Iceberg tables of a history.
func CheckRows(h *History) Anomalies {
	c := &checker{History: h, Anomalies: Anomalies{}, isFinal: map[Record]bool{}}
	for _, record := range h.Final {
		c.isFinal[record] = true
	}
	c.checkRows()
	c.checkUpdateRows()
	return c.Anomalies
}

// checkRows checks that the tables have one row for each record of the final log, and no other.
func (c *checker) checkRows() {
	counts := map[Record]int{}
	for _, row := range c.Rows {
		counts[row]++
		switch {
		case counts[row] > 1:
			c.add(DuplicatedRow, "%v", row)
		case !c.isFinal[row]:
			c.add(StrayRow, "%v", row)
		}
	}
	for _, record := range c.Final {
		if counts[record] == 0 && slices.Contains(IcebergTopics, record.Topic) {
			c.add(MissingRow, "%v", record)
		}
	}
}

// checkUpdateRows checks the Iceberg table of TableTopic. It must have every committed update, whatever compaction has removed since.
func (c *checker) checkUpdateRows() {
	updates := map[string]Update{}
	for _, update := range c.Updates {
		updates[update.Value] = update
	}
	hasRow := map[string]bool{}
	for _, row := range c.UpdateRows {
		update, written := updates[row.Value]
		switch {
		case hasRow[row.Value]:
			c.add(DuplicatedRow, "%v", row)
		case !written, c.aborted(update.Write):
			c.add(StrayRow, "%v", row)
		}
		hasRow[row.Value] = true
	}
	for _, update := range c.Updates {
		if c.promised(update.Write) && !hasRow[update.Value] {
			c.add(MissingRow, "%v", update.Record)
		}
	}
}
