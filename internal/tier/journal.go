package tier

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/internal/tier/settings"
)

// maxSocketPath is macOS's limit, the lowest.
const maxSocketPath = 103

// openJournal opens the upload journal of this broker and bucket, and returns the
// state directory that holds it. Only a directory that the operator chose can fail it.
func openJournal(ctx context.Context, s *settings.Settings, bucket, tempDir string, log *slog.Logger) (*upload.Journal, string, error) {
	open := func(dir string) (*upload.Journal, error) { return lockJournal(ctx, dir, s.BrokerID, bucket, log) }
	const key = settings.Prefix + settings.StateDirKey
	if s.StateDir != "" {
		journal, err := open(s.StateDir)
		if err != nil {
			return nil, "", fmt.Errorf("%s: %w", key, err)
		}
		return journal, s.StateDir, nil
	}

	dir, err := userStateDir()
	var journal *upload.Journal
	if err == nil {
		if journal, err = open(dir); err == nil {
			return journal, dir, nil
		}
	}
	dir = filepath.Join(tempDir, fmt.Sprintf("yarder-state-%d", os.Getuid()))
	tempErr := makePrivate(dir)
	if tempErr == nil {
		if journal, tempErr = open(dir); tempErr == nil {
			log.Warn("the upload journal is in the temporary directory, where it may not survive a restart; set "+key, "directory", dir, "cause", err)
			return journal, dir, nil
		}
	}
	log.Warn("the upload journal is in memory only, so a crash can leave unfinished uploads in the store; set "+key, "cause", errors.Join(err, tempErr))
	return nil, "", nil
}

func userStateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "yarder"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "yarder"), err
}

// makePrivate makes dir, or checks that it is ours: a journal that someone else
// had planted could order deletes.
func makePrivate(dir string) error {
	if err := os.Mkdir(dir, 0o700); !errors.Is(err, os.ErrExist) {
		return err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || int(stat.Uid) != os.Getuid() || info.Mode() != os.ModeDir|0o700 {
		return fmt.Errorf("%s is not a private directory of this user", dir)
	}
	return nil
}

func lockJournal(ctx context.Context, dir string, brokerID int64, bucket string, log *slog.Logger) (*upload.Journal, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	for above := dir; above != filepath.Dir(above); above = filepath.Dir(above) {
		if _, err := os.Stat(filepath.Join(above, "meta.properties")); err == nil {
			return nil, fmt.Errorf("%s is inside %s, one of Kafka's log.dirs, where Kafka refuses strange folders", dir, above)
		}
	}
	sum := sha256.Sum256([]byte(bucket))
	path := filepath.Join(dir, fmt.Sprintf("broker-%d", brokerID), fmt.Sprintf("journal-%x", sum[:6]))

	// The daemon of a broker that was just killed is still tidying up.
	journal, err := upload.OpenJournal(path, log)
	for limit := time.Now().Add(drainTimeout + time.Second); errors.Is(err, upload.ErrJournalLocked) && time.Now().Before(limit); {
		if err = deadline.Sleep(ctx, 50*time.Millisecond); err == nil {
			journal, err = upload.OpenJournal(path, log)
		}
	}
	// Two clusters on one machine can share a broker id and a bucket.
	for n := 2; errors.Is(err, upload.ErrJournalLocked) && n < 100; n++ {
		other := fmt.Sprintf("%s.%d", path, n)
		if journal, err = upload.OpenJournal(other, log); err == nil {
			log.Warn("another broker with this id has locked the upload journal; give each its own "+settings.Prefix+settings.StateDirKey, "using", other)
		}
	}
	return journal, err
}

// listen opens the socket in a new private directory, inside the first of parents that will do.
func listen(parents ...string) (net.Listener, error) {
	var errs []error
	for _, parent := range parents {
		if !filepath.IsAbs(parent) {
			continue
		}
		dir, err := os.MkdirTemp(parent, "yarder-")
		if err != nil {
			errs = append(errs, err)
			continue
		}
		path := filepath.Join(dir, "socket")
		var listener net.Listener
		if len(path) > maxSocketPath {
			err = fmt.Errorf("%s is too long a path for a socket", path)
		} else if listener, err = net.Listen("unix", path); err == nil {
			return listener, nil
		}
		errs = append(errs, err, os.Remove(dir))
	}
	return nil, fmt.Errorf("find a place for the daemon's socket: %w", errors.Join(errs...))
}
