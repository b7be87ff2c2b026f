package survey

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const unbounded = "9223372036854775807"

// described returns a topic with Kafka's retention and these settings. Each is name=value, with a star before one of the topic's own.
func described(settings ...string) configs {
	c := configs{entries: map[string]entry{}}
	for _, setting := range append([]string{"cleanup.policy=delete", "retention.ms=604800000", "retention.bytes=-1"}, settings...) {
		setting, isOwn := strings.CutPrefix(setting, "*")
		name, value, _ := strings.Cut(setting, "=")
		c.entries[name] = entry{value: value, isOwn: isOwn}
	}
	return c
}

func TestSettingsOfOtherReleasesAreTranslated(t *testing.T) {
	for name, test := range map[string]struct {
		source  []string
		want    topic.Settings
		dropped []string
	}{
		"2.8 takes any timestamp by default": {
			source: []string{timestampDifference + "=" + unbounded},
			want:   topic.Settings{topic.TimestampAfterMaxMs: unbounded},
		},
		"2.8 bounds both directions at once": {
			source: []string{"*" + timestampDifference + "=3600000"},
			want:   topic.Settings{topic.TimestampAfterMaxMs: "3600000", topic.TimestampBeforeMaxMs: "3600000"},
		},
		"3.9 prefers the new names": {
			source: []string{timestampDifference + "=5", topic.TimestampBeforeMaxMs + "=" + unbounded, topic.TimestampAfterMaxMs + "=7"},
			want:   topic.Settings{topic.TimestampAfterMaxMs: "7", topic.TimestampBeforeMaxMs: "5"},
		},
		"small segments": {
			source: []string{"*segment.bytes=100"},
			want:   topic.Settings{topic.SegmentBytes: "1048576"},
		},
		"inherited settings with no effect": {
			source: []string{"min.insync.replicas=2", "flush.ms=10", "message.format.version=2.8-IV1"},
			want:   topic.Settings{},
		},
		"unknown names and refused values": {
			source:  []string{"*flush.messages=0", "*message.downconversion.enable=false", "*flush.ms=10"},
			want:    topic.Settings{"flush.ms": "10"},
			dropped: []string{"flush.messages", "message.downconversion.enable"},
		},
		"a table that Yarder would refuse": {
			source:  []string{"*" + topic.TableEnable + "=true", "*" + topic.TableUpsert + "=true"},
			want:    topic.Settings{},
			dropped: []string{topic.TableEnable, topic.TableUpsert},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := described(test.source...).translate(nil)
			require.NoError(t, err)
			assert.Equal(t, test.want, got.settings)
			assert.Equal(t, test.dropped, got.dropped)
		})
	}
}

func TestRetentionIsNeverGuessed(t *testing.T) {
	silent := described()
	delete(silent.entries, topic.RetentionMs)
	_, err := silent.translate(nil)
	assert.ErrorContains(t, err, topic.RetentionMs)

	_, err = described("cleanup.policy=archive").translate(nil)
	assert.ErrorContains(t, err, "archive")
}

func TestAnOldMessageFormatBlocks(t *testing.T) {
	for format, blocks := range map[string]bool{"0.8.2": true, "0.10.2-IV0": true, "0.11.0-IV2": false, "3.0-IV1": false} {
		s := &survey{toCopy: []string{"orders"}, configs: map[string]configs{"orders": described(messageFormat + "=" + format)}}
		var f findings
		require.NoError(t, s.checkSettings(t.Context(), &f))
		assert.Equal(t, blocks, len(f) == 1 && f[0].Blocks, format)
	}
}

func TestTopicsShareAFindingAndThoseThatBlockComeFirst(t *testing.T) {
	var f findings
	for i := range 12 {
		f.noteTopic(fmt.Sprintf("t%02d", i), "The same.")
	}
	f.blockTopic("t03", "Worse.")

	listed := f.list()
	require.Len(t, listed, 2)
	assert.Equal(t, "topic t03", listed[0].Subject)
	assert.Equal(t, "topics t00, t01, t02, t03, t04, t05, t06, t07, t08, t09 and 2 more", listed[1].Subject)
}
