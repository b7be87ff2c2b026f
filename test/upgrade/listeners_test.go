package upgrade_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestABrokerOfTheLastReleaseSharesOnlyTheFirstListener(t *testing.T) {
	t.Parallel()
	database := rig.NewDatabase(t)
	release, err := servers.LastReleaseBinary(t.Context())
	require.NoError(t, err)
	store := rig.NewStore(t, rig.Fake)
	flags := []string{"--catalog", database, "--store", store.StoreURL(store.Proxy.URL, "kafka")}
	old := rig.NewYarder(t, flags...)
	old.Binary = release
	require.NoError(t, old.Start(t.Context()))

	second := fmt.Sprint("127.0.0.1:", servers.FreePort())
	upgraded := rig.NewYarder(t, append(flags, "--listen=OUTSIDE="+second)...)
	first := upgraded.Address
	upgraded.Address = "INSIDE=" + first
	require.NoError(t, upgraded.Start(t.Context()))

	told := map[string][]string{old.Address: {old.Address, first}, first: {old.Address, first}, second: {second}}
	for address, want := range told {
		wire := rig.Dial(t, address)
		rig.Eventually(t, func(c *assert.CollectT) {
			var got []string
			for _, b := range rig.Ask[*kmsg.MetadataResponse](c, wire, &kmsg.MetadataRequest{Version: 9}).Brokers {
				got = append(got, fmt.Sprint(b.Host, ":", b.Port))
			}
			assert.Equal(c, want, got)
		})
	}
}
