//go:build large && linux

package plugin_test

import (
	"crypto/sha256"
	"io"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestLargeCopiesNeedLittleMemory(t *testing.T) {
	source := jvm.NewSegment(t, 1<<30)
	for _, form := range []string{"plain", "compressed and encrypted"} {
		t.Run(form, func(t *testing.T) {
			store := rig.NewStore(t, rig.Seaweed)
			driver := start(t, jvm.Options{JVM: []string{"-Xmx64m"}}, store.Settings(t, rig.Forms(t)[form]))
			copies := map[*jvm.Segment]<-chan jvm.Reply{}
			for range 10 {
				s := source.Again()
				copies[s] = driver.Go(copyOf(s))
			}
			for _, done := range copies {
				require.NoError(t, (<-done).Err())
			}
			t.Logf("the daemon's peak after the copies: %d MiB", peakResident(t, driver)/mib)

			for s := range copies {
				path := filepath.Join(t.TempDir(), "log")
				stream := driver.Do(fetchOf(s))
				require.NoError(t, driver.Do(jvm.Order{Op: "read", Target: stream.ID, Limit: 1 << 40, Path: path}).Err())
				require.Equal(t, digest(t, source.Base+".log"), digest(t, path))
				require.NoError(t, os.Remove(path))
			}
			t.Logf("and after reading them back: %d MiB", peakResident(t, driver)/mib)
			assert.Less(t, peakResident(t, driver), 256*mib)
			assert.Len(t, driver.Daemons(), 1)
		})
	}
}

// memoryCap is the one in docs/plugin.md.
const memoryCap = 512 * mib

func TestLargeCrowdsOfReadersAndUploadsStayInsideTheMemoryCap(t *testing.T) {
	source, backlog := jvm.NewSegment(t, 16*mib), jvm.NewSegment(t, 128*mib)
	for _, form := range []string{"plain", "compressed and encrypted"} {
		t.Run(form, func(t *testing.T) {
			store := rig.NewStore(t, rig.Seaweed)
			// On two cores, SeaweedFS answers so many readers slowly.
			longTimeout := map[string]string{"yarder.fetch.timeout.ms": "300000"}
			driver := start(t, jvm.Options{JVM: []string{"-Xmx1g"}}, store.Settings(t, rig.Forms(t)[form], longTimeout))
			var orders []jvm.Order
			for range 200 {
				s := source.Elsewhere()
				require.NoError(t, driver.Copy(s))
				orders = append(orders, jvm.Consume(0, math.MaxInt32, s))
			}
			for range 20 {
				orders = append(orders, copyOf(backlog.Again()))
			}

			var replies []<-chan jvm.Reply
			for _, order := range orders {
				replies = append(replies, driver.Go(order))
			}
			for _, reply := range replies {
				assert.NoError(t, (<-reply).Err())
			}

			gets := store.Proxy.Seen(faultproxy.Is(faultproxy.Get))
			t.Logf("the daemon's peak: %d MiB, with %d GETs", peakResident(t, driver)/mib, len(gets))
			assert.Less(t, peakResident(t, driver), memoryCap)
			assert.Len(t, driver.Daemons(), 1)
		})
	}
}

func peakResident(t *testing.T, driver *jvm.Driver) int {
	usage, err := servers.UsageOf(driver.Daemons()[0])
	require.NoError(t, err)
	return int(usage.PeakResident)
}

func digest(t *testing.T, path string) []byte {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	require.NoError(t, err)
	return hash.Sum(nil)
}
