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

func storeFaults() map[string]proxy.Fault {
	writes, reads := proxy.Is(proxy.Put, proxy.Part), proxy.Is(proxy.Get)
	faults := map[string]proxy.Fault{
		"500": proxy.Status(http.StatusInternalServerError, "InternalError"), "503": proxy.Status(http.StatusServiceUnavailable, "SlowDown"),
		"403": proxy.Status(http.StatusForbidden, "AccessDenied"), "reset": proxy.Reset, "lost replies": proxy.LoseReply, "silence": proxy.NeverAnswer,
		"delay": proxy.Delay(700 * time.Millisecond), "vanished uploads": proxy.When(proxy.Is(proxy.Part, proxy.Complete), proxy.Vanish),
		"reset in a body": proxy.When(writes, proxy.ResetMidBody), "a flipped byte": proxy.When(writes, proxy.FlipRequestByte),
		"short answers": proxy.When(reads, proxy.CutShort), "stalled answers": proxy.When(reads, proxy.StallMidReply),
	}
	maps.Copy(faults, proxy.Quirks())
	return faults
}

// A nemesis troubles the brokers, the database, the store and more side by side, each with one fault at a time.
type nemesis struct {
	*testing.T
	*rig.Cluster
	database *pair
	mu       sync.Mutex
	counts   map[string]int
}

// A fault lasts as long as it takes to return. It is given a time and a broker to use.
type fault func(time.Duration, *servers.Yarder)

func (n *nemesis) run(ctx context.Context, seed uint64) {
	restart := func(stop func(*servers.Yarder)) fault {
		return func(d time.Duration, y *servers.Yarder) {
			select {
			case <-y.Ended():
				n.Errorf("a broker ended by itself:\n%s", y.Tail(20))
			default:
			}
			stop(y)
			time.Sleep(d / 2)
			assert.NoError(n, y.Launch())
		}
	}
	brokers := map[string]fault{
		"broker killed":  restart(func(y *servers.Yarder) { y.Kill() }),
		"broker drained": restart(func(y *servers.Yarder) { y.Stop(giveUp) }),
		"broker paused": func(d time.Duration, y *servers.Yarder) {
			y.Signal(syscall.SIGSTOP)
			time.Sleep(2 * d)
			y.Signal(syscall.SIGCONT)
		},
	}
	copies := map[string]fault{"catalog's copy started": n.serveCopy}
	clients := map[string]fault{"clients stalled": func(d time.Duration, y *servers.Yarder) { n.stallClients(ctx, d, y) }}
	store := map[string]fault{}
	for name, f := range storeFaults() {
		store["store: "+name] = func(d time.Duration, _ *servers.Yarder) {
			defer n.Store.Proxy.Add(f)()
			time.Sleep(d)
		}
	}
	var all sync.WaitGroup
	all.Go(func() { n.deal(ctx, rand.New(rand.NewPCG(seed, 101)), brokers, 5*time.Second) })
	all.Go(func() { n.deal(ctx, rand.New(rand.NewPCG(seed, 102)), n.database.faults(), 18*time.Second) })
	all.Go(func() { n.deal(ctx, rand.New(rand.NewPCG(seed, 103)), store, 3*time.Second) })
	all.Go(func() { n.deal(ctx, rand.New(rand.NewPCG(seed, 104)), clients, 15*time.Second) })
	all.Go(func() { n.deal(ctx, rand.New(rand.NewPCG(seed, 105)), copies, time.Minute) })
	all.Wait()
}

// deal goes through a shuffled deck again and again, with calms of up to so long.
func (n *nemesis) deal(ctx context.Context, random *rand.Rand, faults map[string]fault, calm time.Duration) {
	for deck := slices.Sorted(maps.Keys(faults)); ; {
		random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		for _, name := range deck {
			if deadline.Sleep(ctx, time.Duration(random.Int64N(int64(min(calm, *each/5))))) != nil {
				return
			}
			faults[name](300*time.Millisecond+time.Duration(random.Int64N(int64(4*time.Second))), n.Brokers[random.IntN(len(n.Brokers))])
			n.mu.Lock()
			n.counts[name]++
			n.mu.Unlock()
		}
	}
}
