package tier

import (
	"io"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/panics"
)

// maxQueuedBytes is how far an asyncWriter's reader may fall behind before messages are dropped.
const maxQueuedBytes = 1 << 20

// An asyncWriter writes messages in order, on a goroutine of its own.
// When its reader falls behind it drops them, so that logging never holds up the work.
type asyncWriter struct {
	wake chan struct{}
	done chan struct{}

	mu      sync.Mutex
	queue   []byte
	dropped int
	closed  bool
}

// newAsyncWriter returns an asyncWriter that writes to out. dropNotice makes the message that stands in for dropped ones.
func newAsyncWriter(out io.Writer, dropNotice func(count int) []byte) *asyncWriter {
	w := &asyncWriter{wake: make(chan struct{}, 1), done: make(chan struct{})}
	go func() {
		defer close(w.done)
		// An error has nowhere to go, since this is the way to the log.
		_ = panics.Catch(func() error { return w.writeLoop(out, dropNotice) })
	}()
	return w
}

func (w *asyncWriter) writeLoop(out io.Writer, dropNotice func(int) []byte) error {
	for {
		<-w.wake
		w.mu.Lock()
		batch := w.queue
		dropped := w.dropped
		closed := w.closed
		w.queue = nil
		w.dropped = 0
		w.mu.Unlock()

		if dropped > 0 {
			batch = append(dropNotice(dropped), batch...)
		}
		if _, err := out.Write(batch); err != nil {
			return err
		}
		if closed {
			return nil
		}
	}
}

// offer queues a message, or drops it if the queue is full. It never blocks.
func (w *asyncWriter) offer(message []byte) { w.enqueue(message, false) }

// close queues a last message, which is never dropped, and waits up to timeout for everything to be written.
func (w *asyncWriter) close(last []byte, timeout time.Duration) {
	w.enqueue(last, true)
	select {
	case <-w.done:
	case <-time.After(timeout):
	}
}

func (w *asyncWriter) enqueue(message []byte, last bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.closed:
		// Nothing may follow the last message.
	case last || len(w.queue)+len(message) <= maxQueuedBytes:
		w.queue = append(w.queue, message...)
		w.closed = last
	default:
		w.dropped++
	}

	select {
	case w.wake <- struct{}{}:
	default:
	}
}
