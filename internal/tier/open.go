package tier

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/yarder-project/yarder/internal/storage/cache"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/internal/tier/settings"
	"github.com/yarder-project/yarder/internal/version"
)

// open sets up each part of the daemon, and the socket last. A store that is down does not make it fail.
func (d *daemon) open(ctx context.Context, h hello) error {
	if h.Version != version.String() {
		return fmt.Errorf("the binary has version %s and the jar has version %s; install both from one release",
			version.String(), h.Version)
	}
	if err := inheritProperties(h.Properties); err != nil {
		return err
	}
	if err := d.loadSettings(h); err != nil {
		return err
	}

	if err := d.openBucket(ctx, h); err != nil {
		return err
	}
	d.setUpMetrics()
	d.openDiskCache(h)

	tempDir := cmp.Or(h.Properties["java.io.tmpdir"], os.TempDir())
	journal, stateDir, err := openJournal(ctx, d.settings, d.bucket.Name(), tempDir, d.log)
	if err != nil {
		return err
	}
	d.journal = journal
	d.openWriter(h)
	d.openReader()
	d.openStallDetector(stateDir)

	if err := d.serveHTTP(ctx, h.Replacement); err != nil {
		return err
	}
	d.listener, err = listen(tempDir, "/tmp", os.Getenv("XDG_RUNTIME_DIR"), stateDir, "/dev/shm")
	if err != nil {
		return err
	}
	d.log.Info("daemon ready", "version", version.String(), "pid", os.Getpid(), "store", d.bucket.Name(), "state", stateDir)
	return nil
}

// loadSettings parses the settings and sets up the log, which needs them to know what to redact.
func (d *daemon) loadSettings(h hello) error {
	parsed, err := settings.Parse(h.Settings, h.Properties)
	d.settings = parsed
	d.logHandler.redactor = newRedactor(parsed)
	d.logHandler.debug = h.Debug
	d.log = slog.New(d.logHandler)

	// The warnings come before the error, since they may explain it.
	log := d.firstStartLog(h)
	for _, warning := range parsed.Warnings {
		log.Warn(warning)
	}
	if err != nil {
		return err
	}
	for _, note := range parsed.Notes {
		log.Info(note)
	}
	return nil
}

// firstStartLog returns the log for remarks that a replacement daemon should not repeat.
func (d *daemon) firstStartLog(h hello) *slog.Logger {
	if h.Replacement {
		return slog.New(slog.DiscardHandler)
	}
	return d.log
}

func (d *daemon) openBucket(ctx context.Context, h hello) (err error) {
	if network := d.settings.Network(); network != nil {
		network.RootCAs = trustPool(h.TrustAnchors)
	}
	if d.settings.S3 != nil {
		d.settings.S3.Credentials.Warn = func(err error) {
			d.log.Error("cannot reload the credentials file, so the keys last read from it stay in use", "cause", err)
		}
	}

	d.bucket, err = d.settings.Open(ctx, false)
	if err != nil {
		return fmt.Errorf("%s%s: %w", settings.Prefix, cmp.Or(d.settings.CredentialsKey, "storage.root"), err)
	}
	return nil
}

// openDiskCache opens the disk cache, if one is configured. The daemon can do without it, so a failure is only a warning.
func (d *daemon) openDiskCache(h hello) {
	dir := d.settings.DiskCache
	if dir == "" {
		return
	}
	for _, folder := range aivenCacheFolders(dir) {
		d.firstStartLog(h).Warn(
			"this looks like the disk cache of Aiven's plugin, which Yarder neither uses nor counts; delete it to free the space",
			"folder", folder)
	}

	var err error
	d.settings.Reader.Disk, err = cache.OpenDisk(dir, d.settings.DiskCacheBytes, d.log)
	if err != nil {
		d.log.Warn("there is no disk cache, and reads go to the store; check "+settings.Prefix+settings.DiskCacheKey, "cause", err)
	}
}

func (d *daemon) openWriter(h hello) {
	opts := d.settings.Upload
	opts.Journal = d.journal
	opts.AfterCrash = h.Replacement
	opts.Log = d.log
	d.engine = upload.New(d.bucket, opts)
	d.writer = segment.NewWriter(d.engine, d.settings.Format, h.Secret)
}

func (d *daemon) openReader() {
	bucket := d.bucket
	if d.settings.Hedge {
		bucket = store.Hedged(bucket)
	}
	d.reader = segment.NewReader(bucket, d.settings.Reader)
}
