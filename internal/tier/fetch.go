package tier

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// fetchDeadline limits the wait for the next byte. It is held while the plugin is slow to read.
func (c *call) fetchDeadline(ctx context.Context) (context.Context, *deadline.Deadline) {
	limit := c.settings.FetchTimeout
	return deadline.With(ctx, limit, timeoutError("no byte", limit, "yarder.fetch.timeout.ms"))
}

// fetch sends a range of a segment's log. Kafka mostly closes the stream long before its end, which cancels the call.
func (c *call) fetch(ctx context.Context) error {
	ctx, timeLimit := c.fetchDeadline(ctx)
	defer timeLimit.Stop()

	stream, err := c.reader.Open(ctx, c.log, c.name, c.Start, c.End)
	if err != nil {
		return err
	}
	c.metrics.jmx.addForSegment(c.Segment, kindSum, "segment-fetch-requested-bytes", stream.Len(), "")

	// The length is sent with the first bytes, so that a missing or damaged object fails the call and not just its stream.
	lengthFrame := frame(frameLength, int64Bytes(stream.Len()))
	for {
		data, err := stream.Slice(ctx)
		if errors.Is(err, io.EOF) && stream.Len() == 0 {
			// The length is still unsent only if the range was empty.
			return c.write(lengthFrame)
		}
		if err != nil {
			return err
		}

		release := timeLimit.Hold()
		if err := c.write(lengthFrame, frameHeader(frameData, len(data)), data); err != nil {
			return err
		}
		timeLimit.Renew()
		release()
		lengthFrame = nil
	}
}

// index sends one of a segment's indexes.
func (c *call) index(ctx context.Context) error {
	ctx, timeLimit := c.fetchDeadline(ctx)
	defer timeLimit.Stop()

	index, ok := segment.IndexNamed(c.Index)
	if !ok {
		return fmt.Errorf("unknown index %q", c.Index)
	}
	data, err := c.reader.Index(ctx, c.log, c.name, index)
	if err != nil {
		return err
	}

	if c.Start < 0 || c.Start > int64(len(data)) {
		return fmt.Errorf("position %d is outside the %d bytes of the %s index", c.Start, len(data), index)
	}
	data = data[c.Start:]
	lengthFrame := frame(frameLength, int64Bytes(int64(len(data))))
	return c.write(lengthFrame, frameHeader(frameData, len(data)), data)
}
