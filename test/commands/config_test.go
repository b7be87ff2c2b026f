package commands_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestOneFileServesABrokerAndItsRestoreWithAPasswordThatIsRotated(t *testing.T) {
	t.Parallel()
	postgres := rig.OwnPostgres(t)
	sql := func(statement string) {
		_, err := postgres.Run(t.Context(), "psql", "-d", "postgres", "-c", statement)
		require.NoError(t, err)
	}
	sql("CREATE ROLE yarder LOGIN PASSWORD 'first @/" + secret + "'")
	sql("CREATE DATABASE live OWNER yarder")
	sql("CREATE DATABASE drill OWNER yarder")
	rules := "host all yarder 127.0.0.1/32 scram-sha-256\nhost all test 127.0.0.1/32 trust\n"
	require.NoError(t, os.WriteFile(filepath.Join(postgres.Dir, "data", "pg_hba.conf"), []byte(rules), 0o600))
	postgres.ShutdownCleanly()
	require.NoError(t, postgres.Start(t.Context()))

	password := saved(t, "first @/"+secret+"\n")
	database := "postgres://yarder@" + postgres.Address
	config := saved(t, fmt.Sprintf("store: %s\ncatalog: %s/live\ncatalog-password-file: %s\ndefault-partitions: 3\n",
		t.TempDir(), database, password))
	broker := rig.Serve(t, "--config", config)
	s := shell{t: t, address: broker.Address, flags: "--config " + config}
	s.run("topic create orders")

	sql("ALTER ROLE yarder PASSWORD 'second-" + secret + "'")
	restore := []string{"restore", "--config", config, "--catalog", database + "/drill", "--dry-run"}
	_, stderr := rig.Output(t, 1, servers.YarderCommand(restore...))
	assert.Contains(t, stderr, "password authentication failed")
	assert.NotContains(t, stderr, secret)

	// The running broker loses its connections, and needs the new password for the next ones.
	require.NoError(t, os.WriteFile(password, []byte("second-"+secret), 0o600))
	sql("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'yarder'")
	s.await("topic create prices --if-not-exists", "exists")
	s.await("topic list", `orders +3 .*\nprices +3`)
	broker.Stop(rig.Patience)
	rig.Output(t, 0, servers.YarderCommand(restore...))
	assert.NotContains(t, broker.Log(), secret)
}
