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
)

// The payload of a NOTIFY is words with spaces between them: the sender's random id, and then the words below. Until the
// cluster has been upgraded, brokers of the last release read it too, and they are given the ids of the partitions instead of "any".
const (
	wordMembership   = "roster"
	wordAnyPartition = "any"
)

const (
	// maxPayloadBytes is well under PostgreSQL's limit on a notification.
	maxPayloadBytes = 7000
	// listenRetryDelay is the pause before a connection for LISTEN is made again.
	listenRetryDelay = 250 * time.Millisecond
)

// A Notification is a hint that another broker has changed something. It may be lost, so brokers also poll.
type Notification struct {
	// Membership says that the brokers, topics, ACLs or users have changed.
	Membership bool
	// Partitions says that the change feed has new rows.
	Partitions bool
}

// A notifier gathers what this broker has yet to tell the others. That is sent in a transaction of its own, after the
// commits, because transactions that notify take turns at one lock of the whole server.
type notifier struct {
	// sender lets the broker recognise its own notifications.
	sender string
	// due is signalled when there is something to send.
	due chan struct{}

	mu    sync.Mutex
	words []byte
}

func newNotifier() *notifier {
	return &notifier{sender: rand.Text(), due: make(chan struct{}, 1)}
}

func (n *notifier) add(membershipChanged bool, partitions []Partition, isUpgraded bool) {
	if !membershipChanged && len(partitions) == 0 {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()

	if membershipChanged {
		n.words = append(n.words, " "+wordMembership...)
	}
	if isUpgraded && len(partitions) > 0 {
		n.words = append(n.words, " "+wordAnyPartition...)
		partitions = nil
	}
	for _, p := range partitions {
		n.words = append(n.words, ' ')
		n.words = strconv.AppendInt(n.words, int64(p.ID), 10)
	}
	if len(n.words) > maxPayloadBytes {
		n.words = []byte(" " + wordMembership + " " + wordAnyPartition)
	}

	select {
	case n.due <- struct{}{}:
	default:
	}
}

// takePayload returns all that has been added since it was last called.
func (n *notifier) takePayload() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	payload := n.sender + string(n.words)
	n.words = nil
	return payload
}

func parseNotification(payload string) Notification {
	var n Notification
	_, words, _ := strings.Cut(payload, " ")
	for word := range strings.FieldsSeq(words) {
		if word == wordMembership {
			n.Membership = true
		} else {
			n.Partitions = true
		}
	}
	return n
}

// ExchangeNotifications sends this broker's notifications, and passes those of the others to receive, until ctx ends.
// It is only for PostgreSQL.
func (c *Catalog) ExchangeNotifications(ctx context.Context, receive func(Notification)) {
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() { c.sendNotifications(ctx) })

	for ctx.Err() == nil {
		_ = c.listen(ctx, receive) // Heartbeat reports a failure of the database.
		_ = deadline.Sleep(ctx, listenRetryDelay)
	}
}

func (c *Catalog) sendNotifications(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.notifier.due:
		}
		payload := c.notifier.takePayload()
		// A failure only delays the other brokers until they next poll.
		_ = c.writeUncounted(ctx, func(t *tx) error {
			t.exec("SELECT pg_notify('yarder', ?)", payload)
			return nil
		})
	}
}

// listen receives notifications on a connection of its own, until that fails or the breaker opens.
func (c *Catalog) listen(ctx context.Context, receive func(Notification)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopWatching := context.AfterFunc(c.breaker.currentPeriod(), cancel)
	defer stopWatching()

	connectCtx, cancelConnect := context.WithTimeout(ctx, statementTimeout)
	conn, err := c.database.connect(connectCtx)
	cancelConnect()
	if err != nil {
		return err
	}
	defer conn.pgx().Close(ctx)

	for {
		// LISTEN is repeated after each silence, which shows whether the connection is still alive.
		if err := conn.subscribe(ctx); err != nil {
			return fmt.Errorf("listen: %w", err)
		}
		if err := c.receiveUntilSilence(ctx, conn, receive); err != nil {
			return err
		}
	}
}

// receiveUntilSilence returns nil once no notification has come for statementTimeout.
func (c *Catalog) receiveUntilSilence(ctx context.Context, conn *pgConn, receive func(Notification)) error {
	for {
		waitCtx, cancel := context.WithTimeout(ctx, statementTimeout)
		notification, err := conn.pgx().WaitForNotification(waitCtx)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			return nil
		}
		if err != nil {
			return err
		}
		if !strings.HasPrefix(notification.Payload, c.notifier.sender) {
			receive(parseNotification(notification.Payload))
		}
	}
}

func (c *pgConn) subscribe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	return c.pgx().PgConn().Exec(ctx, "LISTEN yarder").Close()
}
