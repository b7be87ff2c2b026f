package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// Dump writes a database to a new file with pg_dump, and returns the file's path.
func (p *Postgres) Dump(ctx context.Context, database string) (string, error) {
	path := filepath.Join(p.Dir, rand.Text()+".dump")
	_, err := p.Run(ctx, "pg_dump", "--format=custom", "--no-sync", "--file", path, "--dbname", database)
	return path, err
}

// RestoreDump puts a file from Dump into a new database with pg_restore, and returns that database's URL.
func (p *Postgres) RestoreDump(ctx context.Context, path string) (string, error) {
	database, err := p.NewDatabase(ctx)
	if err != nil {
		return "", err
	}
	_, err = p.Run(ctx, "pg_restore", "--single-transaction", "--dbname", database, path)
	return database, err
}

// Clone copies the server into dir with pg_basebackup, and runs the copy as a primary of its own.
// It has the same system identifier and timeline as the original.
func (p *Postgres) Clone(ctx context.Context, dir string) (*Postgres, error) {
	clone, err := p.baseBackup(ctx, dir, "")
	if err != nil {
		return nil, err
	}
	return clone, clone.Start(ctx)
}

// Standby copies the server into dir with pg_basebackup, and runs the copy as a streaming standby.
// It is asynchronous until MakeSynchronous is called.
func (p *Postgres) Standby(ctx context.Context, dir string) (*Postgres, error) {
	standby, err := p.baseBackup(ctx, dir, "wal_retrieve_retry_interval = 100ms\n")
	if err != nil {
		return nil, err
	}
	standby.primary = p
	if err := standby.WriteFile("standby.signal", nil); err != nil {
		return nil, err
	}
	if err := standby.Start(ctx); err != nil {
		return nil, err
	}
	return standby, standby.Reconnect(ctx)
}

// baseBackup returns a copy that is not running. settings are added to its postgresql.auto.conf,
// and the original's settings for replication are cleared.
func (p *Postgres) baseBackup(ctx context.Context, dir, settings string) (*Postgres, error) {
	backup, err := newPostgres(dir)
	if err != nil {
		return nil, err
	}

	// A checkpoint must not remove WAL that a standby has yet to ask for.
	if err := p.Set(ctx, "wal_keep_size", "256MB"); err != nil {
		return nil, err
	}
	data := filepath.Join(dir, "data")
	if _, err := p.Run(ctx, "pg_basebackup", "-D", data, "--checkpoint=fast", "--no-sync", "--no-manifest"); err != nil {
		return nil, err
	}

	inherited, err := os.ReadFile(filepath.Join(data, "postgresql.auto.conf"))
	if err != nil {
		return nil, err
	}
	settings = string(inherited) + "synchronous_standby_names = ''\nprimary_conninfo = ''\n" + settings
	return backup, backup.WriteFile("postgresql.auto.conf", []byte(settings))
}

// standbyName is what the primary knows a standby by.
func (p *Postgres) standbyName() string {
	_, port, _ := net.SplitHostPort(p.Address)
	return "standby" + port
}

// MakeSynchronous has the primary's commits wait for this standby.
func (p *Postgres) MakeSynchronous(ctx context.Context) error {
	if err := p.primary.Set(ctx, "synchronous_standby_names", p.standbyName()); err != nil {
		return err
	}
	return p.primary.AwaitTrue(ctx, "SELECT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')")
}

// Disconnect cuts a standby off from its primary. Both go on running.
func (p *Postgres) Disconnect(ctx context.Context) error {
	if err := p.Set(ctx, "primary_conninfo", ""); err != nil {
		return err
	}
	return p.AwaitTrue(ctx, "SELECT NOT EXISTS (SELECT FROM pg_stat_wal_receiver)")
}

// Reconnect has a standby stream from its primary, and waits until it does.
func (p *Postgres) Reconnect(ctx context.Context) error {
	host, port, _ := net.SplitHostPort(p.primary.Address)
	source := fmt.Sprintf("host=%s port=%s user=test application_name=%s", host, port, p.standbyName())
	if err := p.Set(ctx, "primary_conninfo", source); err != nil {
		return err
	}
	return p.AwaitTrue(ctx, "SELECT EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming')")
}

// CatchUp waits until a standby has replayed all that its primary has flushed by now.
func (p *Postgres) CatchUp(ctx context.Context) error {
	var position string
	if err := SQL(ctx, p.primary.URL("postgres"), "SELECT pg_current_wal_flush_lsn()::text", &position); err != nil {
		return err
	}
	return p.AwaitTrue(ctx, "SELECT pg_last_wal_replay_lsn() >= '"+position+"'")
}

// Promote makes a standby a primary, on a new timeline. The old primary is left as it is.
func (p *Postgres) Promote(ctx context.Context) error {
	if err := p.Exec(ctx, "SELECT pg_promote(false)"); err != nil {
		return err
	}
	return p.AwaitTrue(ctx, "SELECT NOT pg_is_in_recovery()")
}
