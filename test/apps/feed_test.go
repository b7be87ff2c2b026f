package apps_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
)

// feedInterval keeps an application busy without taking the processors from it.
const feedInterval = 10 * time.Millisecond

// A feed gives an application the numbers from 0 upwards, each once, until it is stopped.
type feed struct {
	written  atomic.Int64
	stopping atomic.Bool
	ended    chan struct{}
	// err is why the feed ended early. It may be read once ended is closed.
	err error
}

// startFeed calls write with one number after another, in the background.
func startFeed(t *testing.T, write func(ctx context.Context, number int) error) *feed {
	f := &feed{ended: make(chan struct{})}
	go func() {
		defer close(f.ended)
		f.err = f.run(t.Context(), write)
	}()
	t.Cleanup(func() {
		<-f.ended
		if t.Failed() {
			t.Logf("the feed wrote %d numbers, and ended with: %v", f.count(), f.err)
		}
	})
	return f
}

func (f *feed) run(ctx context.Context, write func(ctx context.Context, number int) error) error {
	for !f.stopping.Load() && ctx.Err() == nil {
		if err := write(ctx, f.count()); err != nil {
			return err
		}
		f.written.Add(1)
		time.Sleep(feedInterval)
	}
	return ctx.Err()
}

// feedTopic starts a feed into a topic. Its producer is idempotent, so a killed broker does not make it write a number twice.
func feedTopic(t *testing.T, address, topic string) *feed {
	client := connect(t, address, kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0))
	f := startFeed(t, func(ctx context.Context, number int) error {
		text := strconv.Itoa(number)
		return client.ProduceSync(ctx, kgo.KeyStringRecord(text, text)).FirstErr()
	})
	// A batch that has been sent outlives its context, so only closing the client ends the feed if the broker is down.
	t.Cleanup(client.Close)
	return f
}

// count returns how many numbers have been written so far.
func (f *feed) count() int { return int(f.written.Load()) }

// stop ends the feed, and returns how many numbers it wrote.
func (f *feed) stop(t *testing.T) int {
	t.Helper()
	f.stopping.Store(true)
	rig.Await(t, f.ended)
	require.NoError(t, f.err)
	return f.count()
}

// numbers returns what a feed of this length wrote, as text.
func numbers(count int) []string {
	all := make([]string, count)
	for number := range all {
		all[number] = strconv.Itoa(number)
	}
	return all
}
