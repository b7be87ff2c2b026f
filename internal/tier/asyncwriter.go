package tier

import (
	"io"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/panics"
)

const outboxBytes = 1 << 20

// An outbox writes messages in order on a goroutine of its own. When its reader
// falls behind it drops them, so that logging never holds up the work.
type outbox struct {
	wake, done chan struct{}

	mu      sync.Mutex
	queue   []byte
	dropped int
	closed  bool
}

// newOutbox returns an outbox that writes to w. lost makes the message that
// stands in for dropped ones.
func newOutbox(w io.Writer, lost func(count int) []byte) *outbox {
	o := &outbox{wake: make(chan struct{}, 1), done: make(chan struct{})}
	go func() {
		defer close(o.done)
		_ = panics.Catch(func() error { return o.drain(w, lost) }) // nobody is left to tell
	}()
	return o
}

func (o *outbox) drain(w io.Writer, lost func(int) []byte) error {
	for {
		<-o.wake
		o.mu.Lock()
		batch, dropped, closed := o.queue, o.dropped, o.closed
		o.queue, o.dropped = nil, 0
		o.mu.Unlock()
		if dropped > 0 {
			batch = append(lost(dropped), batch...)
		}
		if _, err := w.Write(batch); err != nil || closed {
			return err
		}
	}
}

func (o *outbox) offer(message []byte) { o.add(message, false) }

// close adds a last message, which is never dropped, and waits up to timeout for
// everything to be written.
func (o *outbox) close(last []byte, timeout time.Duration) {
	o.add(last, true)
	select {
	case <-o.done:
	case <-time.After(timeout):
	}
}

func (o *outbox) add(message []byte, last bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.closed:
	case last || len(o.queue)+len(message) <= outboxBytes:
		o.queue, o.closed = append(o.queue, message...), last
	default:
		o.dropped++
	}
	select {
	case o.wake <- struct{}{}:
	default:
	}
}
