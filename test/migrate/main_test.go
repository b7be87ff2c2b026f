// Package migrate_test moves topics from a real Kafka to Yarder, with the commands that an operator runs.
//
// The longer tests need the build tag "migrate", which `make test-migrate` gives.
package migrate_test

import (
	"testing"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin) }
