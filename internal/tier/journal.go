package tier

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/internal/tier/settings"
)

const (
	stateDirSetting = settings.Prefix + settings.StateDirKey

	journalLockPoll = 50 * time.Millisecond
	// journalNumberLimit bounds the search for a journal that no other broker has locked.
	journalNumberLimit = 100
)

// openJournal opens the upload journal of this broker and bucket, and returns it with the state directory that holds it.
//
// It fails only if the operator has chosen a directory. Otherwise it tries the user's state directory and then the temporary
// one, and as a last resort returns no journal, which makes the upload engine keep one in memory.
func openJournal(ctx context.Context, s *settings.Settings, bucket, tempDir string, log *slog.Logger) (*upload.Journal, string, error) {
	openIn := func(dir string) (*upload.Journal, error) { return lockJournal(ctx, dir, s.BrokerID, bucket, log) }

	if s.StateDir != "" {
		journal, err := openIn(s.StateDir)
		if err != nil {
			return nil, "", fmt.Errorf("%s: %w", stateDirSetting, err)
		}
		return journal, s.StateDir, nil
	}

	var journal *upload.Journal
	dir, userErr := userStateDir()
	if userErr == nil {
		journal, userErr = openIn(dir)
	}
	if userErr == nil {
		return journal, dir, nil
	}

	dir = filepath.Join(tempDir, fmt.Sprintf("yarder-state-%d", os.Getuid()))
	tempErr := makePrivateDir(dir)
	if tempErr == nil {
		journal, tempErr = openIn(dir)
	}
	if tempErr == nil {
		log.Warn("the upload journal is in the temporary directory, where it may not survive a restart; set "+stateDirSetting,
			"directory", dir, "cause", userErr)
		return journal, dir, nil
	}

	log.Warn("the upload journal is in memory only, so a crash can leave unfinished uploads in the store; set "+stateDirSetting,
		"cause", errors.Join(userErr, tempErr))
	return nil, "", nil
}

func userStateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "yarder"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "yarder"), err
}

// makePrivateDir makes dir, or checks that only this user can write to it.
// A journal lists objects to delete, so nobody else may be able to plant one.
func makePrivateDir(dir string) error {
	if err := os.Mkdir(dir, 0o700); !errors.Is(err, os.ErrExist) {
		return err
	}

	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	ours := ok && int(stat.Uid) == os.Getuid()
	if !ours || info.Mode() != os.ModeDir|0o700 {
		return fmt.Errorf("%s is not a private directory of this user", dir)
	}
	return nil
}

// lockJournal opens the journal of one broker and one bucket under the state directory dir.
func lockJournal(ctx context.Context, dir string, brokerID int64, bucket string, log *slog.Logger) (*upload.Journal, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := checkOutsideLogDirs(dir); err != nil {
		return nil, err
	}
	sum := sha256.Sum256([]byte(bucket))
	path := filepath.Join(dir, fmt.Sprintf("broker-%d", brokerID), fmt.Sprintf("journal-%x", sum[:6]))

	journal, err := awaitJournal(ctx, path, log)

	// A lock that lasts belongs to another cluster on this machine, which has the same broker id and bucket.
	for n := 2; errors.Is(err, upload.ErrJournalLocked) && n < journalNumberLimit; n++ {
		numbered := fmt.Sprintf("%s.%d", path, n)
		journal, err = upload.OpenJournal(numbered, log)
		if err == nil {
			log.Warn("another broker with this id has locked the upload journal; give each its own "+stateDirSetting, "using", numbered)
		}
	}
	return journal, err
}

// awaitJournal opens a journal. If it is locked, it waits as long as the daemon of a broker that was just killed needs to stop.
func awaitJournal(ctx context.Context, path string, log *slog.Logger) (*upload.Journal, error) {
	journal, err := upload.OpenJournal(path, log)
	giveUpAt := time.Now().Add(drainTimeout + time.Second)
	for errors.Is(err, upload.ErrJournalLocked) && time.Now().Before(giveUpAt) {
		if err := deadline.Sleep(ctx, journalLockPoll); err != nil {
			return nil, err
		}
		journal, err = upload.OpenJournal(path, log)
	}
	return journal, err
}

// checkOutsideLogDirs fails if dir is inside one of Kafka's log.dirs. The plugin is not told those, but each has a meta.properties.
func checkOutsideLogDirs(dir string) error {
	for ancestor := dir; ancestor != filepath.Dir(ancestor); ancestor = filepath.Dir(ancestor) {
		if _, err := os.Stat(filepath.Join(ancestor, "meta.properties")); err == nil {
			return fmt.Errorf("%s is inside %s, one of Kafka's log.dirs, where Kafka refuses strange folders", dir, ancestor)
		}
	}
	return nil
}
