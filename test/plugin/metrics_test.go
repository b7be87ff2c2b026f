package plugin_test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

const (
	managerBean = "aiven.kafka.server.tieredstorage:type=remote-storage-manager-metrics"
	s3Bean      = "aiven.kafka.server.tieredstorage.s3:type=s3-client-metrics"
)

func TestTheMBeansHaveAivensNamesAndMeanings(t *testing.T) {
	t.Parallel()
	s := jvm.NewSegment(t, 100_000)
	var drivers []*jvm.Driver
	for _, opts := range []jvm.Options{{Aiven: true}, {}} {
		driver := start(t, opts, directory(t, t.TempDir()), map[string]string{"chunk.size": "65536", "metrics.recording.level": "DEBUG"})
		require.NoError(t, driver.Copy(s))
		for _, order := range []jvm.Order{
			{Op: "fetch", Segment: s, Start: 1000},
			{Op: "fetch", Segment: s, Start: 10, End: new(int64(19))},
		} {
			_, err := driver.ReadAll(order)
			require.NoError(t, err)
		}
		require.NoError(t, driver.Do(jvm.Order{Op: "delete", Segment: s}).Err())
		drivers = append(drivers, driver)
	}

	aiven, yarder := drivers[0], drivers[1]
	want := aiven.Beans(managerBean + ",*")
	require.Len(t, want, 12)
	rig.Eventually(t, func(c *assert.CollectT) {
		got := yarder.Beans(managerBean + ",*")
		for bean, attributes := range want {
			for name := range attributes {
				assert.Contains(c, got[bean], name, bean)
			}
			for _, name := range []string{
				"object-upload-total", "segment-delete-total", "segment-delete-bytes-total", "segment-fetch-requested-bytes-total",
			} {
				assert.Equal(c, attributes[name], got[bean][name], "%s of %s", name, bean)
			}
		}
		const log = "aiven.kafka.server.tieredstorage:object-type=log,type=remote-storage-manager-metrics"
		assert.Equal(c, "100000.0", got[log]["object-upload-bytes-total"])
	})
}

func TestTheDaemonShowsWhatIsInFlightAndItsVerdicts(t *testing.T) {
	t.Parallel()
	store, address := rig.NewStore(t, rig.Seaweed), fmt.Sprint("127.0.0.1:", servers.FreePort())
	driver := start(t, jvm.Options{}, store.Settings(t, map[string]string{
		"yarder.http.address": address,
		"key.prefix":          "tenant-4711/",
		"key.prefix.mask":     "true",
	}))
	shows := func(path, pattern string) {
		rig.Eventually(t, func(c *assert.CollectT) {
			status, body, err := servers.Get(t.Context(), address, path)
			require.NoError(c, err)
			assert.Equal(c, 200, status)
			assert.Regexp(c, pattern, body)
			assert.NotContains(c, body, "tenant-4711")
		})
	}

	gate, s := faultproxy.NewGate(), jvm.NewSegment(t, threeParts)
	store.Proxy.Add(
		once(faultproxy.PartNumber(2), faultproxy.Status(503, "SlowDown")),
		faultproxy.When(faultproxy.Is(faultproxy.Complete), gate.Hold))
	done := driver.Go(copyOf(s))
	shows("/status", s.ID+`.log",\s+"step": "completing the upload"`)
	gate.Open()
	require.NoError(t, rig.Await(t, done).Err())

	off := store.Proxy.Add(faultproxy.Status(403, "AccessDenied"))
	require.Error(t, driver.Copy(s.Again()))
	shows("/readyz", "^ready\nthe store has been failing.*AccessDenied")
	shows("/status", `(?s)"op": "copy".*"error": "[^\n]*403.*"segment": "`+s.ID)
	shows("/metrics", `(?s)count\{op="copy",outcome="failure"\} 1\n.*count\{op="copy",outcome="success"\} 1\n`)
	off()

	// The MBeans keep their counts when the daemon is replaced.
	counted := func(c *assert.CollectT) {
		bean := driver.Beans(s3Bean)[s3Bean]
		assert.Len(c, bean, 42)
		assert.Equal(c, "4.0", bean["upload-part-requests-total"])
		assert.Equal(c, "1.0", bean["throttling-errors-total"])
		assert.Equal(c, "0.0", bean["server-errors-total"])
	}
	rig.Eventually(t, counted)
	require.NoError(t, driver.SignalDaemon(syscall.SIGKILL))
	rig.AwaitLines(t, driver.Process, 2, "daemon ready")
	shows("/healthz", "ok")
	rig.Eventually(t, counted)

	second := jvm.Start(t, jvm.Options{})
	err := second.Configure(store.Settings(t, map[string]string{"yarder.http.address": address}))
	assert.ErrorContains(t, err, "rsm.config.yarder.http.address")

	require.NoError(t, driver.Do(jvm.Order{Op: "close"}).Err())
	assert.Empty(t, driver.Beans("aiven.*:*"))
}
