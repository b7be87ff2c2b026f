package protocol_test

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/download"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/workload"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

func TestMain(m *testing.M) { rig.Main(m) }

// A pipeListener makes connections that have no buffer and touch no network, so that they work on synctest's clock.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	close(l.closed)
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

// A harness is a broker whose WAL is a bucket in memory. A test may change the first group of fields before start.
type harness struct {
	*testing.T
	settings   protocol.Settings
	tailBytes  int64
	clientTLS  *tls.Config
	serverTLS  *tls.Config
	security   protocol.Security
	mechanisms []string
	// catalog is a new one in SQLite, unless the test sets it.
	catalog *catalog.Catalog

	bucket   *storetest.Memory
	listener *pipeListener
	metrics  *prometheus.Registry
	server   *protocol.Server
	stop     func()
}

func newHarness(t *testing.T) *harness {
	return &harness{
		T:      t,
		bucket: storetest.NewMemory(),
		settings: protocol.Settings{
			AutoCreateTopics:  true,
			DefaultPartitions: 1,
			MaxRequestBytes:   100 * mib,
			MaxConnections:    10_000,
			BufferBytes:       8 * mib,
		},
	}
}

// start starts the broker. After h.stop it can be called again, and keeps the catalog and the bucket.
func (h *harness) start() *harness {
	if h.catalog == nil {
		c, err := catalog.OpenSQLite(context.Background(), filepath.Join(h.TempDir(), "catalog"))
		require.NoError(h, err)
		h.catalog = c
		h.Cleanup(func() { require.NoError(h, c.Close()) })
	}

	ctx, cancel := context.WithCancel(context.Background())
	log := slog.New(slog.DiscardHandler)
	engine := upload.New(h.bucket, upload.Options{})
	files := wal.NewReader(h.TempDir(), h.bucket, retry.Policy{FirstIdle: 2500 * time.Millisecond}, 4*mib, log)
	downloads := download.New(h.bucket, retry.Policy{FirstIdle: 2500 * time.Millisecond}, 4*mib, log)
	h.Cleanup(downloads.Close)
	logs := partitionlog.New(ctx, partitionlog.Options{
		Catalog: h.catalog, WAL: wal.NewBucket(h.catalog, engine, log), Files: files, Downloads: downloads, TailBytes: h.tailBytes, Log: log,
	})
	go logs.Follow(ctx)

	alone := cluster.Alone(catalog.Broker{})
	h.listener = &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	h.metrics = prometheus.NewRegistry()
	server, err := protocol.Start(ctx, protocol.Options{
		Settings:     h.settings,
		Security:     h.security,
		Listeners:    []protocol.Listener{{Socket: h.listener, TLS: h.serverTLS, Mechanisms: h.mechanisms}},
		Cluster:      alone,
		Catalog:      h.catalog,
		Logs:         logs,
		OwnLogs:      logs,
		Groups:       group.New(ctx, group.Options{Catalog: h.catalog, Coordinates: alone.Coordinates, Log: log}),
		Log:          log,
		Metrics:      h.metrics,
		ReportDamage: func(error) {},
	})
	require.NoError(h, err)

	h.server = server
	h.stop = func() {
		cancel()
		server.Close(ctx)
		logs.Close()
		engine.Close()
		h.stop = func() {}
	}
	h.Cleanup(func() { h.stop() })
	return h
}

func (h *harness) dial() *rig.Wire {
	client, server := net.Pipe()
	h.listener.conns <- server
	h.Cleanup(func() { _ = client.Close() })
	if h.clientTLS != nil {
		return &rig.Wire{Conn: tls.Client(client, h.clientTLS)}
	}
	return &rig.Wire{Conn: client}
}

// metric returns the sum of a metric's series whose first label has this value, or of all if it is "".
func (h *harness) metric(name, label string) (sum float64) {
	families, err := h.metrics.Gather()
	require.NoError(h, err)
	for _, family := range families {
		if family.GetName() != name {
			continue
		}
		for _, series := range family.GetMetric() {
			labels := series.GetLabel()
			hasLabel := len(labels) > 0 && labels[0].GetValue() == label
			if label == "" || hasLabel {
				sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
			}
		}
	}
	return sum
}

// createTopic creates a topic that takes batches of up to 100 MB.
func (h *harness) createTopic(name string, partitions int32) kmsg.CreateTopicsResponseTopic {
	limit := kmsg.CreateTopicsRequestTopicConfig{Name: "max.message.bytes", Value: new("100000000")}
	request := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{
		{Topic: name, NumPartitions: partitions, ReplicationFactor: 1, Configs: []kmsg.CreateTopicsRequestTopicConfig{limit}},
	}}
	return rig.Ask[*kmsg.CreateTopicsResponse](h, h.dial(), request).Topics[0]
}

// produceRequest has one batch of one record for each partition. No two seeds give the same bytes.
func produceRequest(name string, seed, size int, partitions ...int32) *kmsg.ProduceRequest {
	t := kmsg.ProduceRequestTopic{Topic: name}
	for _, index := range partitions {
		value := workload.Value(uint64(seed)<<32|uint64(index), size)
		b := workload.Batch{Producer: -1, Timestamp: time.Now().UnixMilli(), Values: [][]byte{value}}
		t.Partitions = append(t.Partitions, kmsg.ProduceRequestTopicPartition{Partition: index, Records: b.Bytes()})
	}
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, Topics: []kmsg.ProduceRequestTopic{t}}
}

func (h *harness) produce(request *kmsg.ProduceRequest) {
	h.Helper()
	for _, p := range rig.Ask[*kmsg.ProduceResponse](h, h.dial(), request).Topics[0].Partitions {
		require.Zero(h, p.ErrorCode)
	}
}

// fetchRequest asks for as much as there is of the partitions, from their start.
func fetchRequest(name string, partitions ...int32) *kmsg.FetchRequest {
	t := kmsg.FetchRequestTopic{Topic: name}
	for _, index := range partitions {
		wanted := kmsg.FetchRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, PartitionMaxBytes: 50 * mib}
		t.Partitions = append(t.Partitions, wanted)
	}
	return &kmsg.FetchRequest{
		Version: 12, ReplicaID: -1, MaxWaitMillis: 500, MinBytes: 1, MaxBytes: 50 * mib, SessionEpoch: -1,
		Topics: []kmsg.FetchRequestTopic{t},
	}
}

// consume fetches once, checks the batches, and moves the request's offsets past them. It returns the partitions' error codes.
func consume(t require.TestingT, w *rig.Wire, request *kmsg.FetchRequest) (codes []int16) {
	for i, p := range rig.Ask[*kmsg.FetchResponse](t, w, request).Topics[0].Partitions {
		codes = append(codes, p.ErrorCode)
		next := &request.Topics[0].Partitions[i].FetchOffset
		for data := p.RecordBatches; len(data) > 0; {
			b, rest, err := batch.Cut(data)
			require.NoError(t, err)
			require.NoError(t, b.Verify())
			require.Equal(t, *next, b.BaseOffset())
			*next = b.EndOffset()
			data = rest
		}
	}
	return codes
}

func offsetsOf(request *kmsg.FetchRequest) (offsets []int64) {
	for _, p := range request.Topics[0].Partitions {
		offsets = append(offsets, p.FetchOffset)
	}
	return offsets
}

// consumeUpTo fetches until every partition has reached an offset.
func consumeUpTo(t require.TestingT, w *rig.Wire, request *kmsg.FetchRequest, end int64) {
	for slices.Min(offsetsOf(request)) < end {
		require.Zero(t, slices.Max(consume(t, w, request)))
	}
}

// upTo returns the indexes of the first n partitions.
func upTo(n int32) (indexes []int32) {
	for index := range n {
		indexes = append(indexes, index)
	}
	return indexes
}

// took returns how long work waits by synctest's clock, which moves only while everything waits. It does not measure speed.
func took(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}
