package plugin_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestThePluginKeepsKafkasContract(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Seaweed)
	driver := start(t, jvm.Options{}, store.Settings(t, map[string]string{"chunk.size": "1000", "compression.enabled": "true"}))
	s := requireTiers(t, driver, jvm.NewSegment(t, 50_000))
	log := s.File(t, ".log")

	t.Run("a range includes its end", func(t *testing.T) {
		for _, r := range [][2]int64{{0, 0}, {999, 1000}, {1234, 45_678}, {49_999, 49_999}, {40_000, 1 << 30}} {
			got, err := driver.ReadAll(jvm.Order{Op: "fetch", Segment: s, Start: r[0], End: &r[1]})
			require.NoError(t, err, r)
			assert.Equal(t, log[r[0]:min(r[1]+1, s.Size)], got, r)
		}
	})
	t.Run("a range that is none is refused", func(t *testing.T) {
		for _, r := range [][2]int64{{-1, 5}, {6, 5}, {60_000, 70_000}} {
			assert.Equal(t, failure, driver.Do(jvm.Order{Op: "fetch", Segment: s, Start: r[0], End: &r[1]}).Thrown, r)
		}
	})
	t.Run("an absent transaction index is not found", func(t *testing.T) {
		plain := jvm.NewSegment(t, 100)
		plain.Transactions = false
		requireTiers(t, driver, plain)
	})
	t.Run("a copy can be repeated", func(t *testing.T) {
		require.NoError(t, driver.Copy(s))
		driver.Verify(t, s)
	})
	t.Run("a delete can be repeated", func(t *testing.T) {
		for range 2 {
			require.NoError(t, driver.Do(jvm.Order{Op: "delete", Segment: s}).Err())
			assert.Empty(t, store.Objects(t, faultproxy.KeyHas(s.ID)))
		}
	})
	t.Run("a missing segment is not found", func(t *testing.T) {
		assert.Equal(t, "RemoteResourceNotFoundException", driver.Do(fetchOf(s)).Thrown)
		assert.Equal(t, "RemoteResourceNotFoundException", driver.Do(jvm.Order{Op: "index", Segment: s, Index: "OFFSET"}).Thrown)
	})
	t.Run("a missing segment is not taken for one without aborts", func(t *testing.T) {
		assert.Equal(t, failure, driver.Do(jvm.Order{Op: "index", Segment: s, Index: "TRANSACTION"}).Thrown)
	})
	t.Run("close ends the daemon", func(t *testing.T) {
		require.NoError(t, driver.Do(jvm.Order{Op: "close"}).Err())
		assert.False(t, servers.Alive(driver.Daemons()[0]))
		assert.ErrorContains(t, driver.Copy(s.Again()), "the plugin is closed")
	})
	assert.NotContains(t, driver.Log(), servers.SecretKey)
}

func TestStartUpNamesAWrongSetting(t *testing.T) {
	t.Parallel()
	store, driver := rig.NewStore(t, rig.Fake), jvm.Start(t, jvm.Options{})
	missing := filepath.Join(t.TempDir(), "missing")
	for key, value := range map[string]string{
		"chunk.size":              "big",
		"storage.s3.endpoint.url": "localhost:9000",
		"segment.format":          "iceberg",
		"yarder.binary":           missing,
		"encryption.key.pairs.k1.private.key.file": missing,
	} {
		err := driver.Configure(store.Settings(t, rig.Forms(t)["encrypted"], map[string]string{key: value}))
		assert.ErrorContains(t, err, "KafkaException: Yarder cannot start")
		assert.ErrorContains(t, err, "rsm.config."+key)
	}
	assert.Empty(t, driver.Daemons())

	require.NoError(t, driver.Configure(store.Settings(t, map[string]string{"chunk.sise": "5"})))
	rig.AwaitLines(t, driver.Process, 1, "WARN ", "chunk.sise", "chunk.size")
}

func TestAStoreThatIsDownDoesNotStopStartUp(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Fake)
	off := store.Proxy.Add(faultproxy.Reset)
	driver := start(t, jvm.Options{}, store.Settings(t))
	s := jvm.NewSegment(t, 1000)
	done := driver.Go(copyOf(s))
	rig.AwaitLines(t, driver.Process, 2, "WARN retrying", "segment="+s.ID)
	off()
	require.NoError(t, rig.Await(t, done).Err())
}

func TestAMaskedPrefixStaysOutOfTheLog(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Fake)
	store.Proxy.Add(faultproxy.When(faultproxy.KeyHas(".indexes"), faultproxy.Status(403, "AccessDenied")))
	driver := start(t, jvm.Options{}, store.Settings(t, map[string]string{"key.prefix": "tenant-4711/", "key.prefix.mask": "true"}))
	err := driver.Copy(jvm.NewSegment(t, 1000))
	require.ErrorContains(t, err, ".indexes")
	assert.NotContains(t, err.Error()+driver.Log(), "tenant-4711")
	assert.NotEmpty(t, store.Proxy.Seen(faultproxy.KeyHas("tenant-4711/orders-")))
}

func TestACopyLogsEachStepBeforeItIsTaken(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Seaweed)
	driver := start(t, jvm.Options{}, store.Settings(t, map[string]string{"yarder.upload.concurrency": "1"}))
	s := jvm.NewSegment(t, threeParts)
	steps := []struct {
		at   faultproxy.Match
		want []string
	}{
		{faultproxy.Is(faultproxy.Create), []string{"creating the upload", ".log"}},
		{faultproxy.PartNumber(1), []string{"sending a part part=1 size=8388608 upload="}},
		{faultproxy.PartNumber(3), []string{"sending a part part=3 size=1048576 upload="}},
		{faultproxy.Is(faultproxy.Complete), []string{"completing the upload upload=", "parts=3"}},
		{faultproxy.KeyHas(".indexes"), []string{"sending the object", ".indexes"}},
		{faultproxy.KeyHas(".rsm-manifest"), []string{"sending the object", ".rsm-manifest"}},
	}
	var gates []*faultproxy.Gate
	for _, step := range steps {
		gate := faultproxy.NewGate()
		gates = append(gates, gate)
		store.Proxy.Add(faultproxy.When(step.at, gate.Hold))
	}

	done := driver.Go(copyOf(s))
	for i, step := range steps {
		rig.Await(t, gates[i].Reached)
		rig.Eventually(t, func(c *assert.CollectT) {
			lines := rig.Lines(driver.Process, "DEBUG ", "segment="+s.ID)
			require.NotEmpty(c, lines)
			for _, text := range step.want {
				assert.Contains(c, lines[len(lines)-1], text)
			}
		})
		if i == 2 {
			rig.AwaitLines(t, driver.Process, 1, "INFO copy in progress", "object=log", "3: 1048576/1048576 bytes")
		}
		gates[i].Open()
	}
	require.NoError(t, rig.Await(t, done).Err())

	var copyLines []string
	for _, line := range rig.Lines(driver.Process) {
		if !strings.Contains(line, "daemon ready") {
			assert.True(t, strings.HasSuffix(line, " segment="+s.ID+" partition=orders-3"), line)
		}
		if strings.HasPrefix(line, "INFO copy") && !strings.Contains(line, "in progress") {
			copyLines = append(copyLines, strings.Join(strings.Fields(line)[2:4], " "))
		}
	}
	require.Len(t, copyLines, 5)
	assert.Equal(t, []string{"started offsets=100-199", "phase phase=log", "phase phase=indexes", "phase phase=manifest"}, copyLines[:4])
	assert.Contains(t, copyLines[4], "finished")
}

func TestKafkaMayMoveASegmentsFilesDuringACopy(t *testing.T) {
	t.Parallel()
	for _, form := range []string{"plain", "compressed and encrypted"} {
		store := rig.NewStore(t, rig.Seaweed)
		driver := start(t, jvm.Options{}, store.Settings(t, rig.Forms(t)[form], map[string]string{"yarder.upload.concurrency": "1"}))
		// during copies a segment, and calls change while a request that matches is held up.
		during := func(t *testing.T, s *jvm.Segment, at faultproxy.Match, change func()) error {
			gate := faultproxy.NewGate()
			defer store.Proxy.Add(faultproxy.When(at, gate.Hold))()
			done := driver.Go(copyOf(s))
			rig.Await(t, gate.Reached)
			change()
			gate.Open()
			return rig.Await(t, done).Err()
		}
		for _, ending := range []string{".log", ".timeindex"} {
			t.Run(form+": truncated "+ending, func(t *testing.T) {
				s := jvm.NewSegment(t, threeParts)
				err := during(t, s, faultproxy.KeyHas(".log"), func() { require.NoError(t, os.Truncate(s.Base+ending, 10)) })
				require.ErrorContains(t, err, failure)
				requireClosedOnce(t, driver, s, "ERROR copy failed phase=log")
				assert.Empty(t, store.Proxy.Seen(faultproxy.KeyHas(s.ID+".rsm-manifest")))
				store.AwaitNoUploads(t)
			})
		}
		t.Run(form+": renamed and unlinked", func(t *testing.T) {
			s := jvm.NewSegment(t, threeParts)
			kept := *s
			kept.Base = filepath.Join(t.TempDir(), "kept")
			require.NoError(t, during(t, s, faultproxy.KeyHas(".log"), func() {
				for _, ending := range jvm.Indexes {
					require.NoError(t, os.Rename(s.Base+ending, kept.Base+ending))
				}
				require.NoError(t, os.WriteFile(kept.Base+".log", s.File(t, ".log"), 0o600))
				require.NoError(t, os.Remove(s.Base+".log"))
			}))
			driver.Verify(t, &kept)
		})
	}
}
