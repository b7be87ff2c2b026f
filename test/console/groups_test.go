package console_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

var groupTypes = []string{"classic", "consumer", "share"}

// join has a member read "jobs" until leave is called. Its group's id is the group's type.
func join(t *testing.T, broker *servers.Yarder, groupType string) (leave func()) {
	options := map[string][]kgo.Opt{
		"classic":  {kgo.ConsumerGroup(groupType), kgo.DisableAutoCommit()},
		"consumer": {kgo.ConsumerGroup(groupType), kgo.DisableAutoCommit(), kgo.ServerSideBalancer()},
		"share":    {kgo.ShareGroup(groupType)},
	}[groupType]
	member := connect(t, broker, append(options, kgo.ConsumeTopics("jobs"), kgo.ClientID(groupType+"-client"))...)

	ctx, stop := context.WithCancel(t.Context())
	var polling sync.WaitGroup
	polling.Go(func() {
		for ctx.Err() == nil {
			records := member.PollFetches(ctx).Records()
			if groupType != "share" && len(records) > 0 {
				assert.NoError(t, member.CommitRecords(rig.Patient(t), records...))
			}
		}
	})
	t.Cleanup(polling.Wait)
	return func() {
		stop()
		polling.Wait()
		member.Close()
	}
}

// testGroups has every broker show and reset a group of each type. In a cluster, all but one do not coordinate it.
func testGroups(t *testing.T, brokers []*servers.Yarder) {
	k := connect(t, brokers[0])
	k.create(2, "jobs")
	k.fill("jobs", 10)
	leave := map[string]func(){}
	for _, groupType := range groupTypes {
		leave[groupType] = join(t, brokers[0], groupType)
	}

	for _, groupType := range groupTypes {
		path := "/group?id=" + groupType
		reset := "/group/reset?id=" + groupType
		for _, broker := range brokers {
			web := webOf(broker)
			web.await(t, path, fmt.Sprintf(`Stable Lag 0 Members 1 Type %[1]s .* jobs: 0–1 .* jobs 0 %[1]s-client 10 10 0 `, groupType))
			web.await(t, "/groups", fmt.Sprintf(`%[1]s %[1]s Stable 1 1 0 `, groupType))
			assert.Equal(t, http.StatusConflict, web.post(t, reset, url.Values{"to": {"oldest"}}).status)
		}

		leave[groupType]()
		for i, broker := range brokers {
			web := webOf(broker)
			web.await(t, path, "Empty Lag")
			offset := 3 + i
			require.Equal(t, http.StatusSeeOther, web.post(t, reset, url.Values{"to": {"offset"}, "at": {fmt.Sprint(offset)}}).status)
			assert.Contains(t, web.page(t, path).text(), fmt.Sprint("Empty Lag ", 10-offset, " "))
			if groupType != "share" {
				assert.EqualValues(t, offset, k.committed(groupType, "jobs"))
			}
		}
	}

	// A new member of the share group begins where the last reset put it.
	member := connect(t, brokers[0], kgo.ShareGroup("share"), kgo.ConsumeTopics("jobs"))
	records := member.PollFetches(rig.Patient(t)).Records()
	require.NotEmpty(t, records)
	assert.EqualValues(t, 2+len(brokers), records[0].Offset)
}

func TestGroupsOfEachTypeAreShownAndReset(t *testing.T) {
	t.Parallel()
	testGroups(t, []*servers.Yarder{rig.Serve(t, "--console-writes")})
}

func TestEachBrokerOfAClusterShowsAllOfItAndSurvivesItsCatalog(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t, rig.Fake, rig.NewDatabase(t), "--console-writes").Grow("zone-a", "zone-b")
	testGroups(t, cluster.Brokers)

	first, second := webOf(cluster.Brokers[0]), webOf(cluster.Brokers[1])
	assert.Regexp(t, `zone-a .* zone-b|zone-b .* zone-a`, first.page(t, "/").text())
	require.Equal(t, http.StatusSeeOther, first.post(t, "/new-topic", url.Values{"name": {"events"}}).status)
	require.Equal(t, http.StatusSeeOther, first.post(t, "/topics/events/produce", url.Values{"value": {"hello"}}).status)
	second.await(t, "/topics/events/records", "0 : 0 null hello")
	second.await(t, "/topics/events", "Offsets 1 .* WAL in the bucket 1 ")
	second.await(t, "/cost", "of this broker alone .* WAL in the bucket .* events")
	// One broker knows the rate of records that only the other has taken.
	rig.Eventually(t, func(t *assert.CollectT) {
		first.post(t, "/topics/events/produce", nil)
		assert.Regexp(t, `events 1 [\d,]+ [\d.]+ \w+ (0\.)?[1-9]`, second.page(t, "/topics?q=events").text())
	})

	producer := connect(t, cluster.Brokers[0], kgo.TransactionalID("writer"))
	require.NoError(t, producer.BeginTransaction())
	producer.fill("jobs", 4)
	assert.Regexp(t, `writer \d+ jobs .* 4 `, second.page(t, "/transactions").text())

	cluster.SQL.Silent.Store(true)
	first.await(t, "/", "Cannot read the topics' sizes.* Not ready")
	first.await(t, "/topics", `events 1 \? \? `)
	for _, path := range []string{"/group?id=classic", "/transactions", "/topics/jobs/records"} {
		r := first.get(t, path)
		assert.Equal(t, http.StatusServiceUnavailable, r.status, path)
		assert.Contains(t, r.text(), "The request has failed: ", path)
	}
	cluster.SQL.Silent.Store(false)
	cluster.SQL.Break()
	first.await(t, "/groups", "classic classic Empty")
}
