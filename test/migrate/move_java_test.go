package migrate_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// javaApplications are the compiled programs that use Kafka's own clients.
type javaApplications struct {
	classPath string
	dir       string
}

func compileJavaApplications(t *testing.T) javaApplications {
	t.Helper()
	jars, err := servers.StreamsJars(t.Context())
	require.NoError(t, err)
	libraries := filepath.Join(jars, "*")
	dir := t.TempDir()
	rig.Output(t, 0, exec.Command("javac", "-Xlint:all,-path", "-Werror", "-proc:none", "-d", dir, "-cp", libraries,
		"testdata/ReadToTheEnd.java", "../apps/testdata/CountByLastDigit.java"))
	return javaApplications{classPath: libraries + ":" + dir, dir: dir}
}

func (j javaApplications) command(args ...string) *exec.Cmd {
	options := []string{"-Xmx384m", "-Djava.io.tmpdir=" + j.dir, "-Dorg.slf4j.simpleLogger.showDateTime=true", "-cp", j.classPath}
	return exec.Command("java", slices.Concat(servers.QuickJVM, options, args)...)
}

// readToTheEnd runs a consumer of the group, and returns each record that it read as partition/offset.
func (j javaApplications) readToTheEnd(t *testing.T, brokers, group, topic, autoOffsetReset string) []string {
	t.Helper()
	stdout, _ := rig.Output(t, 0, j.command("ReadToTheEnd", brokers, group, topic, autoOffsetReset))
	return strings.Fields(stdout)
}

// The Streams application counts the values of "numbers" by their last digit, and writes each new count to "counts".
const (
	streamsGroup       = "digits"
	streamsChangelog   = "digits-KSTREAM-AGGREGATE-STATE-STORE-0000000002-changelog"
	streamsRepartition = "digits-KSTREAM-AGGREGATE-STATE-STORE-0000000002-repartition"
)

const streamsSettings = `
bootstrap.servers=%s
state.dir=%s
application.id=` + streamsGroup + `
processing.guarantee=exactly_once_v2

# Without a cache, every change of a count is written out.
statestore.cache.max.bytes=0
commit.interval.ms=500
# The default of 10 s can run out on a busy machine.
transaction.timeout.ms=60000
# Streams deletes what it has read of its repartition topic, so that the start of that log moves during the migration.
repartition.purge.interval.ms=5000
`

// startStreams runs the Streams application until it is stopped or the test ends.
func (j javaApplications) startStreams(t *testing.T, brokers string) *servers.Process {
	t.Helper()
	settings := filepath.Join(t.TempDir(), "streams.properties")
	require.NoError(t, os.WriteFile(settings, fmt.Appendf(nil, streamsSettings, brokers, filepath.Join(j.dir, "state")), 0o600))
	process, err := servers.Start(j.command("CountByLastDigit", settings), filepath.Join(t.TempDir(), "streams.log"))
	require.NoError(t, err)
	t.Cleanup(func() {
		process.Kill()
		if t.Failed() {
			t.Logf("the log of Streams at %s ends:\n%s", brokers, process.Tail(15))
		}
	})
	return process
}

// loseStateOfOneTask has that task rebuild its store from the changelog. The others go on from the offsets in their checkpoints.
func (j javaApplications) loseStateOfOneTask(t *testing.T) {
	t.Helper()
	task := filepath.Join(j.dir, "state", streamsGroup, "1_0")
	require.DirExists(t, task)
	require.NoError(t, os.RemoveAll(task))
}

// awaitCounts waits until the Streams application has committed this many counts.
func awaitCounts(t *testing.T, brokers string, count int) {
	t.Helper()
	consumer := connect(t, brokers, kgo.ConsumeTopics("counts"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer consumer.Close()
	ctx := rig.Patient(t)
	for count > 0 {
		require.NoError(t, ctx.Err(), "%d counts are missing", count)
		count -= consumer.PollFetches(ctx).NumRecords()
	}
}

// assertCountedOnce checks that each digit's count rose one step at a time, up to what the numbers below total give it.
func assertCountedOnce(t *testing.T, logs map[partition]partitionLog, total int) {
	t.Helper()
	want := map[string][]string{}
	for number := range total {
		digit := fmt.Sprint(number % 10)
		want[digit] = append(want[digit], fmt.Sprint(number/10+1))
	}
	got := map[string][]string{}
	for _, log := range logs {
		for _, offset := range log.committed.dataOffsets() {
			count := log.committed.records[offset]
			got[count.Key] = append(got[count.Key], count.Value)
		}
	}
	assert.Equal(t, want, got)
}
