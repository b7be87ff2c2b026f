package tier

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/internal/tier/settings"
)

const (
	// statusInterval must be well inside the slack that the plugin adds to a deadline.
	statusInterval   = 250 * time.Millisecond
	progressInterval = 10 * time.Second
)

func (c *call) copy(ctx context.Context) (result []byte, err error) {
	ended := c.stalls.Copying(c.Segment, c.Paths["log"])
	err = panics.Catch(func() error {
		result, err = c.writeSegment(ctx)
		return err
	})
	if err != nil {
		ended(c.lines.censor.clean(err.Error()))
	} else {
		ended("")
	}
	return result, err
}

func (c *call) writeSegment(ctx context.Context) ([]byte, error) {
	limit := c.settings.CopyTimeout
	ctx, timeLimit := deadline.With(ctx, limit, deadlineOf("not finished", limit, "yarder.copy.timeout.ms"))
	defer timeLimit.Stop()
	var phase atomic.Value
	sendStatus := func() {
		c.out.offer(frame(frameStatus, append(int64Bytes(timeLimit.Held().Milliseconds()), phase.Load().(string)...)))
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
	ctx, unlock, err := c.segments.lock(ctx, c.name, false)
	if err != nil {
		return nil, err
	}
	defer unlock()
	defer c.reader.Forget(c.name)
	defer c.report(sendStatus)()
	if err := c.checkActiveKey(ctx); err != nil {
		return nil, err
	}

	in.Name, in.Meta = c.name, c.Segment
	in.Enter = func(next segment.Phase) error {
		if err := files.checkSizes(); err != nil {
			return err
		}
		phase.Store(string(next))
		sendStatus()
		c.log.Info("copy phase", "phase", next)
		return nil
	}
	in.Wrote = func(phase segment.Phase, size int64) { c.ledger.events.uploaded(c.Segment, phase, size) }
	size, err := c.writer.Write(ctx, c.log, in)
	if err != nil {
		return nil, err
	}
	custom, leftOut := segment.EncodeCustom(c.settings.CustomFields, c.name, size, c.settings.CustomLimit)
	if len(leftOut) > 0 {
		c.customFitted.Do(func() {
			c.log.Warn("leaving fields out of the custom metadata, since Kafka stops tiering a partition when it is too long; "+
				"to keep them, raise both remote.log.metadata.custom.metadata.max.bytes and "+settings.Prefix+settings.CustomLimitKey,
				"fields", leftOut, "limit", c.settings.CustomLimit)
		})
	}
	return append(int64Bytes(size), custom...), nil
}

// report keeps the plugin's deadline in step with ours, and logs the progress of a slow copy.
func (c *call) report(sendStatus func()) (stop func()) {
	done := make(chan struct{})
	var reporter sync.WaitGroup
	reporter.Go(func() {
		status, progress := time.NewTicker(statusInterval), time.NewTicker(min(progressInterval, max(c.settings.CopyTimeout/4, statusInterval)))
		defer status.Stop()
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
		if object, ours := strings.CutPrefix(s.Key, c.name.String()+"."); ours {
			c.log.Info("copy in progress", "object", object, "step", s.Phase, "attempt", s.Attempt, "sent", s.Sent,
				"parts", describeParts(s.Parts), "upload", s.UploadID,
				"running", time.Since(s.Started).Round(time.Second), "idle", time.Since(s.LastProgress).Round(time.Second))
		}
	}
}

func describeParts(parts []upload.PartStatus) string {
	words := make([]string, len(parts))
	for i, p := range parts {
		words[i] = fmt.Sprintf("%d: %d/%d bytes, attempt %d", p.Number, p.Sent, p.Size, p.Attempt)
	}
	return strings.Join(words, "; ")
}

// segmentFiles holds a segment's files open for a whole copy.
type segmentFiles struct {
	files []*os.File
	sizes []int64
}

func (f *segmentFiles) open(r request) (in segment.Input, err error) {
	if in.Log, err = f.add(r.Paths["log"]); err != nil {
		return in, err
	}
	if in.Log.Size() != r.Size {
		return in, fmt.Errorf("%s has %d bytes, and Kafka's metadata says %d", r.Paths["log"], in.Log.Size(), r.Size)
	}
	in.Indexes[segment.LeaderEpochIndex] = io.NewSectionReader(bytes.NewReader(r.LeaderEpochs), 0, int64(len(r.LeaderEpochs)))
	for index := range segment.IndexCount {
		if path, ok := r.Paths[index.String()]; ok {
			if in.Indexes[index], err = f.add(path); err != nil {
				return in, err
			}
		}
	}
	return in, nil
}

func (f *segmentFiles) add(path string) (*io.SectionReader, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // opening a FIFO would block
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	f.files, f.sizes = append(f.files, file), append(f.sizes, info.Size())
	return io.NewSectionReader(file, 0, info.Size()), nil
}

// checkSizes fails if Kafka has truncated a file since it was opened.
func (f *segmentFiles) checkSizes() error {
	for i, file := range f.files {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if info.Size() != f.sizes[i] {
			return fmt.Errorf("%s changed from %d to %d bytes during the copy", file.Name(), f.sizes[i], info.Size())
		}
	}
	return nil
}

func (f *segmentFiles) close() {
	for _, file := range f.files {
		_ = file.Close()
	}
}
