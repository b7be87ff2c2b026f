package torture

import (
	"slices"
	"time"
)

// A Delivery is a record of Sources that a member of the share group was given.
type Delivery struct {
	Record
	// The fetch that brought it was sent at AskedAt, and its answer came at ReceivedAt. The broker acquired the record in between.
	AskedAt, ReceivedAt time.Time
}

// An Acknowledgement is a member's accept or reject of a record. Either ends the record's deliveries. Releases are not noted.
type Acknowledgement struct {
	Record
	// ConfirmedAt is zero if the member got an error. The acknowledgement may then have taken effect or not.
	ConfirmedAt time.Time
}

func (a Acknowledgement) confirmed() bool { return !a.ConfirmedAt.IsZero() }

// certainDeliveries returns the delivered records that no restore can have moved or taken back.
func (h *History) certainDeliveries() []Record {
	var records []Record
	for _, delivery := range h.Deliveries {
		if !h.overlapsWindow(delivery.AskedAt, delivery.ReceivedAt) {
			records = append(records, delivery.Record)
		}
	}
	return records
}

// checkShareGroup checks that each record is delivered until a member accepts or rejects it, and never after that was confirmed.
// The group's delivery limit is too high for any record to reach. checkValues checks what the deliveries hold.
func (c *checker) checkShareGroup() {
	acknowledged := map[Record]bool{}
	// finishedAt has each record's first confirmation that no restore can have taken back.
	finishedAt := map[Record]time.Time{}
	for _, ack := range c.Acknowledgements {
		acknowledged[ack.Record] = true
		if !ack.confirmed() || c.overlapsWindow(ack.ConfirmedAt, ack.ConfirmedAt) {
			continue
		}
		if first, ok := finishedAt[ack.Record]; !ok || ack.ConfirmedAt.Before(first) {
			finishedAt[ack.Record] = ack.ConfirmedAt
		}
	}

	delivered := map[Place]bool{}
	for _, delivery := range c.Deliveries {
		delivered[delivery.Place] = true
		if finished, ok := finishedAt[delivery.Record]; ok && delivery.AskedAt.After(finished) {
			c.add(Redelivered, "%v came to a fetch that began %s after the confirmation at %s",
				delivery.Record, delivery.AskedAt.Sub(finished), finished.Format(time.StampMilli))
		}
		// Not even a restore excuses this.
		if c.aborted(c.writes[delivery.Value]) {
			c.add(AbortedRead, "%v was delivered to the share group", delivery.Record)
		}
	}

	for _, record := range c.Final {
		if !slices.Contains(Sources, record.Topic) || acknowledged[record] {
			continue
		}
		if delivered[record.Place] {
			c.add(Undelivered, "%v has not come again since it was released or its offset was taken back", record)
		} else {
			c.add(Undelivered, "%v has never come", record)
		}
	}
}
