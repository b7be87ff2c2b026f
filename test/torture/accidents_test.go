package torture

import (
	"context"
	"net"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/deadline"
	proxy "github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// serveCopy is a careless restore drill: a broker on a dump of the catalog, with production's bucket and a short retention.
// It has a proxy of its own, which has no faults and shows what it asks of the store.
func (n *nemesis) serveCopy(time.Duration, *servers.Yarder) {
	store := proxy.Start(n.Store.URL, nil)
	defer store.Close()
	copied, drop := n.database.dump()
	defer drop()

	broker := rig.NewYarder(n.T, "--catalog", copied, "--store", n.Store.StoreURL(store.URL, "kafka"),
		"--retention-ms=1", "--roll-age=1s", "--garbage-grace=1s")
	if !assert.NoError(n, broker.Launch()) {
		return
	}
	defer broker.Kill()

	select {
	case <-broker.Ended():
		assert.Equal(n, 1, broker.ExitCode())
		assert.Contains(n, broker.Log(), "yarder restore")
	case <-time.After(giveUp):
		n.Errorf("a broker on a copy of the catalog is still running:\n%s", broker.Tail(20))
	}
	changes := func(r proxy.Request) bool { return r.Op != proxy.Get && r.Op != proxy.Head && r.Op != proxy.List }
	assert.Empty(n, store.Seen(changes), "a broker on a copy of the catalog changed the bucket")
}

const (
	stalledClients          = 8
	fetchesPerStalledClient = 4
)

// stallClients has several clients ask a broker for all of the largest topic, and read nothing.
func (n *nemesis) stallClients(ctx context.Context, d time.Duration, broker *servers.Yarder) {
	wanted := kmsg.FetchRequestTopic{Topic: bulkTopic}
	for index := range int32(partitions) {
		wanted.Partitions = append(wanted.Partitions, kmsg.FetchRequestTopicPartition{
			Partition: index, CurrentLeaderEpoch: -1, LastFetchedEpoch: -1, PartitionMaxBytes: 50 << 20,
		})
	}
	request := &kmsg.FetchRequest{
		Version: 12, ReplicaID: -1, MaxWaitMillis: 10_000, MinBytes: 1, MaxBytes: 50 << 20, SessionEpoch: -1,
		Topics: []kmsg.FetchRequestTopic{wanted},
	}

	// Errors are ignored, because another fault may have stopped this broker.
	for range stalledClients {
		conn, err := net.DialTimeout("tcp", broker.Address, time.Second)
		if err != nil {
			break
		}
		// All stay open until the fault ends.
		defer conn.Close()
		wire := rig.Wire{Conn: conn, ClientID: "stalled"}
		for range fetchesPerStalledClient {
			_ = wire.Send(request)
		}
	}
	_ = deadline.Sleep(ctx, 3*d)
}
