package plugin_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
)

// The uploads hold all of their memory, and wait for the store.
func TestReadsGoOnWhileEveryUploadWaits(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Seaweed)
	driver := start(t, jvm.Options{}, store.Settings(t, rig.Forms(t)["encrypted"]))
	s := jvm.NewSegment(t, threeParts)
	require.NoError(t, driver.Copy(s))

	gate := faultproxy.NewGate()
	store.Proxy.Add(faultproxy.When(faultproxy.Is(faultproxy.Part), gate.Hold))
	var copies []<-chan jvm.Reply
	for range 12 {
		copies = append(copies, driver.Go(copyOf(s.Again())))
	}
	rig.Await(t, gate.Reached)
	rig.AwaitLines(t, driver.Process, 1+len(copies), "phase=log")

	require.NoError(t, driver.Do(jvm.Consume(0, math.MaxInt32, s)).Err())
	assert.Len(t, rig.Closings(driver.Process, "copy"), 1)

	gate.Open()
	for _, done := range copies {
		require.NoError(t, rig.Await(t, done).Err())
	}
}
