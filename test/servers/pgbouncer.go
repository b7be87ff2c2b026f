package servers

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// PgBouncer is a running pooler in front of one database.
type PgBouncer struct {
	*Process
	// URL is the database's, through the pooler.
	URL string
}

// StartPgBouncer runs a pooler for one of the server's databases. Each of settings is a line of pgbouncer.ini.
func (p *Postgres) StartPgBouncer(ctx context.Context, database string, settings ...string) (*PgBouncer, error) {
	program, err := Find("pgbouncer", "run `make tools`")
	if err != nil {
		return nil, err
	}
	pooled, err := url.Parse(database)
	if err != nil {
		return nil, err
	}

	port := strconv.Itoa(FreePort())
	lines := []string{
		"[databases]",
		fmt.Sprintf("* = host=%s port=%s user=test", pooled.Hostname(), pooled.Port()),
		"[pgbouncer]",
		"listen_addr = 127.0.0.1",
		"listen_port = " + port,
		"unix_socket_dir =",
		"auth_type = any",
	}
	lines = append(lines, settings...)
	path := filepath.Join(p.Dir, "pgbouncer-"+port+".ini")
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
		return nil, err
	}
	if err := giveToNobody(path); err != nil {
		return nil, err
	}

	cmd := exec.CommandContext(context.WithoutCancel(ctx), program, path)
	cmd.Dir = p.Dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: nobody()}
	process, err := Start(cmd, path+".log")
	if err != nil {
		return nil, err
	}

	pooled.Host = net.JoinHostPort("127.0.0.1", port)
	bouncer := &PgBouncer{Process: process, URL: pooled.String()}
	answers := func(ctx context.Context) error { return SQL(ctx, bouncer.URL, "SELECT 1") }
	if err := bouncer.await(ctx, answers); err != nil {
		bouncer.Kill()
		return nil, err
	}
	return bouncer, nil
}
