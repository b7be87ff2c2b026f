package commands_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/tools/admin"
)

func TestAGroupGoesOnFromWhatWasPrintedAndCanBeReset(t *testing.T) {
	s := newShell(t)
	s.fill("orders")
	first := s.run("consume orders --group billing --count 2")
	assert.Contains(t, s.run("group describe billing"), "Group billing (classic) is Empty, with 0 members")
	rest := s.run("consume orders --group billing")
	assert.ElementsMatch(t, strings.Fields("0 1 2 3 4 x"), strings.Fields(first+rest))
	assert.Empty(t, s.run("consume orders --group billing"))

	lag := func() int64 { return reported[[]admin.Group](s, 0, "group describe billing")[0].Lag }
	planned := reported[[]admin.Move](s, 0, "group reset billing --to start --dry-run")
	assert.Equal(t, []admin.Move{{Topic: "orders", From: 5}, {Topic: "orders", Partition: 1, From: 1}}, planned)
	assert.Zero(t, lag())

	for _, step := range []struct {
		flags string
		lag   int64
	}{
		{"--to start", 6},
		{"--shift-by 2", 3},
		{"--shift-by 9223372036854775807", 0},
		{"--shift-by -1 --topic orders -p 0", 1},
		{"--to 99", 0},
		{"--to -2", 3},
		{"--to-time 2020-01-04", 2},
	} {
		s.run("group reset billing " + step.flags)
		assert.Equal(t, step.lag, lag(), step.flags)
	}
	assert.Equal(t, "3\n4\n", s.run("consume orders --group billing"))

	assert.Contains(t, s.fails("group describe biling"), "did you mean billing?")
	assert.Contains(t, s.fails("group reset biling --to start"), "does not exist")
	stdout, stderr := s.feed(1, "", "group delete biling billing")
	assert.Equal(t, "Deleted group billing.\n", stdout)
	assert.Contains(t, stderr, "delete group biling: it does not exist")
	assert.Equal(t, "[]\n", s.run("group list --json"))
}

func TestEachTypeOfGroupIsDescribedAndIsResetOnceItIsEmpty(t *testing.T) {
	for kind, options := range map[string][]kgo.Opt{
		"classic":  {kgo.ConsumerGroup("g")},
		"consumer": {kgo.ConsumerGroup("g"), kgo.ServerSideBalancer()},
		"share":    {kgo.ShareGroup("g")},
	} {
		t.Run(kind, func(t *testing.T) {
			s := newShell(t)
			s.fill("orders")
			// The client's id tries to clear the screen of whoever describes the group.
			member := s.client(append(options, kgo.ConsumeTopics("orders"), kgo.ClientID("app\x1b[2J"))...)
			s.await("group describe g", `(?s)\(`+kind+`\) is Stable, with 1 member .*"app\\x1b\[2J" .* orders:0,1\n$`)
			assert.Regexp(t, `g +`+kind+` +Stable`, s.run("group list"))
			assert.Contains(t, s.fails("group reset g --topic orders --to start"), "stop its consumers first")
			assert.Contains(t, s.fails("group delete g"), "stop its consumers first")

			member.Close()
			s.await("group describe g", "with 0 members")
			s.run("group reset g --topic orders --to 1")
			group := reported[[]admin.Group](s, 0, "group describe")[0]
			assert.Equal(t, kind, group.Type)
			assert.Equal(t, []admin.GroupOffset{
				{Topic: "orders", Partition: 0, Offset: 1, EndOffset: 5, Lag: 4},
				{Topic: "orders", Partition: 1, Offset: 1, EndOffset: 1, Lag: 0},
			}, group.Offsets)
			s.run("group delete g")
		})
	}
}
