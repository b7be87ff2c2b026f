package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/semaphore"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

const sqliteReaders = 4

// OpenSQLite opens the catalog in a file, and creates or migrates it.
func OpenSQLite(ctx context.Context, path string) (*Catalog, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	c := &Catalog{
		path:          path,
		readers:       newPool(sqliteReaders),
		writers:       newPool(1),
		appenders:     newPool(0),
		heartbeat:     newPool(0),
		otherWriter:   semaphore.NewWeighted(1),
		offsetWriters: semaphore.NewWeighted(1),
	}
	err = c.openFile(ctx)
	c.noteDamage(err)
	if damage := c.Damage(); damage != nil {
		return nil, damage
	}
	if err != nil {
		return nil, fmt.Errorf("open the catalog %s: %w", path, err)
	}
	return c, nil
}

func (c *Catalog) openFile(ctx context.Context) (err error) {
	if err := setTempDirectory(ctx, filepath.Dir(c.path)); err != nil {
		return err
	}
	pragmas := url.Values{"_pragma": {
		"busy_timeout(10000)",
		"journal_mode(WAL)",
		// Records are acknowledged after a commit, so it must be on the disk. macOS needs fullfsync for that.
		"synchronous(FULL)",
		"fullfsync(ON)",
		"cache_size(-16384)",           // 16 MiB
		"journal_size_limit(67108864)", // 64 MiB
	}}
	source := url.URL{Scheme: "file", Path: c.path, RawQuery: pragmas.Encode()}
	c.db, err = sql.Open("sqlite", source.String())
	if err != nil {
		return err
	}
	c.db.SetMaxIdleConns(1)
	if err := c.open(ctx); err != nil {
		return err
	}
	c.file, err = os.Stat(c.path)
	if err != nil {
		return errors.Join(err, c.Close())
	}
	return nil
}

// setTempDirectory has SQLite make its temporary files in dir, since a container may have no other place to write.
// It needs them for large sorts and statements, and unlinks them at once. The setting is the whole process's.
func setTempDirectory(ctx context.Context, dir string) error {
	if os.Getenv("SQLITE_TMPDIR") != "" {
		return nil
	}
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return err
	}
	defer db.Close()
	quoted := "'" + strings.ReplaceAll(dir, "'", "''") + "'"
	if _, err := db.ExecContext(ctx, "PRAGMA temp_store_directory = "+quoted); err != nil {
		return fmt.Errorf("use %s for temporary files: %w", dir, err)
	}
	return nil
}

// Damage returns what has been found wrong with a SQLite catalog's file and what to do about it, or nil.
// Damage is permanent: the catalog then takes no more records or other changes that a restore would lose.
func (c *Catalog) Damage() error {
	if damage := c.damage.Load(); damage != nil {
		return *damage
	}
	return nil
}

// noteDamage remembers err if it is SQLite's report of a damaged file.
func (c *Catalog) noteDamage(err error) {
	failure, ok := errors.AsType[*sqlite.Error](err)
	if !ok {
		return
	}
	// The low byte of an extended result code is the primary code.
	const primaryCodeMask = 0xff
	switch failure.Code() & primaryCodeMask {
	case sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB:
		c.setDamage(failure.Error())
	}
}

// setDamage keeps the first cause that it is given.
func (c *Catalog) setDamage(cause string) {
	oneLine := strings.Join(strings.Fields(cause), " ")
	damage := fmt.Errorf("the catalog %s is damaged: %s; stop the broker, move its data directory aside, and make a new one "+
		"from the bucket with `yarder restore` (under --attach, start with an empty one)", c.path, oneLine)
	c.damage.CompareAndSwap(nil, &damage)
}

// CheckFile reads the whole of a SQLite catalog, to find damage in pages that are cached or seldom used.
// It returns Damage, or what kept it from looking.
func (c *Catalog) CheckFile(ctx context.Context) error {
	err := c.quickCheck(ctx)
	c.noteDamage(err)
	if damage := c.Damage(); damage != nil {
		return damage
	}
	return err
}

func (c *Catalog) quickCheck(ctx context.Context) error {
	file, err := os.Stat(c.path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err != nil || !os.SameFile(file, c.file) {
		c.setDamage("its file has been removed or replaced")
		return nil
	}

	// A pooled session could answer from its cache. This one is used once, so it reads the file itself.
	s := new(session)
	s.conn, err = c.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer s.discard()
	var finding string
	if err := s.conn.QueryRowContext(ctx, "PRAGMA quick_check(1)").Scan(&finding); err != nil {
		return err
	}
	if finding != "ok" {
		c.setDamage(finding)
	}
	return nil
}
