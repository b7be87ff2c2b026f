// Package rig gives a test the servers that it needs, and stops them when the test ends.
//
// A suite's TestMain calls Main. A first test of the broker then looks like this:
//
//	func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin) }
//
//	func TestSomething(t *testing.T) {
//		store := rig.NewStore(t, rig.Fake)
//		broker := rig.Serve(t, "--store", store.StoreURL(store.Proxy.URL, "kafka"))
//		store.Proxy.Add(faultproxy.Status(503, "SlowDown"))
//		// Point a Kafka client at broker.Address, and wait for the outcome with rig.Eventually.
//	}
//
// S3 servers and one PostgreSQL server are shared by the tests of a package, because they are slow to start. Each test gets
// its own bucket, fault proxy, database and brokers, so tests can run in parallel without seeing each other's data or faults.
//
// The package servers starts the processes, and knows nothing of tests. needs.go explains which tests `make test` runs.
package rig

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/yarder-project/yarder/test/servers"
)

// shared holds the functions that stop the shared servers.
var shared struct {
	sync.Mutex
	stops []func()
}

// Main runs the prepare steps, then the package's tests, and then stops the servers that the tests shared.
func Main(m *testing.M, prepare ...func() error) {
	for _, step := range prepare {
		if err := step(); err != nil {
			panic(err)
		}
	}
	servers.Isolate()
	left, err := selectLeftTests()
	if err != nil {
		panic(err)
	}

	status := m.Run()
	for _, stop := range slices.Backward(shared.stops) {
		stop()
	}
	if missed := neverAsked(left); status == 0 && len(missed) > 0 {
		panic(fmt.Sprintf("`make test` left %q, which did not run now: a test needs the same name in each run", missed))
	}
}

// Parallel is a step for Main that runs up to n tests at once, whatever -parallel says. It suits a suite whose tests mostly wait.
func Parallel(n int) func() error {
	return func() error {
		// The command line is parsed first, because it would otherwise be parsed later and replace the number.
		flag.Parse()
		return flag.Set("test.parallel", strconv.Itoa(n))
	}
}

// AtExit has Main call stop after the last test. Like deferred calls, the functions run in reverse order.
func AtExit(stop func()) {
	shared.Lock()
	defer shared.Unlock()
	shared.stops = append(shared.stops, stop)
}
