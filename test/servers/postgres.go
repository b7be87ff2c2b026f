package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// Postgres is a PostgreSQL server that trusts every local client. Its superuser is "test".
type Postgres struct {
	*Process
	Address string
	// Dir is where the server's programs run. Its data directory is Dir/data.
	Dir string
	// Bin is the directory of PostgreSQL's programs.
	Bin string

	// primary is the server that a standby follows. It is nil for any other server.
	primary *Postgres
}

// StartPostgres makes a database cluster in dir and runs it. Under root, that is done as nobody.
func StartPostgres(ctx context.Context, dir string) (*Postgres, error) {
	p, err := InitPostgres(ctx, dir)
	if err != nil {
		return nil, err
	}
	return p, p.Start(ctx)
}

// InitPostgres makes a database cluster in dir, and does not run it. That is what pg_upgrade wants as its target.
func InitPostgres(ctx context.Context, dir string) (*Postgres, error) {
	p, err := newPostgres(dir)
	if err != nil {
		return nil, err
	}
	_, err = p.Run(ctx, "initdb", "-D", "data", "--auth=trust", "--username=test", "--no-sync", "--locale=C", "--encoding=UTF8")
	return p, err
}

func newPostgres(dir string) (*Postgres, error) {
	initdb, err := findInitdb()
	if err != nil {
		return nil, err
	}
	p := &Postgres{Address: loopback(FreePort()), Dir: dir, Bin: filepath.Dir(initdb)}
	return p, giveToNobody(dir)
}

func findInitdb() (string, error) {
	initdb, err := Find("initdb", "install PostgreSQL's server")
	if err != nil {
		return "", err
	}
	// The other programs lie beside the real file, and may have no links of their own.
	return filepath.EvalSymlinks(initdb)
}

// nobody returns the user that runs PostgreSQL and PgBouncer, which refuse to run as root. It returns nil unless this process is root's.
func nobody() *syscall.Credential {
	account, err := user.Lookup("nobody")
	if err != nil || os.Getuid() != 0 {
		return nil
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

func giveToNobody(path string) error {
	owner := nobody()
	if owner == nil {
		return nil
	}
	return os.Chown(path, int(owner.Uid), int(owner.Gid))
}

// Command returns a command that runs one of PostgreSQL's programs, in Dir and as the server's user.
// PGHOST, PGPORT and PGUSER name this server.
func (p *Postgres) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	host, port, _ := net.SplitHostPort(p.Address)
	cmd := exec.CommandContext(ctx, filepath.Join(p.Bin, program), args...)
	cmd.Dir = p.Dir
	cmd.Env = Environment("PGHOST="+host, "PGPORT="+port, "PGUSER=test", "HOME="+p.Dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: nobody()}
	return cmd
}

// Run runs a Command to its end, and returns its standard output.
func (p *Postgres) Run(ctx context.Context, program string, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := p.Command(ctx, program, args...)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	bind(cmd)
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", program, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// WriteFile puts a file that only the server's user can read into the data directory.
func (p *Postgres) WriteFile(name string, data []byte) error {
	path := filepath.Join(p.Dir, "data", name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		return err
	}
	return giveToNobody(path)
}

// Start runs a server that is not running, at its Address, and waits until it answers.
func (p *Postgres) Start(ctx context.Context) (err error) {
	host, port, _ := net.SplitHostPort(p.Address)
	server := p.Command(context.WithoutCancel(ctx), "postgres", "-D", "data", "-h", host, "-p", port, "-k", "",
		"-c", "max_connections=300", "-c", "deadlock_timeout=100ms")
	p.Process, err = Start(server, filepath.Join(p.Dir, "postgres.log"))
	if err != nil {
		return err
	}
	err = p.await(ctx, func(ctx context.Context) error { return p.Exec(ctx, "SELECT 1") })
	if err != nil {
		p.Shutdown()
	}
	return err
}

// Crash ends the server with no checkpoint, and starts it again.
func (p *Postgres) Crash(ctx context.Context) error {
	p.Shutdown()
	return p.Start(ctx)
}

// Restart ends the server cleanly, and starts it again.
func (p *Postgres) Restart(ctx context.Context) error {
	p.ShutdownCleanly()
	return p.Start(ctx)
}

// Shutdown ends the server and its children at once.
func (p *Postgres) Shutdown() { p.end(syscall.SIGQUIT) }

// ShutdownCleanly disconnects the clients, and ends the server with a checkpoint.
func (p *Postgres) ShutdownCleanly() { p.end(syscall.SIGINT) }

func (p *Postgres) end(signal syscall.Signal) {
	if p.Process == nil {
		return
	}
	p.Signal(signal)
	<-p.ended
}

// URL returns the URL of a database of this server.
func (p *Postgres) URL(database string) string {
	return fmt.Sprintf("postgres://test@%s/%s?sslmode=disable", p.Address, database)
}

// SameDatabase returns the URL that another server's database has on this one, which is a copy of that server.
func (p *Postgres) SameDatabase(elsewhere string) string {
	parsed, err := url.Parse(elsewhere)
	if err != nil {
		panic(err)
	}
	return p.URL(strings.TrimPrefix(parsed.Path, "/"))
}

// NewDatabase creates an empty database, and returns its URL.
func (p *Postgres) NewDatabase(ctx context.Context) (string, error) {
	name := "d" + strings.ToLower(rand.Text())
	return p.URL(name), p.Exec(ctx, "CREATE DATABASE "+name)
}

// Exec runs a statement in the database "postgres".
func (p *Postgres) Exec(ctx context.Context, statement string) error {
	return SQL(ctx, p.URL("postgres"), statement)
}

// Set changes a setting permanently with ALTER SYSTEM, and waits until new sessions have it.
func (p *Postgres) Set(ctx context.Context, name, value string) error {
	quoted := "'" + strings.ReplaceAll(value, "'", "''") + "'"
	if err := p.Exec(ctx, "ALTER SYSTEM SET "+name+" = "+quoted); err != nil {
		return err
	}
	return p.Reload(ctx)
}

// Reload has the server read its configuration files, and waits until it has.
func (p *Postgres) Reload(ctx context.Context) error {
	var before string
	if err := SQL(ctx, p.URL("postgres"), "SELECT pg_conf_load_time()::text", &before); err != nil {
		return err
	}
	p.Signal(syscall.SIGHUP)
	return p.AwaitTrue(ctx, "SELECT pg_conf_load_time() > '"+before+"'")
}

// AwaitTrue repeats a query in the database "postgres" until it gives true.
func (p *Postgres) AwaitTrue(ctx context.Context, query string) error {
	return p.await(ctx, func(ctx context.Context) error {
		var holds bool
		if err := SQL(ctx, p.URL("postgres"), query, &holds); err != nil {
			return err
		}
		if !holds {
			return fmt.Errorf("%s gives false", query)
		}
		return nil
	})
}

// SQL runs a statement in the database at a URL. If there is any dest, the first row is scanned into it.
func SQL(ctx context.Context, database, statement string, dest ...any) error {
	conn, err := pgx.Connect(ctx, database)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if len(dest) > 0 {
		return conn.QueryRow(ctx, statement).Scan(dest...)
	}
	_, err = conn.Exec(ctx, statement)
	return err
}

// WithHosts returns the first of several URLs of one database, changed to list the hosts of all.
func WithHosts(databases ...string) string {
	var hosts []string
	for _, database := range databases {
		parsed, err := url.Parse(database)
		if err != nil {
			panic(err)
		}
		hosts = append(hosts, parsed.Host)
	}
	return strings.Replace(databases[0], hosts[0], strings.Join(hosts, ","), 1)
}
