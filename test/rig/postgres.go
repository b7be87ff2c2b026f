package rig

import (
	"context"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/servers"
)

var sharedPostgres = sync.OnceValues(StartPostgres)

// StartPostgres runs a server until Main ends.
func StartPostgres() (*servers.Postgres, error) {
	dir, err := os.MkdirTemp("", "yarder-postgres-")
	if err != nil {
		return nil, err
	}
	AtExit(func() { _ = os.RemoveAll(dir) })

	server, err := servers.StartPostgres(context.Background(), dir)
	if err == nil {
		AtExit(server.Shutdown)
	}
	return server, err
}

// NewDatabase returns the URL of an empty database on the shared PostgreSQL server.
func NewDatabase(t testing.TB) string {
	t.Helper()
	database, err := SharedPostgres(t).NewDatabase(t.Context())
	require.NoError(t, err)
	return database
}

// SharedPostgres returns the server that holds the databases of NewDatabase. A test must not disturb it.
func SharedPostgres(t testing.TB) *servers.Postgres {
	t.Helper()
	Needs(t, "PostgreSQL")
	server, err := sharedPostgres()
	require.NoError(t, err)
	return server
}

// OwnPostgres runs a server that is this test's alone, until the test ends.
func OwnPostgres(t testing.TB) *servers.Postgres {
	t.Helper()
	return PostgresFrom(t, servers.StartPostgres)
}

// PostgresFrom calls create with a new directory, and ends the server with the test.
// create may be a server's Clone or Standby, or servers.InitPostgres.
func PostgresFrom(t testing.TB, create func(ctx context.Context, dir string) (*servers.Postgres, error)) *servers.Postgres {
	t.Helper()
	Needs(t, "PostgreSQL")
	// The server may run as another user, who could not enter t.TempDir.
	dir, err := os.MkdirTemp("", "yarder-postgres-")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })

	server, err := create(t.Context(), dir)
	if server != nil {
		t.Cleanup(server.Shutdown)
	}
	require.NoError(t, err)
	return server
}

// SynchronousStandby runs a standby that the primary's commits wait for, until the test ends.
func SynchronousStandby(t testing.TB, primary *servers.Postgres) *servers.Postgres {
	t.Helper()
	standby := PostgresFrom(t, primary.Standby)
	require.NoError(t, standby.MakeSynchronous(t.Context()))
	return standby
}
