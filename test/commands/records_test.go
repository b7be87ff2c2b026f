package commands_test

import (
	"encoding/json"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/tools/records"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestLinesComeBackWithTheirKeysAndHeaders(t *testing.T) {
	s := newShell(t)
	s.run("topic create prices -p 3")
	stdout, _ := s.feed(0, "a\t1\t2\r\nb\t\n\t3", `produce prices -p 2 --key-separator \t -H from=a=b --tombstones --compression zstd`)
	assert.Equal(t, "Produced 3 records to prices.\n", stdout)
	s.feed(0, "\n", "produce prices -p 2")

	const when = `\t20\S+Z\t`
	want := `^prices\t2\t0` + when + `a\t1\\t2\tfrom=a=b\n` +
		`prices\t2\t1` + when + `b\t\\N\tfrom=a=b\n` +
		`prices\t2\t2` + when + `\t3\tfrom=a=b\n` +
		`prices\t2\t3` + when + `\\N\t\n$`
	assert.Regexp(t, want, s.run("consume prices --verbose"))
}

func TestBinaryRecordsAreWholeInJSONAndEscapedForPeople(t *testing.T) {
	s := newShell(t)
	s.run("topic create original copy")
	var every []byte
	for b := range 256 {
		every = append(every, byte(b))
	}
	headers := []kgo.RecordHeader{{Key: "\x1b\u009b", Value: every}, {Key: "null"}}
	record := &kgo.Record{Topic: "original", Key: []byte{}, Value: every, Headers: headers}
	require.NoError(t, s.client().ProduceSync(rig.Patient(t), record).FirstErr())

	assert.Equal(t, string(every)+"\n", s.run("consume original"))
	assert.Regexp(t, `^[\t -~]+\n$`, s.run("consume original --verbose"))
	printed := s.run("consume original --json")
	assert.Regexp(t, `^[ -~]+\n$`, printed)

	s.feed(0, printed, "produce copy --input json")
	var copied records.JSON
	require.NoError(t, json.Unmarshal([]byte(s.run("consume copy --json")), &copied))
	record.Topic = "copy"
	assert.Equal(t, records.AsJSON(record), copied)
}

func TestProduceNamesTheLineThatFailed(t *testing.T) {
	s := newShell(t)
	s.run("topic create orders --set max.message.bytes=2000")
	assert.Contains(t, s.fails("produce ordres"), "did you mean orders?")
	assert.Contains(t, s.fails("produce orders -p 1"), "it has no partition 1")

	stdout, stderr := s.feed(1, "k:first\n"+secret+"\nk:never\n", "produce orders --key-separator : --json")
	assert.JSONEq(t, `{"topic": "orders", "records": 1, "failed": 0}`, stdout)
	assert.Contains(t, stderr, `line 2: it has no ":"`)

	stdout, stderr = s.feed(1, "second\n"+strings.Repeat("x", 3000), "produce orders")
	assert.Equal(t, "Produced 1 record to orders; 1 failed.\n", stdout)
	assert.Contains(t, stderr, "line 2: the record is larger than the topic's max.message.bytes")

	for line, cause := range map[string]string{
		`{"id": 1}`:                    `with a "value"`,
		`{"value": "` + secret + `!"}`: "must be base64",
		`{"value": null, "kye": ""}`:   `unknown field "kye"`,
	} {
		_, stderr = s.feed(1, line, "produce orders --input json")
		assert.Contains(t, stderr, cause)
	}
	assert.Equal(t, "first\nsecond\n", s.run("consume orders"))

	// A record may be as large as its topic allows, and batches stay within that too.
	s.run("topic create large --set max.message.bytes=3000000")
	large := strings.Repeat(strings.Repeat("x", 2_000_000)+"\n", 2)
	s.feed(0, large, "produce large --compression none")
	assert.Len(t, s.run("consume large"), len(large))
}

func TestConsumeBeginsAndEndsWhereItIsTold(t *testing.T) {
	s := newShell(t)
	s.fill("orders")
	for flags, want := range map[string]string{
		"-p 0":                    "0 1 2 3 4",
		"-p 1":                    "x",
		"-p 0 --offset 1 -n 2":    "1 2",
		"--offset 3":              "3 4",
		"-p 0 --offset -2":        "3 4",
		"-p 0 --offset -9 -n 1":   "0",
		"--since 2020-01-03":      "2 3 4",
		"--since 2021-01-01":      "",
		"-n 0":                    "",
		"-p 0 --follow --count 5": "0 1 2 3 4",
	} {
		assert.Equal(t, want, strings.Join(strings.Fields(s.run("consume orders "+flags)), " "), flags)
	}
	s.fill("others")
	assert.Equal(t, "x\nx\n", s.run("consume orders others -p 1"))
}

func TestConsumeComesToTheEndOfATopicWithTransactions(t *testing.T) {
	s := newShell(t)
	s.run("topic create orders")
	begin := func(value string) *kgo.Client {
		producer := s.client(kgo.TransactionalID(value))
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(rig.Patient(t), &kgo.Record{Topic: "orders", Value: []byte(value)}).FirstErr())
		return producer
	}
	require.NoError(t, begin("committed").EndTransaction(rig.Patient(t), kgo.TryCommit))
	s.await("topic describe orders --json", `"endOffset": 2`)
	assert.Equal(t, "committed\n", s.run("consume orders"), "the last offset is a marker")

	// The last stable offset now follows an aborted record, and the marker that says so is beyond it.
	aborted := begin("aborted")
	begin("open")
	require.NoError(t, aborted.EndTransaction(rig.Patient(t), kgo.TryAbort))
	s.await("topic describe orders --json", `"endOffset": 5`)
	assert.Equal(t, "committed\n", s.run("consume orders --isolation-level read_committed"))
	assert.Equal(t, "committed\naborted\nopen\n", s.run("consume orders"))
}

func TestAFollowerPrintsRecordsAsTheyComeAndCommitsWhenItIsInterrupted(t *testing.T) {
	s := newShell(t)
	s.fill("orders")
	follower := s.start(s.command("consume orders --group tail --offset end"))
	s.await("group describe tail", `orders:0,1`)
	assert.Contains(t, s.fails("consume orders --group tail"), "add --follow")

	// The producer, too, sends a line before its input has ended.
	produce := s.command("produce orders -p 0")
	input, err := produce.StdinPipe()
	require.NoError(t, err)
	s.start(produce)
	_, err = io.WriteString(input, "new\n")
	require.NoError(t, err)
	rig.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, "new\n", follower.Log()) })

	follower.Signal(syscall.SIGINT)
	rig.Await(t, follower.Ended())
	assert.Equal(t, "new\n", follower.Log())
	assert.Regexp(t, `(?s)with 0 members.*orders +0 +6 +6 +0`, s.run("group describe tail"))
}

func TestAProducerWhoseBrokerDiesFailsAndAFollowerSaysSo(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t)
	s := shell{t: t, address: broker.Address}
	s.run("topic create orders")
	follower := s.start(s.command("consume orders --follow"))

	// The timeout must be short for the test to end soon, so a producer that a busy machine makes give up early is started again.
	var input io.WriteCloser
	var producer *servers.Process
	rig.Eventually(t, func(c *assert.CollectT) {
		if producer == nil || hasEnded(producer) {
			produce := s.command("produce orders --timeout 3s")
			input, _ = produce.StdinPipe()
			producer = s.start(produce)
			_, _ = io.WriteString(input, "first\n")
		}
		assert.Contains(c, follower.Log(), "first")
	})

	broker.Kill()
	// The write fails only if the producer has already given up on the first line, whose answer was lost.
	_, _ = io.WriteString(input, "second\n")
	rig.Await(t, producer.Ended())
	assert.Regexp(t, `yarder: line [12]: .*may or may not have been written`, producer.Log())
	rig.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, follower.Log(), "cannot reach "+broker.Address) })
}

func hasEnded(process *servers.Process) bool {
	select {
	case <-process.Ended():
		return true
	default:
		return false
	}
}
