package protocol

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// A request is received, and paid for, a chunk at a time. So its size alone reserves nothing.
	chunkSize = 64 << 10
	// A client that takes longer than chunkPatience over a chunk is slow. It loses its connection if others need its memory.
	chunkPatience = 500 * time.Millisecond
	// othersAhead is readAhead for requests other than Produce. It bounds the small ones, which draw on no budget.
	othersAhead = 16
)

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// receive reads the body of a request. queued is how many of the connection's requests await their answers.
func (c *conn) receive(ctx context.Context, key kmsg.Key, size int64, queued int) (data []byte, release func(), err error) {
	// Small requests other than Produce never wait for memory: heartbeats go on when producers have filled it.
	budgeted := c.known && (size > readBuffer || key == kmsg.Produce)
	if budgeted || queued >= othersAhead {
		// An earlier request may be a long poll, a rebalance or an answer that is not being read.
		// This one cannot take effect before them, so it must not hold memory meanwhile.
		c.others.Wait()
	}

	arriving, overflow := c.memory.arriving.newHold(), c.memory.overflow.newHold()
	arriving.claim = size
	defer arriving.release()
	defer overflow.release()
	if size <= readBuffer {
		data = make([]byte, size)
		err = c.readFull(ctx, data)
	} else {
		data, err = c.readChunks(ctx, size, arriving, overflow)
	}
	if err != nil {
		return nil, nil, err
	}
	if !budgeted {
		return data, func() {}, nil
	}

	memory, wanted := c.holds.produce, exactly(size)
	switch {
	case key != kmsg.Produce:
		memory = c.holds.otherRequests
		wanted.spare = size
	case size > min(largeRequest, c.BufferBytes):
		memory = c.holds.largeProduce
	}
	if err := memory.take(ctx, wanted); err != nil {
		return nil, nil, err
	}
	return data, sync.OnceFunc(func() { memory.shrink(size) }), nil
}

func (c *conn) readChunks(ctx context.Context, size int64, arriving, overflow *hold) ([]byte, error) {
	var pieces [][]byte
	defer func() {
		for _, piece := range pieces {
			chunks.Put((*[chunkSize]byte)(piece[:chunkSize]))
		}
	}()
	paying := arriving
	for left := size; left > 0; left -= chunkSize {
		length := min(left, chunkSize)
		if paying == arriving {
			// A request leaves as much free as its own size, so large ones cannot shut smaller ones out.
			wanted := demand{least: length, most: length, spare: min(size, c.memory.arriving.capacity/2)}
			var err error
			paying, err = payForChunk(ctx, wanted, arriving, overflow)
			if err != nil {
				return nil, err
			}
		}
		piece := chunks.Get().(*[chunkSize]byte)[:length]
		pieces = append(pieces, piece)
		paying.expect(chunkPatience, c.evict)
		err := c.readFull(ctx, piece)
		paying.arrived()
		if err != nil {
			return nil, err
		}
	}
	return bytes.Join(pieces, nil), nil
}

// payForChunk waits for memory or for the turn to overflow, and returns the hold that has been granted.
func payForChunk(ctx context.Context, wanted demand, arriving, overflow *hold) (*hold, error) {
	if arriving.try(wanted) {
		return arriving, nil
	}
	forMemory, forTurn := arriving.ask(wanted), overflow.ask(exactly(1))
	select {
	case <-forMemory.granted:
	case <-forTurn.granted:
	case <-ctx.Done():
	}
	hasMemory, hasTurn := forMemory.withdraw(), forTurn.withdraw()
	switch {
	case hasTurn:
		arriving.release()
		return overflow, nil
	case hasMemory:
		return arriving, nil
	}
	return nil, context.Cause(ctx)
}

func (c *conn) readFull(ctx context.Context, into []byte) error {
	if err := c.expect(ctx, stallTimeout); err != nil {
		return err
	}
	_, err := io.ReadFull(c.input, into)
	if errors.Is(err, os.ErrDeadlineExceeded) && ctx.Err() == nil {
		return violated("a request stalled for %s", stallTimeout)
	}
	return err
}
