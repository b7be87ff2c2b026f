package plugin_test

import (
	"encoding/base64"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
)

// chaos gives each segment its own mix of faults. What happens to the nth try
// of a request depends on the seed and the segment's id, not on timing.
func chaos(seed uint64) faultproxy.Fault {
	usesUpload := func(r faultproxy.Request) bool { return r.UploadID != "" && r.Op != faultproxy.Abort }
	vanish := faultproxy.When(usesUpload, faultproxy.Vanish)
	faults := []faultproxy.Fault{
		vanish, vanish, vanish, faultproxy.Reset, faultproxy.LoseReply, faultproxy.ResetMidBody, faultproxy.NeverAnswer,
		faultproxy.Status(500, "InternalError"), faultproxy.Status(503, "SlowDown"), faultproxy.Status(403, "AccessDenied"),
		faultproxy.When(faultproxy.Is(faultproxy.Get), faultproxy.CutShort),
		faultproxy.When(faultproxy.Is(faultproxy.Part), faultproxy.FlipRequestByte),
		faultproxy.When(faultproxy.Is(faultproxy.Complete), faultproxy.Status(200, "InternalError")),
	}

	// random returns a generator that depends only on the seed and its arguments.
	random := func(about ...any) *rand.Rand {
		hash := fnv.New64()
		_, _ = fmt.Fprintln(hash, about...)
		return rand.New(rand.NewPCG(seed, hash.Sum64()))
	}

	var tries sync.Map
	return func(c *faultproxy.Call) {
		// Each segment has a rate of faults, and three kinds of them.
		segmentName := c.Key[strings.LastIndex(c.Key, "/")+1 : max(0, strings.LastIndex(c.Key, "."))]
		mix := random(segmentName)
		rate := []float64{0.02, 0.1, 0.1, 0.4}[mix.IntN(4)]
		kinds := mix.Perm(len(faults))[:3]

		count, _ := tries.LoadOrStore(fmt.Sprint(c.Op, c.Key, c.Part), new(atomic.Int64))
		try := count.(*atomic.Int64).Add(1)
		dice := random(c.Op, c.Key, c.Part, try)
		if dice.Float64() < rate {
			faults[kinds[dice.IntN(len(kinds))]](c)
		} else {
			c.Next()
		}
	}
}

func TestAThousandCopiesUnderRandomFaultsEachEndInAVerdict(t *testing.T) {
	t.Parallel()
	const copies, seed = 1000, 1
	store := rig.NewStore(t, rig.Seaweed)
	driver := start(t, jvm.Options{}, store.Settings(t, rig.Forms(t)["encrypted"], map[string]string{
		"storage.s3.multipart.upload.part.size": "5242880",
		"yarder.request.idle.timeout.ms":        "2000",
		"yarder.copy.timeout.ms":                "60000",
	}))
	sources := []*jvm.Segment{jvm.NewSegment(t, 5*mib+1000)}
	for size := int64(1); len(sources) < 8; size *= 7 {
		sources = append(sources, jvm.NewSegment(t, size))
	}
	requireTiers(t, driver, sources[1])
	jvmFiles := len(openFiles(t, driver.PID()))
	stopFaults := store.Proxy.Add(chaos(seed))

	var callers errgroup.Group
	callers.SetLimit(24)
	var succeeded, readBack atomic.Int64
	segments := make([]*jvm.Segment, copies) // A segment is set to nil once it has been read back.
	replies := make([]jvm.Reply, copies)
	for i := range copies {
		s := sources[i%len(sources)].Again()
		s.ID = base64.RawURLEncoding.EncodeToString(storetest.Random(seed+uint64(i), 16))
		s.TopicID = "AAAAAAAAAAAAAAAAAAAABw"
		segments[i] = s
		// Daemons are killed early, so that the last one has time to leak.
		if i == 100 || i == 250 {
			require.NoError(t, driver.SignalDaemon(syscall.SIGKILL))
		}
		log := s.File(t, ".log")
		callers.Go(func() error {
			replies[i] = driver.Do(copyOf(s))
			if replies[i].Thrown != "" {
				return nil
			}
			succeeded.Add(1)
			if got, err := driver.ReadAll(fetchOf(s)); err == nil {
				readBack.Add(1)
				segments[i] = nil
				assert.True(t, slices.Equal(log, got), "segment %s differs", s.ID)
			}
			return nil
		})
	}
	require.NoError(t, callers.Wait())
	stopFaults()

	for i, reply := range replies {
		require.Contains(t, []string{"", failure}, reply.Thrown, reply.Message)
		if reply.Err() == nil && segments[i] != nil {
			driver.Verify(t, segments[i])
		}
	}

	restarts := len(rig.Lines(driver.Process, "restarting the upload"))
	retries := len(rig.Lines(driver.Process, "WARN retrying"))
	t.Logf("%d copies succeeded and %d were read back under faults, with %d retries and %d restarts",
		succeeded.Load(), readBack.Load(), retries, restarts)
	assert.Greater(t, succeeded.Load(), int64(copies*0.85))
	assert.Positive(t, restarts)
	assert.Len(t, rig.Lines(driver.Process, "INFO copy started"), copies+1)
	assert.Len(t, rig.Closings(driver.Process, "copy"), copies+1)
	assert.Len(t, rig.Lines(driver.Process, "INFO copy finished"), int(succeeded.Load())+1)
	store.AwaitNoUploads(t)
	requireNoLeaks(t, driver, jvmFiles)
}

var (
	// A goroutine's dump ends with the function that started it.
	startedBy = regexp.MustCompile(`created by (\S+)`)
	// These run for as long as the daemon does, or keep its idle connections.
	longLived = regexp.MustCompile(`^(runtime\.|net/http\.\(\*Transport\)|os/signal\.)`)
)

// requireNoLeaks checks the open files of the JVM and the daemon, and the daemon's goroutines.
func requireNoLeaks(t *testing.T, driver *jvm.Driver, jvmFiles int) {
	daemons := driver.Daemons()
	rig.Eventually(t, func(c *assert.CollectT) {
		// The JVM may be in the middle of a ping, which takes a few more.
		assert.LessOrEqual(c, len(openFiles(t, driver.PID())), jvmFiles+4, "files open in the JVM")
		files := openFiles(t, daemons[len(daemons)-1])
		assert.NotContains(c, strings.Join(files, " "), "00000000000000000100")
		assert.Less(c, len(files), 100, "files open in the daemon")
	})

	// On SIGQUIT, Go dumps its goroutines to standard error, and so to the JVM's log.
	require.NoError(t, driver.SignalDaemon(syscall.SIGQUIT))
	rig.AwaitLines(t, driver.Process, len(daemons)+1, "daemon ready")
	var others []string
	for _, match := range startedBy.FindAllStringSubmatch(driver.Log(), -1) {
		if !longLived.MatchString(match[1]) {
			others = append(others, match[1])
		}
	}
	assert.NotEmpty(t, others, "the daemon dumped no goroutines")
	assert.LessOrEqual(t, len(others), 8, "goroutines: %v", others)
}

func openFiles(t *testing.T, pid int) (targets []string) {
	if runtime.GOOS != "linux" {
		return nil
	}
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		if target, err := os.Readlink(dir + entry.Name()); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}
