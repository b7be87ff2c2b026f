package plugin_test

import (
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// On SIGABRT the Go runtime dies as it does of a panic that nothing recovers.
var signals = map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP, "crashing": syscall.SIGABRT}

func TestTheDaemonIsReplacedInMidCall(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Fake)
	driver := start(t, jvm.Options{}, store.Settings(t, map[string]string{"yarder.daemon.timeout.ms": "3000"}))
	s := jvm.NewSegment(t, threeParts)
	for name, signal := range signals {
		// signalDuring makes a call, and signals the daemon while a request that matches is held up.
		signalDuring := func(t *testing.T, at faultproxy.Match, order jvm.Order) jvm.Reply {
			gate := faultproxy.NewGate()
			defer store.Proxy.Add(faultproxy.When(at, gate.Hold))()
			done := driver.Go(order)
			rig.Await(t, gate.Reached)
			require.NoError(t, driver.SignalDaemon(signal))
			gate.Open()
			return rig.Await(t, done)
		}
		t.Run(name+" in a copy", func(t *testing.T) {
			s = s.Again()
			assert.Equal(t, failure, signalDuring(t, faultproxy.PartNumber(2), copyOf(s)).Thrown)
			requireClosedOnce(t, driver, s, "ERROR copy failed phase=log", "the daemon")
			store.AwaitNoUploads(t)
			s = requireTiers(t, driver, s)
		})
		t.Run(name+" in a read", func(t *testing.T) {
			stream := driver.Do(fetchOf(s))
			head, reply := driver.Read(stream, mib+7, jvm.Fault{})
			require.NoError(t, reply.Err())
			require.NoError(t, driver.SignalDaemon(signal))
			tail, reply := driver.Read(stream, 1<<30, jvm.Fault{})
			require.NoError(t, reply.Err())
			assert.True(t, slices.Equal(s.File(t, ".log"), append(head, tail...)), "the stream has a gap")
		})
		t.Run(name+" in a delete", func(t *testing.T) {
			require.NoError(t, signalDuring(t, faultproxy.Is(faultproxy.Delete), jvm.Order{Op: "delete", Segment: s}).Err())
			assert.Empty(t, store.Objects(t, faultproxy.KeyHas(s.ID)))
		})
	}

	daemons := driver.Daemons()
	assert.False(t, slices.ContainsFunc(daemons[:len(daemons)-1], servers.Alive), "a replaced daemon lives on")
	assert.NotEmpty(t, rig.Lines(driver.Process, "WARN daemon: SIGABRT"), "the crash is not in the broker's log")
}

func TestTheSupervisorOutlivesErrors(t *testing.T) {
	t.Parallel()
	agent := jvm.NewAgent(t)
	driver := start(t, jvm.Options{JVM: []string{agent.Option}}, directory(t, t.TempDir()))
	methods := []string{"Supervisor.watch", "Supervisor.replace", "Launcher.launch", "Daemon.awaitReady", "Daemon.kill", "Log.relay"}
	for _, method := range methods {
		agent.Throw(t, "OutOfMemoryError", method, 1)
		require.NoError(t, driver.SignalDaemon(syscall.SIGKILL))
		requireTiers(t, driver, jvm.NewSegment(t, 1000))
		assert.Contains(t, driver.Log(), "sabotage: OutOfMemoryError in "+method)
	}
}

func TestACallEndsAtItsDeadline(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Fake)
	s := requireTiers(t, start(t, jvm.Options{}, store.Settings(t)), jvm.NewSegment(t, threeParts))
	driver := start(t, jvm.Options{}, store.Settings(t, map[string]string{
		"yarder.copy.timeout.ms":   "3000",
		"yarder.fetch.timeout.ms":  "1000",
		"yarder.delete.timeout.ms": "1000",
	}))

	off := store.Proxy.Add(faultproxy.When(faultproxy.Is(faultproxy.Part, faultproxy.Get, faultproxy.Delete), faultproxy.NeverAnswer))
	again := s.Again()
	assert.ErrorContains(t, driver.Copy(again), failure)
	requireClosedOnce(t, driver, again, "ERROR copy failed phase=log", "yarder.copy.timeout.ms")
	assert.Equal(t, failure, driver.Do(fetchOf(s)).Thrown)
	assert.Equal(t, failure, driver.Do(jvm.Order{Op: "delete", Segment: s}).Thrown)

	off()
	store.AwaitNoUploads(t)
	rig.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, store.Objects(t), "the failed delete is never finished") })
}

func TestAKilledBrokerLeavesNoDaemonAndNoUpload(t *testing.T) {
	t.Parallel()
	for name, daemonToo := range map[string]bool{"the JVM alone": false, "the JVM and its daemon": true} {
		for step, at := range map[string]faultproxy.Match{"a part": faultproxy.PartNumber(2), "create": faultproxy.Is(faultproxy.Create)} {
			t.Run(name+" during "+step, func(t *testing.T) {
				store := rig.NewStore(t, rig.Fake)
				settings := store.Settings(t)
				driver := start(t, jvm.Options{}, settings)

				// The store carries out the request but never answers, and refuses aborts, so that an upload is left behind.
				reached := make(chan struct{}, 1)
				hang := faultproxy.When(faultproxy.First(1, at), func(c *faultproxy.Call) {
					c.Fetch()
					reached <- struct{}{}
					faultproxy.NeverAnswer(c)
				})
				refuseAborts := faultproxy.When(faultproxy.Is(faultproxy.Abort), faultproxy.Status(503, "SlowDown"))
				off := store.Proxy.Add(hang, refuseAborts)
				driver.Go(copyOf(jvm.NewSegment(t, threeParts)))
				rig.Await(t, reached)

				if daemonToo {
					// The JVM is frozen first, so that it cannot replace the daemon.
					require.NoError(t, syscall.Kill(driver.PID(), syscall.SIGSTOP))
					require.NoError(t, driver.SignalDaemon(syscall.SIGKILL))
				}
				driver.Kill()
				require.True(t, driver.AwaitDaemons(rig.Patience))
				uploads, err := store.Uploads(t.Context())
				require.NoError(t, err)
				require.Len(t, uploads, 1)

				start(t, jvm.Options{}, settings)
				off()
				store.AwaitNoUploads(t)
			})
		}
	}
}

func TestAKilledBrokerLeavesNoFrozenDaemon(t *testing.T) {
	t.Parallel()
	driver := start(t, jvm.Options{}, directory(t, t.TempDir()))
	require.NoError(t, driver.SignalDaemon(syscall.SIGSTOP))
	driver.Kill()
	if !assert.True(t, driver.AwaitDaemons(rig.Patience/8)) {
		require.NoError(t, driver.SignalDaemon(syscall.SIGKILL))
	}
}
