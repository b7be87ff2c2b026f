package catalog

import (
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// databaseNow is PostgreSQL's clock, in milliseconds.
const databaseNow = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)"

// A clockReading is what PostgreSQL's clock showed, and when this process heard of it.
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
	var results []*pgconn.Result
	t.renew()
	t.err = t.conn.Raw(func(conn any) (err error) {
		results, err = conn.(*stdlib.Conn).Conn().PgConn().Exec(t.ctx, statement+"; SELECT "+databaseNow).ReadAll()
		return err
	})
	if t.err != nil {
		return
	}
	if len(results) != 2 || len(results[1].Rows) != 1 {
		t.err = fmt.Errorf("read the database's clock: %d results came for two statements", len(results))
		return
	}
	t.now, t.err = strconv.ParseInt(string(results[1].Rows[0][0]), 10, 64)
	if t.err == nil {
		c.clock.Store(&clockReading{millis: t.now, received: time.Now()})
	}
}
