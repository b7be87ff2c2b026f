package catalog

import "time"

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

// maxReadingAge is how old a reading may be for a transaction to go by it. Heartbeats renew it more often than this.
const maxReadingAge = time.Second

// begin starts a transaction, and sets t.now. That costs a round trip only if PostgreSQL's clock has not been read lately.
func (c *Catalog) begin(t *tx, statement string) {
	t.exec(statement)
	if c.postgres {
		t.pgConn.cancellable.Store(true)
		t.clockQuery = c.clockQuery()
		if reading := c.clock.Load(); reading == nil || time.Since(reading.received) > maxReadingAge {
			t.await()
		}
	}
	t.now = c.Now().UnixMilli()
}

// clockQuery returns the statement that renews the reading of PostgreSQL's clock.
func (c *Catalog) clockQuery() queuedStatement {
	var millis int64
	record := func() bool {
		c.clock.Store(&clockReading{millis: millis, received: time.Now()})
		return true
	}
	return queuedStatement{text: "SELECT " + databaseNow, dest: []any{&millis}, more: record}
}
