package apps_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestStreamsCountsExactlyOnce(t *testing.T) {
	t.Parallel()
	jars, err := servers.StreamsJars(t.Context())
	require.NoError(t, err)
	broker := rig.Serve(t)
	createTopics(t, broker.Address, 3, "numbers", "counts")

	app := compileApplication(t, jars, "CountByLastDigit")
	properties := propertiesFile(t, map[string]string{
		"bootstrap.servers":    broker.Address,
		"application.id":       "digits",
		"processing.guarantee": "exactly_once_v2",
		"state.dir":            t.TempDir(),

		// Without a cache, every change of a count is written out.
		"statestore.cache.max.bytes": "0",
		// The default of 100 ms leaves a transaction open too briefly for a kill to fall into it.
		"commit.interval.ms": "1000",
		// The default of 10 s can run out on a busy machine.
		"transaction.timeout.ms": "60000",
		// A static member takes its old place at once, where another would wait for the killed one's session to end.
		"group.instance.id": "only",
	})
	app.start(t, properties)
	input := feedTopic(t, broker.Address, "numbers")
	counts := watchOutput(t, broker.Address, "counts", func(record *kgo.Record) string {
		return fmt.Sprintf("%s=%s", record.Key, record.Value)
	})

	for range brokerKills {
		counts.awaitProgress(t, input)
		counts.awaitOpenTransaction(t)
		crashBroker(t, broker)
	}

	// After a crash, Streams discards its local store and rebuilds it from the committed part of the changelog topic.
	counts.awaitProgress(t, input)
	counts.awaitOpenTransaction(t)
	app.Kill()
	crashBroker(t, broker)
	app.start(t, properties)
	counts.awaitProgress(t, input)

	// The count of each digit must have risen one step at a time. A number that was counted twice would take it a step too far.
	count := input.stop(t)
	var want []string
	for number := range count {
		want = append(want, fmt.Sprintf("%d=%d", number%10, number/10+1))
	}
	assertExactlyOnce(t, want, counts.readAll(t, count))
}
