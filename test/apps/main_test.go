// Package apps_test runs applications that are built on Kafka, as they are released, against a broker that is killed under them.
//
// Each test feeds the numbers 0, 1, 2 and so on to an application for as long as it kills things, and then reads what the
// application wrote. Kafka Connect and Kafka Streams run with the other suites. The rest need the build tag "apps",
// which `make test-apps` gives.
package apps_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin) }

// brokerKills is how often a test kills its broker. Each kill meets the application at a different step of its work.
const brokerKills = 3

// crashBroker ends the broker with SIGKILL, and starts it again on the same data and the same address.
func crashBroker(t *testing.T, broker *servers.Yarder) {
	t.Helper()
	broker.Kill()
	require.NoError(t, broker.Start(t.Context()))
}
