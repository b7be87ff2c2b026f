package protocol

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
)

const (
	// minRequestSize is the size of an API key, a version and a correlation id.
	minRequestSize = 8
	// maxNonProduceSize bounds every request but Produce, because decoding can take a hundred times a request's size.
	maxNonProduceSize = 4 << 20
	// Until a client has authenticated, its requests must fit the read buffer, because no budget counts them.
	minLoginRequestSize = 2
	maxLoginRequestSize = readBufferSize - sizePrefix
	// The one exception is the request with an OAuth token, which is large if it lists the user's groups or roles.
	maxTokenRequestSize = 32 << 10

	// A large request is received, and its memory reserved, a chunk at a time. Merely to announce a size reserves nothing.
	chunkSize = 64 << 10
	// A client that takes longer than chunkPatience over a chunk is slow. It is evicted if others need its memory.
	chunkPatience = 500 * time.Millisecond
	// nonProduceReadAhead is readAhead for requests other than Produce. It bounds the small ones, which no budget counts.
	nonProduceReadAhead = 16
)

var chunkPool = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// readRequest returns the next request, without its size prefix, and a function that releases its memory.
// queued is how many of the connection's requests are waiting for the responder.
func (c *conn) readRequest(ctx context.Context, queued int) (data []byte, release func(), err error) {
	if err := c.setReadTimeout(ctx, idleTimeout); err != nil {
		return nil, nil, err
	}
	prefix, err := c.input.Peek(sizePrefix)
	if err != nil {
		return nil, nil, err
	}
	size := int64(int32(binary.BigEndian.Uint32(prefix)))
	if err := c.checkRequestSize(size); err != nil {
		return nil, nil, err
	}

	start, err := c.input.Peek(int(min(sizePrefix+size, readBufferSize)))
	if err != nil {
		return nil, nil, err
	}
	key := kmsg.Key(binary.BigEndian.Uint16(start[sizePrefix:]))
	if key != kmsg.Produce && size > maxNonProduceSize {
		return nil, nil, protocolErrorf("a %s request has %d bytes, and the limit is %d", key.Name(), size, maxNonProduceSize)
	}

	// Discard cannot fail, since Peek has buffered these bytes.
	_, _ = c.input.Discard(sizePrefix)
	return c.readBody(ctx, key, size, queued)
}

// checkRequestSize checks the size that a request announces.
func (c *conn) checkRequestSize(size int64) error {
	const hint = "(is the client speaking TLS or HTTP?)"
	loginLimit := int64(maxLoginRequestSize)
	if c.mechanism == auth.OAuthBearer {
		loginLimit = maxTokenRequestSize
	}
	if !c.authenticated && (size < minLoginRequestSize || size > loginLimit) {
		return authenticationErrorf("a request before SASL claims %d bytes, and the limit is %d %s", size, loginLimit, hint)
	}

	tooSmall := size < minRequestSize && !c.rawSASL
	if tooSmall || size > c.MaxRequestBytes {
		return protocolErrorf("a request claims %d bytes, and --max-request-bytes is %d %s", size, c.MaxRequestBytes, hint)
	}
	return nil
}

// readBody receives a request, and then moves it from the budget for arriving bytes to one for whole requests.
func (c *conn) readBody(ctx context.Context, key kmsg.Key, size int64, queued int) (data []byte, release func(), err error) {
	// Small requests other than Produce never wait for memory, so that heartbeats go on when producers have filled it.
	budgeted := c.authenticated && (size > unbudgetedBytes || key == kmsg.Produce)
	if budgeted || queued >= nonProduceReadAhead {
		// An earlier request may be a long poll, a rebalance, or one whose response is not being read.
		// This one must not take effect before it, and should not hold memory meanwhile.
		c.pendingNonProduce.Wait()
	}

	arriving := c.memory.arriving.newReservation()
	arriving.expectedSize = size
	defer arriving.release()
	overflow := c.memory.overflow.newReservation()
	defer overflow.release()

	// A client that has not authenticated must take no memory from those that have, even for a large token.
	if size <= unbudgetedBytes || !c.authenticated {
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

	memory, wanted := c.reservationFor(key, size)
	if err := memory.acquire(ctx, wanted); err != nil {
		return nil, nil, err
	}
	return data, sync.OnceFunc(func() { memory.shrink(size) }), nil
}

// reservationFor chooses the budget that counts a whole request, and what to ask of it.
func (c *conn) reservationFor(key kmsg.Key, size int64) (*reservation, demand) {
	switch {
	case key != kmsg.Produce:
		return c.reserved.otherRequests, demand{least: size, most: size, headroom: size}
	case size > min(largeProduceSize, c.BufferBytes):
		return c.reserved.largeProduce, exactly(size)
	default:
		return c.reserved.produce, exactly(size)
	}
}

// readChunks receives a large request, and reserves memory for each chunk before it reads it.
// Once the request has been granted the overflow slot, the rest of it needs no reservation.
func (c *conn) readChunks(ctx context.Context, size int64, arriving, overflow *reservation) ([]byte, error) {
	var chunks [][]byte
	defer func() {
		for _, chunk := range chunks {
			chunkPool.Put((*[chunkSize]byte)(chunk[:chunkSize]))
		}
	}()

	// A request leaves as much free as its own size, so that large ones cannot shut smaller ones out.
	headroom := min(size, c.memory.arriving.capacity/2)
	current := arriving
	for remaining := size; remaining > 0; remaining -= chunkSize {
		length := min(remaining, chunkSize)
		if current == arriving {
			var err error
			current, err = reserveChunk(ctx, demand{least: length, most: length, headroom: headroom}, arriving, overflow)
			if err != nil {
				return nil, err
			}
		}

		chunk := chunkPool.Get().(*[chunkSize]byte)[:length]
		chunks = append(chunks, chunk)
		current.startClientTimer(chunkPatience, c.evict)
		err := c.readFull(ctx, chunk)
		current.stopClientTimer()
		if err != nil {
			return nil, err
		}
	}
	return bytes.Join(chunks, nil), nil
}

// reserveChunk waits for memory or for the overflow slot, and returns the reservation that has been granted.
func reserveChunk(ctx context.Context, wanted demand, arriving, overflow *reservation) (*reservation, error) {
	if arriving.tryAcquire(wanted) {
		return arriving, nil
	}

	forMemory := arriving.enqueue(wanted)
	forSlot := overflow.enqueue(exactly(1))
	select {
	case <-forMemory.granted:
	case <-forSlot.granted:
	case <-ctx.Done():
	}

	hasMemory := forMemory.withdraw()
	hasSlot := forSlot.withdraw()
	switch {
	case hasSlot:
		arriving.release()
		return overflow, nil
	case hasMemory:
		return arriving, nil
	default:
		return nil, context.Cause(ctx)
	}
}

// readFull reads a part of a request that the client has begun to send.
func (c *conn) readFull(ctx context.Context, into []byte) error {
	if err := c.setReadTimeout(ctx, stallTimeout); err != nil {
		return err
	}

	_, err := io.ReadFull(c.input, into)
	if errors.Is(err, os.ErrDeadlineExceeded) && ctx.Err() == nil {
		return protocolErrorf("a request stalled for %s", stallTimeout)
	}
	return err
}

// setReadTimeout limits the wait for the client's next bytes.
// A client that has never authenticated gets what is left of loginTimeout instead.
func (c *conn) setReadTimeout(ctx context.Context, timeout time.Duration) error {
	if !c.authenticated && !c.isReauthenticating() {
		timeout = loginTimeout - time.Since(c.opened)
	}

	// This fails only on a closed socket, which the read will report.
	_ = c.socket.SetReadDeadline(time.Now().Add(timeout))

	// The end of ctx interrupts reads by means of a deadline, which may just have been overwritten.
	return ctx.Err()
}
