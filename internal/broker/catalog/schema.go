package catalog

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"strings"

	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
)

// To change the schema, add a file. A migration's version is its place in the order of names,
// and one that has been released is never edited.
//
//go:embed migrations/*.sql
var migrations embed.FS

// Migrations are written for SQLite. toPostgres translates their types, and uncomments the statements that only PostgreSQL is to run.
var toPostgres = strings.NewReplacer(" INTEGER", " BIGINT", " BLOB", " BYTEA", " WITHOUT ROWID", "", "-- PostgreSQL: ", "")

// Brokers that start together take turns at migrating, under an advisory lock. These say how long one waits for it.
const (
	migrationLockRetrySeconds = 1
	migrationLockRetries      = 300
)

var errNewerSchema = errors.New("run a newer release")

// migrate brings the schema up to date, and refuses one that a newer release has migrated further.
func (c *Catalog) migrate(ctx context.Context) error {
	known, err := loadMigrations(c.postgres)
	if err != nil {
		return err
	}
	dialect := goose.DialectSQLite3
	options := []goose.ProviderOption{
		goose.WithTableName("schema_versions"),
		goose.WithDisableGlobalRegistry(true),
		goose.WithGoMigrations(known...),
	}
	if c.postgres {
		locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(migrationLockRetrySeconds, migrationLockRetries))
		if err != nil {
			return err
		}
		dialect = goose.DialectPostgres
		options = append(options, goose.WithSessionLocker(locker))
	}
	provider, err := goose.NewProvider(dialect, c.db, nil, options...)
	if err != nil {
		return err
	}

	if _, err := provider.Up(ctx); err != nil {
		return err
	}
	version, err := provider.GetDBVersion(ctx)
	if err != nil {
		return err
	}
	if version > int64(len(known)) {
		return fmt.Errorf("its schema has version %d, and this release knows up to %d; %w", version, len(known), errNewerSchema)
	}
	return nil
}

// migrationScripts returns the migrations in order, as they are written for SQLite.
func migrationScripts() (scripts []string, err error) {
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		text, err := migrations.ReadFile("migrations/" + file.Name())
		if err != nil {
			return nil, err
		}
		scripts = append(scripts, string(text))
	}
	return scripts, nil
}

func loadMigrations(forPostgres bool) ([]*goose.Migration, error) {
	scripts, err := migrationScripts()
	if err != nil {
		return nil, err
	}

	var loaded []*goose.Migration
	for i, script := range scripts {
		if forPostgres {
			script = toPostgres.Replace(script)
		}
		up := func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, script)
			return err
		}
		loaded = append(loaded, goose.NewGoMigration(int64(i+1), &goose.GoFunc{RunTx: up}, nil))
	}
	return loaded, nil
}
