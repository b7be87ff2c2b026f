package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// Postgres is a running PostgreSQL server that trusts every local client.
type Postgres struct {
	*Process
	Address string
	start   func(context.Context) error
}

// StartPostgres makes a database cluster in dir and runs it. Under root, that is done as nobody.
func StartPostgres(ctx context.Context, dir string) (*Postgres, error) {
	initdb, err := Find("initdb", "install PostgreSQL's server")
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); err != nil && len(debian) > 0 {
		initdb = debian[len(debian)-1]
	} else if err != nil {
		return nil, err
	}
	attributes := &syscall.SysProcAttr{}
	if nobody, err := user.Lookup("nobody"); err == nil && os.Getuid() == 0 {
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		attributes.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		if err := os.Chown(dir, uid, gid); err != nil {
			return nil, err
		}
	}
	command := func(ctx context.Context, name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, filepath.Join(filepath.Dir(initdb), name), append(args, "-D", "data")...)
		cmd.Dir, cmd.SysProcAttr = dir, new(*attributes)
		return cmd
	}
	if err := run(command(ctx, "initdb", "--auth=trust", "--username=test", "--no-sync", "--locale=C", "--encoding=UTF8")); err != nil {
		return nil, err
	}
	port := strconv.Itoa(FreePort())
	p := &Postgres{Address: "127.0.0.1:" + port}
	p.start = func(ctx context.Context) (err error) {
		server := command(context.WithoutCancel(ctx), "postgres", "-h", "127.0.0.1", "-p", port, "-k", "", "-c", "max_connections=300", "-c", "deadlock_timeout=100ms")
		if p.Process, err = Start(server, filepath.Join(dir, "postgres.log")); err != nil {
			return err
		}
		if err = p.await(ctx, func(ctx context.Context) error { return p.exec(ctx, "SELECT 1") }); err != nil {
			p.Shutdown()
		}
		return err
	}
	return p, p.start(ctx)
}

// Crash ends the server with no checkpoint, and starts it again.
func (p *Postgres) Crash(ctx context.Context) error {
	p.Shutdown()
	return p.start(ctx)
}

// Shutdown ends the server and its children at once.
func (p *Postgres) Shutdown() {
	_ = p.cmd.Process.Signal(syscall.SIGQUIT) // it may have ended
	<-p.ended
}

func (p *Postgres) url(database string) string {
	return fmt.Sprintf("postgres://test@%s/%s?sslmode=disable", p.Address, database)
}

func (p *Postgres) exec(ctx context.Context, statement string) error {
	conn, err := pgx.Connect(ctx, p.url("postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}

// NewDatabase creates an empty database, and returns its URL.
func (p *Postgres) NewDatabase(ctx context.Context) (string, error) {
	name := "d" + strings.ToLower(rand.Text())
	return p.url(name), p.exec(ctx, "CREATE DATABASE "+name)
}
