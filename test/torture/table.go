package torture

import "slices"

// TableTopic is compacted. Each key is written by one producer, to one partition.
const TableTopic = "table"

// An Update is a write to TableTopic. Its Value is unique, and is what a record has unless the update is a tombstone.
type Update struct {
	Write
	Key         string
	IsTombstone bool
}

// A TableRecord is a record of TableTopic. A tombstone's value comes from its header.
type TableRecord struct {
	Record
	Key string
}

// checkTable checks the reads of TableTopic. Compaction may take any record from them but a key's last.
func (c *checker) checkTable() {
	updates := map[string]Update{}
	// lastPromised has each key's last update that must have taken effect.
	lastPromised := map[string]Update{}
	for _, update := range c.Updates {
		updates[update.Value] = update
		if c.promised(update.Write) {
			lastPromised[update.Key] = update
		}
	}
	for _, record := range slices.Concat(c.TableReads, c.FinalTable) {
		update, written := updates[record.Value]
		switch {
		case !written, update.Key != record.Key:
			c.add(Invented, "%v", record)
		case update.transactional() && c.Outcomes[update.Transaction] == Aborted:
			c.add(AbortedRead, "%v", record)
		case update.acknowledged() && update.Place != record.Place:
			c.add(Duplicated, "%v was acknowledged at %v", record, update.Place)
		}
	}

	final := map[string]Update{}
	for _, record := range c.FinalTable {
		if earlier, ok := final[record.Key]; ok {
			c.add(Uncompacted, "%v is still there beside %s", record, earlier.Value)
		}
		final[record.Key] = updates[record.Value]
	}
	for key, promised := range lastPromised {
		last, isThere := final[key]
		switch {
		case isThere && last.Number < promised.Number:
			c.add(Lost, "%s ends with %s, though %s was acknowledged", key, last.Value, promised.Value)
		case !isThere && !c.mayBeDeleted(promised):
			c.add(Lost, "%s is gone, though %s was acknowledged", key, promised.Value)
		}
	}
}

// mayBeDeleted reports whether a key's last promised update, or one after it that may have taken effect, is a tombstone.
func (c *checker) mayBeDeleted(promised Update) bool {
	return slices.ContainsFunc(c.Updates, func(update Update) bool {
		isAborted := update.transactional() && c.Outcomes[update.Transaction] == Aborted
		return update.Key == promised.Key && update.Number >= promised.Number && update.IsTombstone && !isAborted
	})
}
