package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
)

// A Database says how to reach PostgreSQL, and remembers which of its hosts is the primary.
type Database struct {
	// Password, if it is set, gives the password of each new connection in place of the URL's and the environment's.
	Password func() (string, error)

	// url may hold the password, and must not be logged.
	url   string
	name  string
	hosts []host

	mu sync.Mutex
	// primary is the host that gave the last connection.
	primary host
	// primaryFailed says that a connection or a heartbeat has failed since.
	primaryFailed bool
}

// A host is one of those that a URL lists. Its name may be the directory of a Unix socket.
type host struct {
	name string
	port uint16
}

func (h host) String() string { return net.JoinHostPort(h.name, strconv.Itoa(int(h.port))) }

// ParseDatabase reads a URL, and the PG* environment variables for what it leaves out.
func ParseDatabase(rawURL string) (*Database, error) {
	if !strings.HasPrefix(rawURL, "postgres://") && !strings.HasPrefix(rawURL, "postgresql://") {
		return nil, errors.New("it must be a URL such as postgres://user@host/database")
	}
	config, err := parseConfig(rawURL)
	if err != nil {
		return nil, err
	}

	first := host{name: config.Host, port: config.Port}
	d := &Database{url: rawURL, name: config.Database, hosts: []host{first}}
	// pgx lists a host once for each TLS mode that sslmode allows.
	for _, fallback := range config.Fallbacks {
		h := host{name: fallback.Host, port: fallback.Port}
		if !slices.Contains(d.hosts, h) {
			d.hosts = append(d.hosts, h)
		}
	}
	return d, nil
}

// parseConfig does not pass pgx's error on, since its text may hold the password.
func parseConfig(rawURL string) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(rawURL)
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("a file that it names cannot be read: %w", unreadable)
	}
	if err != nil {
		return nil, errors.New("it is not a URL that PostgreSQL takes; check its port and its options, and percent-encode its password")
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, statementTimeout/2)
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "yarder")
	return config, nil
}

// String names the database for messages, without the password.
func (d *Database) String() string {
	return fmt.Sprintf("postgres://%s:%d/%s", d.hosts[0].name, d.hosts[0].port, d.name)
}

// configFor reads the URL again, and so the password file and the certificates, which may have been rotated.
// It names one host, because pgx looks up only the first host's password.
func (d *Database) configFor(h host) (*pgx.ConnConfig, error) {
	name := strings.ReplaceAll(url.QueryEscape(h.name), "+", "%20")
	config, err := parseConfig(withOptions(d.url, fmt.Sprintf("host=%s&port=%d", name, h.port)))
	if err != nil || d.Password == nil {
		return config, err
	}
	config.Password, err = d.Password()
	return config, err
}

// withOptions adds options to a URL, where they override what comes before. net/url cannot parse a list of hosts.
func withOptions(rawURL, options string) string {
	_, rest, _ := strings.Cut(rawURL, "://")
	if end := strings.IndexAny(rest, "@/"); end >= 0 && rest[end] == '@' {
		// Skip the user and the password, in which a question mark begins no query.
		rest = rest[end:]
	}
	_, query, hasQuery := strings.Cut(rest, "?")
	switch {
	case !hasQuery && strings.Contains(rest, "/"):
		return rawURL + "?" + options
	case !hasQuery:
		return rawURL + "/?" + options
	case query == "" || strings.HasSuffix(query, "&"):
		return rawURL + options
	default:
		return rawURL + "&" + options
	}
}

// lastPrimary returns the host that gave the last connection, if any did, and whether nothing has failed since.
func (d *Database) lastPrimary() (primary host, trusted bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	known := d.primary != host{}
	return d.primary, known && !d.primaryFailed
}

func (d *Database) setPrimary(primary host) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.primary = primary
	d.primaryFailed = false
}

// distrustPrimary has the next connection try the other hosts first.
func (d *Database) distrustPrimary() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.primaryFailed = true
}
