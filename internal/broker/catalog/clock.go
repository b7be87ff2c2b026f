package catalog

import (
	"strconv"
	"time"
)

// databaseNow is PostgreSQL's clock, in milliseconds.
const databaseNow = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)"

// A clockReading is what PostgreSQL's clock showed, and when this process received it.
type clockReading struct {
	millis   int64
	received time.Time
}

// Now returns the time by the catalog's clock, without asking the database. Whatever is stored as a time,
// or compared with a stored time, must use it, so that one broker with a wrong clock expires nothing early.
//
// For PostgreSQL that is the server's clock as the last transaction read it, plus the time since by the monotonic
// clock, which setting the date does not move. SQLite has no clock but this machine's.
func (c *Catalog) Now() time.Time {
	reading := c.clock.Load()
	if reading == nil {
		return time.Now()
	}
	return time.UnixMilli(reading.millis).Add(time.Since(reading.received))
}

// begin starts a transaction, and sets t.now. PostgreSQL's clock is read in the same round trip.
func (c *Catalog) begin(t *tx, statement string) {
	if !c.postgres {
		t.exec(statement)
		t.now = time.Now().UnixMilli()
		return
	}

	t.renewDeadline()
	t.pgConn.cancellable.Store(true)
	var row [][]byte
	row, t.err = t.pgConn.queryRow(t.ctx, statement+"; SELECT "+databaseNow)
	if t.err != nil {
		return
	}
	t.now, t.err = strconv.ParseInt(string(row[0]), 10, 64)
	if t.err == nil {
		c.clock.Store(&clockReading{millis: t.now, received: time.Now()})
	}
}
