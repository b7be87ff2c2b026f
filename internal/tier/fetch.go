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
	return deadline.With(ctx, limit, deadlineOf("no byte", limit, "yarder.fetch.timeout.ms"))
}

func (c *call) fetch(ctx context.Context) error {
	ctx, timeLimit := c.fetchDeadline(ctx)
	defer timeLimit.Stop()
	bytes, err := c.reader.Open(ctx, c.log, c.name, c.Start, c.End)
	if err != nil {
		return err
	}
	c.ledger.events.ofSegment(c.Segment, "sum", "segment-fetch-requested-bytes", bytes.Len(), "")
	// The length goes with the first bytes, so that a missing or damaged object
	// fails the call and not just its stream.
	length := frame(frameLength, int64Bytes(bytes.Len()))
	for {
		data, err := bytes.Slice(ctx)
		if errors.Is(err, io.EOF) && bytes.Len() == 0 {
			return c.write(length)
		} else if err != nil {
			return err
		}
		release := timeLimit.Hold()
		if err := c.write(length, frameHeader(frameData, len(data)), data); err != nil {
			return err
		}
		timeLimit.Renew()
		release()
		length = nil
	}
}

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
	return c.write(frame(frameLength, int64Bytes(int64(len(data)))), frameHeader(frameData, len(data)), data)
}
