package catalog

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// maxNews is well under PostgreSQL's limit on a notification.
const maxNews = 7000

// Notification is a hint that another broker has changed something. Any may be lost.
type Notification struct {
	Membership bool
	Partitions []topic.Partition
	Any        bool // partition may have changed
}

// news is what this broker has yet to tell the others. It goes out after the
// commits, since commits that notify take turns at one lock of the whole server.
type news struct {
	sender string
	due    chan struct{}

	mu    sync.Mutex
	words []byte
}

func newNews() *news { return &news{sender: rand.Text(), due: make(chan struct{}, 1)} }

func (n *news) add(roster bool, moved []Partition) {
	if n == nil || !roster && len(moved) == 0 {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if roster {
		n.words = append(n.words, " roster"...)
	}
	for _, p := range moved {
		n.words = strconv.AppendInt(append(n.words, ' '), int64(p.ID), 10)
	}
	if len(n.words) > maxNews {
		n.words = []byte(" roster any")
	}
	select {
	case n.due <- struct{}{}:
	default:
	}
}

func (n *news) take() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	defer func() { n.words = nil }()
	return n.sender + string(n.words)
}

func parseNews(words string) (n Notification) {
	for word := range strings.FieldsSeq(words) {
		if id, err := strconv.ParseInt(word, 10, 64); err == nil {
			n.Partitions = append(n.Partitions, topic.Partition(id))
		}
		n.Membership, n.Any = n.Membership || word == "roster", n.Any || word == "any"
	}
	return n
}

// ExchangeNotifications sends this broker's news and passes on that of the others, until ctx ends.
func (c *Catalog) ExchangeNotifications(ctx context.Context, hear func(Notification)) {
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-c.news.due:
			}
			words := c.news.take()
			_ = c.tidy(ctx, func(t *tx) error { // the others also look by themselves
				t.exec("SELECT pg_notify('yarder', ?)", words)
				return nil
			})
		}
	})
	for ctx.Err() == nil {
		_ = c.listen(ctx, hear) // a failure of the database is reported by Beat
		_ = deadline.Sleep(ctx, 250*time.Millisecond)
	}
}

func (c *Catalog) listen(ctx context.Context, hear func(Notification)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.breaker.current(), cancel)()
	within := func(work func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, statementTimeout)
		defer cancel()
		return work(ctx)
	}
	var l *link
	if err := within(func(ctx context.Context) (err error) {
		l, err = c.database.connect(ctx)
		return err
	}); err != nil {
		return err
	}
	conn := l.pgx()
	defer conn.Close(ctx)
	for {
		// It is said again after a silence, which shows whether the connection lives.
		err := within(func(ctx context.Context) error { return conn.PgConn().Exec(ctx, "LISTEN yarder").Close() })
		if err != nil {
			return fmt.Errorf("listen: %w", err)
		}
		for err == nil {
			err = within(func(ctx context.Context) error {
				notification, err := conn.WaitForNotification(ctx)
				if err == nil && !strings.HasPrefix(notification.Payload, c.news.sender) {
					hear(parseNews(notification.Payload))
				}
				return err
			})
		}
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}
