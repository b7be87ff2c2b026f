package stall_test

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/tier/stall"
)

// kafka answers as the plugin does: with its metrics each time, and with a topic's settings only when it is asked.
type kafka struct {
	canAsk, enabled bool
	errorsEachTime  int64
	lag             int64

	errors int64
	asked  []string
}

func (k *kafka) run(t *testing.T, b *broker, d time.Duration) {
	leaders := []stall.Leader{{Topic: "t", LastStableOffset: 35}}
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(b.Interval()) {
		k.errors += k.errorsEachTime
		report := stall.Report{
			LogDirs:    []string{b.logDir},
			CopyErrors: map[string]int64{"t": k.errors},
			CopyLag:    map[string]int64{"t": k.lag},
		}
		if k.canAsk && slices.Contains(k.asked, "t") {
			report.Enabled = map[string]bool{"t": k.enabled}
		}
		b.Observe(leaders, report)
		k.asked = b.Check(t.Context(), leaders, report.Enabled)
	}
}

func TestATopicThatWasNeverCopiedFromIsWatchedIfKafkaTiersIt(t *testing.T) {
	for name, c := range map[string]struct {
		kafka     kafka
		earlierID string // of a topic with this name that was copied from, in another log directory
		want      stall.State
	}{
		"its settings say so":             {kafka: kafka{canAsk: true, enabled: true}, want: stall.Stalled},
		"Kafka counts failed copies":      {kafka: kafka{errorsEachTime: 1}, want: stall.Behind},
		"Kafka counts segments that wait": {kafka: kafka{lag: 3}, want: stall.Behind},
		"it was made anew":                {kafka: kafka{canAsk: true, enabled: true}, earlierID: "earlier", want: stall.Stalled},
		"it is on another disk":           {earlierID: "id", want: stall.Behind},
		"it does not tier":                {kafka: kafka{canAsk: true}},
		"it was made anew, and does not":  {kafka: kafka{canAsk: true}, earlierID: "earlier"},
		"its copies failed long ago":      {kafka: kafka{errors: 7}},
		"nothing is known":                {},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := newBroker(t)
				if c.earlierID != "" {
					ended := b.CopyStarted(segment.Meta{Topic: "t", TopicID: c.earlierID, Partition: 1}, t.TempDir()+"/t-1/any.log")
					ended("")
				}
				c.kafka.run(t, b, 15*time.Minute)

				if c.want == "" {
					assert.Empty(t, b.Statuses())
					assert.Empty(t, b.log.String())
					return
				}
				require.Len(t, b.Statuses(), 1)
				assert.Equal(t, c.want, b.Statuses()[0].State)
				assert.Contains(t, b.log.String(), "partition=t-0")
			})
		})
	}
}

func TestAMissingProducerSnapshotIsNamedWithItsRemedy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(t)
		require.NoError(t, os.WriteFile(b.path(fmt.Sprintf("%020d.snapshot", 30)), nil, 0o600))
		k := &kafka{canAsk: true, enabled: true, errorsEachTime: 1}
		k.run(t, b, 15*time.Minute)
		assert.Regexp(t, `WARN.*stalled.*producer snapshot.*before offset 20`, b.log.String())
		assert.NotContains(t, b.log.String(), "leadership")

		for _, base := range []int{0, 10} {
			require.NoError(t, os.Remove(b.path(fmt.Sprintf("%020d.log", base))))
		}
		b.copy(30, "")
		k.run(t, b, time.Minute)
		assert.Equal(t, []stall.Status{{Topic: "t", State: stall.OK}}, b.Statuses())
	})
}
