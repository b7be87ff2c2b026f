package plugin_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
)

// A trial makes one kind of call under a fault, and requires that it either succeeds or throws what Kafka expects.
type trial func(t *testing.T, fault jvm.Fault) jvm.Reply

// trials returns a trial of each method of the plugin and of its streams. A copy
// that is logged at all must be closed exactly once, unless no method can be entered any more.
func trials(t *testing.T, driver *jvm.Driver) map[string]trial {
	s := requireTiers(t, driver, jvm.NewSegment(t, 300_000))
	log := s.File(t, ".log")
	call := func(t *testing.T, order jvm.Order, fault jvm.Fault) jvm.Reply {
		order.Fault = fault
		reply := driver.Do(order)
		require.Contains(t, []string{"", failure}, reply.Thrown, "%+v: %+v", fault, reply)
		return reply
	}
	open := func(order jvm.Order, want []byte) trial {
		return func(t *testing.T, fault jvm.Fault) jvm.Reply {
			stream := call(t, order, fault)
			if stream.Err() == nil {
				got, reply := driver.Read(stream, 1<<30, jvm.Fault{})
				require.NoError(t, reply.Err())
				require.Equal(t, want, got)
			}
			return stream
		}
	}
	return map[string]trial{
		"copy": func(t *testing.T, fault jvm.Fault) jvm.Reply {
			again := s.Again()
			reply := call(t, copyOf(again), fault)
			logged := reply.Err() == nil || len(rig.Lines(driver.Process, "copy started", again.ID)) > 0
			if fault.Times <= 1 && logged {
				want := "copy finished"
				if reply.Err() != nil {
					want = "copy failed"
				}
				requireClosedOnce(t, driver, again, want)
			}
			return reply
		},
		"delete": func(t *testing.T, fault jvm.Fault) jvm.Reply {
			return call(t, jvm.Order{Op: "delete", Segment: s.Again()}, fault)
		},
		"fetch": open(fetchOf(s), log),
		"index": open(jvm.Order{Op: "index", Segment: s, Index: "TRANSACTION"}, s.File(t, ".txnindex")),
		"read": func(t *testing.T, fault jvm.Fault) jvm.Reply {
			stream := call(t, fetchOf(s), jvm.Fault{})
			got, reply := driver.Read(stream, 1<<30, fault)
			if reply.Err() == nil {
				require.Equal(t, log, got)
				return reply
			}
			require.Contains(t, []string{"IOException", "Failure"}, reply.Thrown, "%+v: %+v", fault, reply)
			_, later := driver.Read(stream, 1, jvm.Fault{})
			require.Error(t, later.Err(), "a broken stream went on, or seemed to end")
			return reply
		},
		"close a stream": func(t *testing.T, fault jvm.Fault) jvm.Reply {
			stream := call(t, fetchOf(s), jvm.Fault{})
			return call(t, jvm.Order{Op: "closeStream", Target: stream.ID}, fault)
		},
	}
}

func TestAnErrorInAnyMethodEndsInAVerdict(t *testing.T) {
	t.Parallel()
	agent := jvm.NewAgent(t)
	driver := start(t, jvm.Options{JVM: []string{agent.Option}}, directory(t, t.TempDir()))
	for name, try := range trials(t, driver) {
		t.Run(name, func(t *testing.T) {
			// The Error is thrown in each method that the call enters, in turn: first once, and then also in all that handles it.
			for _, times := range []int{1, 1000} {
				methods := map[string]bool{}
				for skip := 0; ; skip++ {
					reply := try(t, jvm.Fault{Error: jvm.Errors[skip%len(jvm.Errors)], Skip: skip, Times: times})
					if reply.ThrownIn == "" {
						require.NoError(t, reply.Err())
						break
					}
					methods[reply.ThrownIn] = true
				}
				assert.Greater(t, len(methods), 3)
			}
		})
	}
	requireTiers(t, driver, jvm.NewSegment(t, 1000))
}

func TestAFullHeapEndsInAVerdict(t *testing.T) {
	t.Parallel()
	driver := start(t, jvm.Options{JVM: []string{"-Xmx24m", "-XX:-UseTLAB"}}, directory(t, t.TempDir()))
	all := trials(t, driver)
	// The heap stays full for a while, so that the plugin's own threads meet that too.
	all["delete"](t, jvm.Fault{FreeHeap: 1, FullMillis: 3000})
	for name, try := range all {
		t.Run(name, func(t *testing.T) {
			for _, free := range []int{1, 300, 2000, 12_000, 300_000} {
				try(t, jvm.Fault{FreeHeap: free})
			}
			require.NoError(t, try(t, jvm.Fault{}).Err())
		})
	}
	assert.NotEmpty(t, rig.Lines(driver.Process, "ERROR copy failed", "OutOfMemoryError"))
	assert.NotContains(t, driver.Log(), `Exception in thread "yarder-`)
}

func TestAFullStackEndsInAVerdict(t *testing.T) {
	t.Parallel()
	// With compiled code, a frame's size would change during the test.
	driver := start(t, jvm.Options{JVM: []string{"-Xint", "-Xss256k"}}, directory(t, t.TempDir()))
	for name, try := range trials(t, driver) {
		t.Run(name, func(t *testing.T) {
			for frames := 8; frames < 80; frames += 3 {
				try(t, jvm.Fault{FreeFrames: frames})
			}
			require.NoError(t, try(t, jvm.Fault{}).Err())
		})
	}
	assert.NotEmpty(t, rig.Lines(driver.Process, "ERROR copy failed", "StackOverflowError"))
}

func TestALoggerThatThrowsFailsNoCall(t *testing.T) {
	t.Parallel()
	agent := jvm.NewAgent(t)
	driver := start(t, jvm.Options{JVM: []string{agent.Option}}, directory(t, t.TempDir()))
	agent.BreakLogger(t, true)
	for name, try := range trials(t, driver) {
		assert.NoError(t, try(t, jvm.Fault{}).Err(), name)
	}
	assert.Contains(t, driver.Log(), "yarder (the logger failed): copy finished")
}

func TestAnInterruptedCallerGetsAVerdictAndKeepsItsFlag(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Fake)
	driver := start(t, jvm.Options{}, store.Settings(t))
	for name, try := range trials(t, driver) {
		assert.True(t, try(t, jvm.Fault{Interrupted: true}).Interrupted, name)
	}

	gate, s := faultproxy.NewGate(), jvm.NewSegment(t, threeParts)
	off := store.Proxy.Add(faultproxy.When(faultproxy.PartNumber(2), gate.Hold))
	done := driver.Go(copyOf(s))
	rig.Await(t, gate.Reached)
	driver.Do(jvm.Order{Op: "interrupt"})
	reply := rig.Await(t, done)
	assert.Equal(t, failure, reply.Thrown)
	assert.True(t, reply.Interrupted)
	requireClosedOnce(t, driver, s, "ERROR copy failed phase=log", "interrupted")
	store.AwaitNoUploads(t)
	off()
	requireTiers(t, driver, s)
}
