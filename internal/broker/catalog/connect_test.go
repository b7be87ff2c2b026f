package catalog_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// A tlsServer lets its roles in only over TLS: "by_password" and "by_certificate" as their names say, and "trusted" freely.
// Each owns a database of its own name.
type tlsServer struct {
	*testing.T
	*servers.Postgres
	files string
}

func newTLSServer(t *testing.T) tlsServer {
	g := tlsServer{T: t, Postgres: rig.OwnPostgres(t), files: t.TempDir()}
	for _, role := range []string{"by_password", "by_certificate", "trusted"} {
		g.exec("CREATE ROLE " + role + " LOGIN PASSWORD 'first'")
		g.exec("CREATE DATABASE " + role + " OWNER " + role)
	}
	require.NoError(t, g.WriteFile("pg_hba.conf", []byte(`
host    all test           127.0.0.1/32 trust
hostssl all by_password    127.0.0.1/32 scram-sha-256
hostssl all by_certificate 127.0.0.1/32 cert
hostssl all trusted        127.0.0.1/32 trust
`)))
	g.exec("ALTER SYSTEM SET ssl = on")
	g.exec("ALTER SYSTEM SET ssl_ca_file = 'root.crt'")
	g.newCertificates()
	return g
}

func (g tlsServer) exec(statement string) { require.NoError(g, g.Exec(g.Context(), statement)) }

func (g tlsServer) write(name string, data []byte) string {
	path := filepath.Join(g.files, name)
	require.NoError(g, os.WriteFile(path, data, 0o600))
	return path
}

// newCertificates gives the server and its client certificates from a new authority, which is then the only one trusted.
func (g tlsServer) newCertificates() {
	authority := faultproxy.NewAuthority()
	certificate, key := authority.Issue("server")
	require.NoError(g, g.WriteFile("server.crt", certificate))
	require.NoError(g, g.WriteFile("server.key", key))
	require.NoError(g, g.WriteFile("root.crt", authority.PEM()))
	require.NoError(g, g.Reload(g.Context()))
	certificate, key = authority.Issue("by_certificate")
	g.write("client.crt", certificate)
	g.write("client.key", key)
	g.write("root.crt", authority.PEM())
}

func (g tlsServer) url(role, options string) string {
	return fmt.Sprintf("postgres://%s@%s/%s?%s", role, g.Address, role, options)
}

func (g tlsServer) disconnect(role string) {
	g.exec("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = '" + role + "'")
}

func TestLogins(t *testing.T) {
	t.Parallel()
	server := newTLSServer(t)
	run := func(name string, test func(t *testing.T, g tlsServer)) {
		t.Run(name, func(t *testing.T) { test(t, tlsServer{T: t, Postgres: server.Postgres, files: server.files}) })
	}

	run("a server that is read-only or full is waited for", func(t *testing.T, g tlsServer) {
		causes := map[string]string{"SET default_transaction_read_only = on": "read-only", "CONNECTION LIMIT 0": "too many connections"}
		for setting, cause := range causes {
			g.exec("ALTER ROLE trusted " + setting)
			for _, mode := range []string{"prefer", "allow"} {
				_, err := onPostgres(t, g.url("trusted", "sslmode="+mode))
				assert.ErrorContains(t, err, cause)
				assert.False(t, catalog.IsPermanent(err), "%s: %v", mode, err)
			}
			g.exec("ALTER ROLE trusted RESET ALL")
			g.exec("ALTER ROLE trusted CONNECTION LIMIT -1")
		}
		require.NoError(t, must(onPostgres(t, g.url("trusted", "sslmode=prefer")))(t).Close())
	})

	run("a wrong identity is not", func(t *testing.T, g tlsServer) {
		for _, url := range []string{
			g.url("stranger", "sslmode=prefer"),
			g.url("trusted", "sslmode=disable"),
			g.url("trusted", "sslmode=prefer&dbname=missing"),
			g.url("by_password", "sslmode=prefer&password=hunter2"),
			strings.Replace(g.url("by_password", "password=hunter2"), "127.0.0.1", "localhost", 1),
			strings.Replace(rig.NewDatabase(t), "sslmode=disable", "sslmode=prefer&user=stranger", 1), // This server has no TLS.
		} {
			_, err := onPostgres(t, url)
			require.Error(t, err, url)
			assert.True(t, catalog.IsPermanent(err), "%s: %v", url, err)
			assert.NotContains(t, err.Error(), "hunter2")
		}
	})

	run("one host's rejection is not final while another is down", func(t *testing.T, g tlsServer) {
		down := fmt.Sprint("postgres://127.0.0.1:", servers.FreePort())
		_, err := onPostgres(t, servers.WithHosts(g.url("stranger", "sslmode=require"), down))
		require.ErrorContains(t, err, "pg_hba.conf")
		assert.False(t, catalog.IsPermanent(err))
	})

	run("the password file is read again, and for each host", func(t *testing.T, g tlsServer) {
		down := fmt.Sprint("127.0.0.1:", servers.FreePort())
		setPassword := func(password string) string {
			g.exec("ALTER ROLE by_password PASSWORD '" + password + "'")
			return g.write("pgpass", []byte(down+":*:*:another\n"+g.Address+":*:*:"+password+"\n"))
		}
		alone := g.url("by_password", "sslmode=require&passfile="+setPassword("second"))
		c, err := onPostgres(t, alone)
		h := newHarness(t, c, err)
		setPassword("third")
		g.disconnect("by_password")
		h.commit(oneRecord(h.topic.Partition(0)))

		require.NoError(t, must(onPostgres(t, strings.Replace(alone, "@", "@"+down+",", 1)))(t).Close())
	})

	run("certificates are read again", func(t *testing.T, g tlsServer) {
		options := "sslmode=verify-full&sslrootcert=DIR/root.crt&sslcert=DIR/client.crt&sslkey=DIR/client.key"
		c, err := onPostgres(t, g.url("by_certificate", strings.ReplaceAll(options, "DIR", g.files)))
		h := newHarness(t, c, err)
		g.newCertificates()
		g.disconnect("by_certificate")
		h.commit(oneRecord(h.topic.Partition(0)))
	})
}

func TestEveryFormOfURLReachesItsDatabase(t *testing.T) {
	server := rig.SharedPostgres(t)
	database := rig.NewDatabase(t)
	t.Setenv("PGDATABASE", strings.TrimSuffix(filepath.Base(database), "?sslmode=disable"))
	host, port, _ := strings.Cut(server.Address, ":")
	for _, url := range []string{
		"postgres://test@" + server.Address,
		"postgres://test:what?@" + server.Address + "/",
		"postgresql://test@" + server.Address + "?",
		"postgres://test@" + server.Address + "?sslmode=disable&",
		"postgres:///?user=test&host=" + host + "&port=" + port,
	} {
		c, err := onPostgres(t, url)
		require.NoError(t, err, url)
		require.NoError(t, c.Close())
	}
	_, err := catalog.ParseDatabase("postgres://test:hunter2@db/yarder?sslrootcert=/missing.crt")
	require.ErrorContains(t, err, "/missing.crt")
	assert.NotContains(t, err.Error(), "hunter2")
}
