package tier

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/internal/tier/settings"
)

const (
	// statusInterval must be well inside the slack that the plugin adds to a deadline (SLACK_MS in Call.java).
	statusInterval = 250 * time.Millisecond
	// progressInterval is the longest that a slow copy goes without a line in the log.
	progressInterval = 10 * time.Second
)

// copy tiers a segment, and tells the stall detector how that went, even after a panic.
func (c *call) copy(ctx context.Context) (result []byte, err error) {
	ended := c.stalls.CopyStarted(c.Segment, c.Paths["log"])
	err = panics.Catch(func() error {
		result, err = c.writeSegment(ctx)
		return err
	})

	if err != nil {
		ended(c.redact(err.Error()))
	} else {
		ended("")
	}
	return result, err
}

// writeSegment writes the segment to the bucket, and returns its stored size followed by its custom metadata.
func (c *call) writeSegment(ctx context.Context) ([]byte, error) {
	limit := c.settings.CopyTimeout
	ctx, timeLimit := deadline.With(ctx, limit, timeoutError("not finished", limit, "yarder.copy.timeout.ms"))
	defer timeLimit.Stop()

	// A status frame tells the plugin the phase, for the closing line. It also says how long the deadline has been held,
	// as it is by the rate limit, so that the plugin extends its own deadline by as much.
	var phase atomic.Value
	sendStatus := func() {
		held := int64Bytes(timeLimit.Held().Milliseconds())
		c.replies.offer(frame(frameStatus, append(held, phase.Load().(string)...)))
	}
	phase.Store("open")
	sendStatus()

	// Kafka may rename or delete the files at any time, so they are opened first.
	c.log.Debug("opening the segment's files", "log", c.Paths["log"])
	var files segmentFiles
	defer files.close()
	in, err := files.open(c.request)
	if err != nil {
		return nil, err
	}

	ctx, unlock, err := c.locks.lockForCopy(ctx, c.name)
	if err != nil {
		return nil, err
	}
	defer unlock()
	defer c.reader.Forget(c.name)
	stopReporting := c.startReporting(sendStatus)
	defer stopReporting()

	if err := c.checkActiveKey(ctx); err != nil {
		return nil, err
	}

	in.Name = c.name
	in.Meta = c.Segment
	in.Enter = func(next segment.Phase) error {
		if err := files.checkSizes(); err != nil {
			return err
		}
		phase.Store(string(next))
		sendStatus()
		c.log.Info("copy phase", "phase", next)
		return nil
	}
	in.Wrote = func(phase segment.Phase, size int64) { c.metrics.jmx.objectUploaded(c.Segment, phase, size) }
	size, err := c.writer.Write(ctx, c.log, in)
	if err != nil {
		return nil, err
	}
	return append(int64Bytes(size), c.customMetadata(size)...), nil
}

// customMetadata returns what Kafka is to keep with the segment's metadata, cut down to the size that Kafka accepts.
func (c *call) customMetadata(storedSize int64) []byte {
	custom, leftOut := segment.EncodeCustom(c.settings.CustomFields, c.name, storedSize, c.settings.CustomLimit)
	if len(leftOut) > 0 {
		c.customMetadataWarning.Do(func() {
			c.log.Warn("leaving fields out of the custom metadata, since Kafka stops tiering a partition when it is too long; "+
				"to keep them, raise both remote.log.metadata.custom.metadata.max.bytes and "+settings.Prefix+settings.CustomLimitKey,
				"fields", leftOut, "limit", c.settings.CustomLimit)
		})
	}
	return custom
}

// startReporting sends status frames, and logs the progress of a slow copy, until stop is called.
func (c *call) startReporting(sendStatus func()) (stop func()) {
	done := make(chan struct{})
	var reporter sync.WaitGroup
	reporter.Go(func() {
		status := time.NewTicker(statusInterval)
		defer status.Stop()
		// With a short timeout, progress is logged more often, so that it shows before the copy fails.
		progress := time.NewTicker(min(progressInterval, max(c.settings.CopyTimeout/4, statusInterval)))
		defer progress.Stop()

		err := panics.Catch(func() error {
			for {
				select {
				case <-done:
					return nil
				case <-status.C:
					sendStatus()
				case <-progress.C:
					c.logProgress()
				}
			}
		})
		if err != nil {
			c.log.Warn("cannot report the copy's progress", "cause", err)
		}
	})

	return func() {
		close(done)
		reporter.Wait()
	}
}

func (c *call) logProgress() {
	for _, s := range c.engine.InFlight() {
		object, ours := strings.CutPrefix(s.Key, c.name.String()+".")
		if !ours {
			continue
		}
		c.log.Info("copy in progress",
			"object", object,
			"step", s.Phase,
			"attempt", s.Attempt,
			"sent", s.Sent,
			"parts", describeParts(s.Parts),
			"upload", s.UploadID,
			"running", time.Since(s.Started).Round(time.Second),
			"idle", time.Since(s.LastProgress).Round(time.Second))
	}
}

func describeParts(parts []upload.PartStatus) string {
	words := make([]string, len(parts))
	for i, p := range parts {
		words[i] = fmt.Sprintf("%d: %d/%d bytes, attempt %d", p.Number, p.Sent, p.Size, p.Attempt)
	}
	return strings.Join(words, "; ")
}
