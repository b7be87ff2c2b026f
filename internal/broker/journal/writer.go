package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

const (
	// Period is the time between two stamps, while the catalog changes.
	Period = time.Second

	// The files that wait for the store are dropped once there are more than these.
	maxWaitingFiles = 3600
	maxWaitingBytes = 256 << 20

	// walPollInterval is how often an upload looks whether the WAL files that it waits for have been uploaded.
	walPollInterval = 100 * time.Millisecond
	// maxWALWait is the longest that a file waits for a WAL file to fill up. A snapshot is rare, and does not wait.
	maxWALWait = 30 * time.Second
	// uploadTimeout ends the upload of a file, so that an outage is reported.
	uploadTimeout = time.Minute
	// firstUploadPatience is how long the first try at a file may take.
	firstUploadPatience = 2 * time.Second
)

// Catalog is what a Writer needs from *catalog.Catalog, which documents the methods.
type Catalog interface {
	Now() time.Time
	IsUpgraded(ctx context.Context) (bool, error)
	BeginCapture(ctx context.Context) error
	View(ctx context.Context, work func(*catalog.View) error) error
	AddJournalFile(ctx context.Context, v *catalog.View, file catalog.JournalObject, snapshot *catalog.JournalObject) error
	JournalStatus(ctx context.Context) (catalog.JournalStatus, error)
	JournalHistory(ctx context.Context) (catalog.JournalHistory, error)
	NextJournalFile(ctx context.Context) (*catalog.JournalObject, error)
	AwaitsWAL(ctx context.Context, bound catalog.WALBound) (bool, error)
	MarkStored(ctx context.Context, o catalog.JournalObject) error
	RestartJournal(ctx context.Context) error
	PruneJournal(ctx context.Context, number int64) error
}

// Options configure a Writer.
type Options struct {
	Catalog  Catalog
	Identity catalog.Identity
	Engine   *upload.Engine
	// Store is the bucket's name.
	Store string
	// Scratch is a directory for files that no restart needs.
	Scratch string
	// SnapshotInterval is the least time between snapshots. It also shortens maxWALWait.
	SnapshotInterval time.Duration
	// Grace is how far back the states of the catalog can be read.
	Grace time.Duration
	// DrainWAL returns once this broker's WAL files are in the bucket.
	DrainWAL func(context.Context) error
	// Owns is asked before each upload. It fails if the bucket is no longer this catalog's, and waits while that is not known.
	Owns func(context.Context) error
	// IsWriter reports whether this broker is the one that writes the journal.
	IsWriter func() bool
	Log      *slog.Logger
}

// A Writer has three jobs, which its caller runs again and again, side by side: Stamp, Upload and Snapshot.
type Writer struct {
	Options
	// stamping is held from the start of a view until its file has been added. It guards files.
	stamping *semaphore.Weighted
	files    encoder

	isCapturing atomic.Bool
	// hasWaitingFiles wakes Upload.
	hasWaitingFiles chan struct{}
	behindSince     atomic.Int64
	nextSnapshot    time.Time
}

// NewWriter returns a Writer.
func NewWriter(opts Options) *Writer {
	return &Writer{Options: opts, stamping: semaphore.NewWeighted(1), hasWaitingFiles: make(chan struct{}, 1)}
}

// StampJob is the name of the job that makes the journal's files.
const StampJob = "journal"

// Schedule hands the three jobs to every, which is to run each again and again, with a pause in between.
func (w *Writer) Schedule(every func(name string, pause time.Duration, job func(context.Context) error)) {
	period := min(Period, w.SnapshotInterval)
	every(StampJob, period, w.Stamp)
	every("journal-upload", 0, w.Upload)
	every("snapshot", period, w.Snapshot)
}

// Age returns for how long the bucket has lacked some change of the catalog, as of the last Stamp. Every broker knows that.
func (w *Writer) Age() time.Duration {
	since := w.behindSince.Load()
	if since == 0 {
		return 0
	}
	return max(w.Catalog.Now().Sub(time.UnixMilli(since)), 0)
}

// begin reports whether there is a journal. There is none while brokers of a release without one may be running.
func (w *Writer) begin(ctx context.Context) (bool, error) {
	if w.isCapturing.Load() {
		return true, nil
	}
	allowed, err := w.Catalog.IsUpgraded(ctx)
	if err != nil || !allowed {
		return false, err
	}
	err = w.Catalog.BeginCapture(ctx)
	w.isCapturing.Store(err == nil)
	return err == nil, err
}

// Stamp makes the journal's next file, if the catalog has changed. It does not wait for the store.
func (w *Writer) Stamp(ctx context.Context) error {
	if w.IsWriter() {
		return w.stamp(ctx)
	}
	_, err := w.readStatus(ctx)
	return err
}

func (w *Writer) readStatus(ctx context.Context) (catalog.JournalStatus, error) {
	status, err := w.Catalog.JournalStatus(ctx)
	if err == nil {
		w.behindSince.Store(status.BehindSince)
	}
	return status, err
}

func (w *Writer) stamp(ctx context.Context) error {
	hasBegun, err := w.begin(ctx)
	if !hasBegun {
		return err
	}
	status, err := w.readStatus(ctx)
	if err != nil {
		return err
	}

	if status.WaitingFiles > maxWaitingFiles || status.WaitingBytes > maxWaitingBytes {
		w.Log.Warn("dropping the journal's files, which the store has not taken; a snapshot will take their place",
			"files", status.WaitingFiles, "bytes", status.WaitingBytes)
		if err := w.Catalog.RestartJournal(ctx); err != nil {
			return err
		}
	}
	if status.HasChanges {
		err = w.inNextStamp(ctx, nil)
	}
	if status.HasChanges || status.WaitingFiles > 0 {
		w.wakeUpload()
	}
	if errors.Is(err, catalog.ErrStampTaken) {
		return nil
	}
	return err
}

func (w *Writer) wakeUpload() {
	select {
	case w.hasWaitingFiles <- struct{}{}:
	default:
	}
}

// inNextStamp adds a file. If takeSnapshot is given, it is then called with the same view, while later files are added.
func (w *Writer) inNextStamp(ctx context.Context, takeSnapshot func(*catalog.View, catalog.JournalObject) error) error {
	if err := w.stamping.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	release := sync.OnceFunc(func() { w.stamping.Release(1) })
	defer release()

	isAdded := false
	return w.Catalog.View(ctx, func(v *catalog.View) error {
		if isAdded {
			return errors.New("the connection to the catalog was lost")
		}
		var data bytes.Buffer
		if err := w.files.encode(&data, w.headerOf(v), v.Changes); err != nil {
			return err
		}

		file := objectAt(v, catalog.Journal, FileKey(v.Number))
		file.Data = data.Bytes()
		file.Size = int64(data.Len())
		if takeSnapshot == nil {
			return w.Catalog.AddJournalFile(ctx, v, file, nil)
		}

		snapshot := objectAt(v, catalog.Snapshot, snapshotKey(v.Number, v.Time))
		if err := w.Catalog.AddJournalFile(ctx, v, file, &snapshot); err != nil {
			return err
		}
		isAdded = true
		release()
		return takeSnapshot(v, snapshot)
	})
}

func objectAt(v *catalog.View, kind catalog.Kind, key string) catalog.JournalObject {
	return catalog.JournalObject{Kind: kind, Number: v.Number, Key: key, Time: v.Time, WAL: v.WAL}
}

func (w *Writer) headerOf(v *catalog.View) Header {
	return Header{
		Cluster:       w.Identity.Cluster,
		Incarnation:   w.Identity.Incarnation,
		Store:         w.Store,
		SchemaVersion: v.SchemaVersion,
		Number:        v.Number,
		Time:          v.Time,
		PreviousTime:  v.PreviousTime,
		LastChange:    v.LastChange,
		GraceMillis:   w.Grace.Milliseconds(),
	}
}

// Upload waits a while for files, and sends those that there are to the bucket.
func (w *Writer) Upload(ctx context.Context) error {
	select {
	case <-w.hasWaitingFiles:
		return w.uploadFiles(ctx)
	case <-time.After(2 * Period):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (w *Writer) uploadFiles(ctx context.Context) error {
	for {
		file, err := w.Catalog.NextJournalFile(ctx)
		if err != nil || file == nil {
			return err
		}
		if err := w.store(ctx, *file, upload.Bytes(file.Data), uploadTimeout); err != nil {
			return err
		}
	}
}

// store uploads a file or a snapshot once it may be, and tells the catalog.
func (w *Writer) store(ctx context.Context, o catalog.JournalObject, content upload.File, timeout time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%s was not stored within %s", o.Key, timeout))
	defer cancel()

	if err := w.awaitWAL(ctx, o); err != nil {
		return fmt.Errorf("wait for the WAL files that %s refers to: %w", o.Key, err)
	}
	if err := w.Owns(ctx); err != nil {
		return err
	}
	if err := w.upload(ctx, o, content); err != nil {
		return err
	}
	o.Size = content.Size
	return w.Catalog.MarkStored(ctx, o)
}

// upload sends a file again if that is slow, and gives each try twice as long as the last. Files go up in order,
// so one request that hangs would hold the journal back for as long as the engine waits for it. Every try has the same bytes.
func (w *Writer) upload(ctx context.Context, o catalog.JournalObject, content upload.File) error {
	if o.Kind == catalog.Snapshot {
		_, err := w.Engine.Upload(ctx, w.Log, o.Key, content)
		return err
	}
	for patience := firstUploadPatience; ; patience *= 2 {
		trying, cancel := context.WithTimeout(ctx, patience)
		_, err := w.Engine.Upload(trying, w.Log, o.Key, content)
		wasSlow := trying.Err() != nil && ctx.Err() == nil
		cancel()
		if err == nil || !wasSlow {
			return err
		}
	}
}

func (w *Writer) awaitWAL(ctx context.Context, o catalog.JournalObject) error {
	for {
		awaits, err := w.Catalog.AwaitsWAL(ctx, o.WAL)
		if err != nil || !awaits {
			return err
		}
		waited := w.Catalog.Now().Sub(time.UnixMilli(o.Time))
		if o.Kind == catalog.Snapshot || waited >= min(w.SnapshotInterval, maxWALWait) {
			if err := w.DrainWAL(ctx); err != nil {
				return err
			}
		}
		if err := deadline.Sleep(ctx, walPollInterval); err != nil {
			return err
		}
	}
}

// Flush returns once the bucket has every change that the catalog has now. The Writer's jobs must have ended.
func (w *Writer) Flush(ctx context.Context) error {
	if err := w.stamp(ctx); err != nil || !w.isCapturing.Load() {
		return err
	}
	status, err := w.readStatus(ctx)
	if err != nil {
		return err
	}
	if status.NeedsSnapshot {
		if err := w.takeSnapshot(ctx); err != nil {
			return err
		}
	}
	return w.uploadFiles(ctx)
}
