//go:build migrate

package migrate_test

import (
	"testing"

	"github.com/yarder-project/yarder/test/servers"
)

func TestEarlierKafkasAreSurveyed(t *testing.T) {
	for _, version := range []string{servers.ZooKeeperKafka, servers.OldestKafka} {
		t.Run(version, func(t *testing.T) { testSurvey(t, version) })
	}
}
