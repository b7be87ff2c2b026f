package torture

import (
	"context"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/deadline"
	proxy "github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func proxyFaults() map[string]proxy.Fault {
	writes := proxy.Is(proxy.Put, proxy.Part)
	reads := proxy.Is(proxy.Get)
	faults := map[string]proxy.Fault{
		"500":              proxy.Status(http.StatusInternalServerError, "InternalError"),
		"503":              proxy.Status(http.StatusServiceUnavailable, "SlowDown"),
		"403":              proxy.Status(http.StatusForbidden, "AccessDenied"),
		"reset":            proxy.Reset,
		"lost replies":     proxy.LoseReply,
		"silence":          proxy.NeverAnswer,
		"delay":            proxy.Delay(700 * time.Millisecond),
		"vanished uploads": proxy.When(proxy.Is(proxy.Part, proxy.Complete), proxy.Vanish),
		"reset in a body":  proxy.When(writes, proxy.ResetMidBody),
		"a flipped byte":   proxy.When(writes, proxy.FlipRequestByte),
		"short answers":    proxy.When(reads, proxy.CutShort),
		"stalled answers":  proxy.When(reads, proxy.StallMidReply),
	}
	maps.Copy(faults, proxy.Quirks())
	return faults
}

// A nemesis injects faults, as in Jepsen. It has a family of faults for the brokers, the database, the store, slow clients,
// copies of the catalog and disasters. The families run side by side, and each has one fault going at a time.
type nemesis struct {
	*testing.T
	*rig.Cluster
	database *pair
	history  *History
	// mixesWALs has each broker change between --wal bucket and --wal catalog whenever it starts.
	mixesWALs bool
	// deployment is held by a disaster, and shared by the faults that use the brokers or the database.
	deployment sync.RWMutex

	mu sync.Mutex
	// counts says how often each fault has been injected.
	counts map[string]int
}

// A fault lasts until it returns. It is given a random duration and a random broker, and may use either.
type fault func(time.Duration, *servers.Yarder)

// A family is a set of faults that take turns.
type family struct {
	faults map[string]fault
	// Each fault comes after leastPause, and a random time of up to longestPause.
	leastPause, longestPause time.Duration
	// lock is held during each fault, unless it is nil.
	lock sync.Locker
}

// run injects faults until ctx ends.
func (n *nemesis) run(ctx context.Context, seed uint64) {
	stall := func(d time.Duration, broker *servers.Yarder) { n.stallClients(ctx, d, broker) }
	destroy := func(d time.Duration, _ *servers.Yarder) { n.destroyAndRestore(d) }
	// Each key selects the family's stream of random numbers. To change one is to change what every seed does.
	shared := n.deployment.RLocker()
	families := map[uint64]family{
		101: {faults: n.brokerFaults(), longestPause: 5 * time.Second, lock: shared},
		102: {faults: n.database.faults(), longestPause: 18 * time.Second, lock: shared},
		103: {faults: n.storeFaults(), longestPause: 3 * time.Second},
		104: {faults: map[string]fault{"clients stalled": stall}, longestPause: 15 * time.Second},
		105: {faults: map[string]fault{"catalog's copy started": n.serveCopy}, longestPause: time.Minute, lock: shared},
		106: {faults: map[string]fault{"all destroyed and restored": destroy}, leastPause: 30 * time.Second, longestPause: time.Minute,
			lock: &n.deployment},
	}
	var running sync.WaitGroup
	for stream, family := range families {
		running.Go(func() { n.inject(ctx, rand.New(rand.NewPCG(seed, stream)), family) })
	}
	running.Wait()
}

// launch starts a broker that has ended.
func (n *nemesis) launch(broker *servers.Yarder) {
	const inCatalog = "--wal=catalog"
	switch {
	case slices.Contains(broker.Flags, inCatalog):
		broker.Flags = slices.DeleteFunc(broker.Flags, func(flag string) bool { return flag == inCatalog })
	case n.mixesWALs:
		broker.Flags = append(broker.Flags, inCatalog)
	}
	assert.NoError(n, broker.Launch())
}

func (n *nemesis) brokerFaults() map[string]fault {
	restartAfter := func(stop func(*servers.Yarder)) fault {
		return func(d time.Duration, broker *servers.Yarder) {
			select {
			case <-broker.Ended():
				n.Errorf("a broker ended by itself:\n%s", broker.Tail(20))
			default:
			}
			stop(broker)
			time.Sleep(d / 2)
			n.launch(broker)
		}
	}
	return map[string]fault{
		"broker killed":  restartAfter(func(broker *servers.Yarder) { broker.Kill() }),
		"broker drained": restartAfter(func(broker *servers.Yarder) { broker.Stop(giveUp) }),
		"broker paused": func(d time.Duration, broker *servers.Yarder) {
			broker.Signal(syscall.SIGSTOP)
			time.Sleep(2 * d)
			broker.Signal(syscall.SIGCONT)
		},
	}
}

func (n *nemesis) storeFaults() map[string]fault {
	faults := map[string]fault{}
	for name, proxyFault := range proxyFaults() {
		faults["store: "+name] = func(d time.Duration, _ *servers.Yarder) {
			remove := n.Store.Proxy.Add(proxyFault)
			defer remove()
			time.Sleep(d)
		}
	}
	return faults
}

// inject goes through a family's faults again and again until ctx ends, in a new random order each time.
func (n *nemesis) inject(ctx context.Context, random *rand.Rand, family family) {
	upTo := func(limit time.Duration) time.Duration { return time.Duration(random.Int64N(int64(limit))) }
	// A short run gets shorter pauses, so that it has faults of every family.
	longestPause := min(family.longestPause, *each/5)
	names := slices.Sorted(maps.Keys(family.faults))
	for {
		random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		for _, name := range names {
			if err := deadline.Sleep(ctx, family.leastPause+upTo(longestPause)); err != nil {
				return
			}
			duration := 300*time.Millisecond + upTo(4*time.Second)
			broker := n.Brokers[random.IntN(len(n.Brokers))]
			family.injectOne(name, duration, broker)

			n.mu.Lock()
			n.counts[name]++
			n.mu.Unlock()
		}
	}
}

func (f family) injectOne(name string, duration time.Duration, broker *servers.Yarder) {
	if f.lock != nil {
		f.lock.Lock()
		defer f.lock.Unlock()
	}
	f.faults[name](duration, broker)
}
