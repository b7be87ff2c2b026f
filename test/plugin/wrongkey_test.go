package plugin_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
)

func TestABrokerWithAnotherKeyUnderAKnownIdCopiesNothing(t *testing.T) {
	t.Parallel()
	store, plugin := rig.NewStore(t, rig.Fake), jvm.Start(t, jvm.Options{})
	use := func(id string, pair map[string]string) {
		ring := map[string]string{"encryption.enabled": "true", "encryption.key.pair.id": id, "encryption.key.pairs": id}
		require.NoError(t, plugin.Configure(store.Settings(t, pair, ring)))
	}
	right, first := rig.KeyPair(t, "k1"), jvm.NewSegment(t, 3000)
	use("k1", right)
	require.NoError(t, plugin.Copy(first))

	use("k1", rig.KeyPair(t, "k1"))
	neighbour := first.Again()
	neighbour.Partition++
	for _, s := range []*jvm.Segment{first.Next(), neighbour} {
		assert.ErrorContains(t, plugin.Copy(s), `the key pair "k1" does not open`)
	}
	assert.Len(t, store.Objects(t), 3)

	use("k1", right)
	second := first.Next()
	require.NoError(t, plugin.Copy(second))
	listings := len(store.Proxy.Seen(faultproxy.Is(faultproxy.List)))
	third := second.Next()
	require.NoError(t, plugin.Copy(third))
	assert.Len(t, store.Proxy.Seen(faultproxy.Is(faultproxy.List)), listings, "a partition is checked once")

	use("k2", rig.KeyPair(t, "k2"))
	assert.NoError(t, plugin.Copy(third.Next()), "a new id may have any key")

	store.Proxy.Add(faultproxy.When(faultproxy.Is(faultproxy.List), faultproxy.Status(403, "AccessDenied")))
	assert.NoError(t, plugin.Copy(first.Elsewhere()), "the right to list stays optional")
}
