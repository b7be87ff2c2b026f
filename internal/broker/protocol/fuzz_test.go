package protocol

import (
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/storage/download"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/test/workload"
)

// startServer starts a broker on the loopback interface, with SQLite for its catalog and a bucket in memory.
func startServer(t testing.TB) (server *Server, address string) {
	ctx, stop := context.WithCancel(context.Background())
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelError}))
	c, err := catalog.OpenSQLite(ctx, filepath.Join(t.TempDir(), "catalog"))
	require.NoError(t, err)

	bucket := storetest.NewMemory()
	engine := upload.New(bucket, upload.Options{})
	downloads := download.New(bucket, retry.Policy{}, 1<<20, log)
	t.Cleanup(downloads.Close)
	logs := partitionlog.New(ctx, partitionlog.Options{
		Catalog:   c,
		WAL:       wal.NewBucket(c, engine, log),
		Files:     wal.NewReader(t.TempDir(), bucket, retry.Policy{}, 1<<20, log),
		Downloads: downloads,
		Log:       log,
	})

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	alone := cluster.Alone(catalog.Broker{})
	server, err = Start(ctx, Options{
		Listeners: []Listener{{Socket: listener}},
		Settings: Settings{
			AutoCreateTopics:  true,
			DefaultPartitions: 2,
			MaxRequestBytes:   1 << 20,
			MaxConnections:    100,
			BufferBytes:       1 << 20,
		},
		Cluster: alone,
		Catalog: c,
		Logs:    logs,
		OwnLogs: logs,
		Groups:  group.New(ctx, group.Options{Catalog: c, Coordinates: alone.Coordinates, Log: log}),
		Log:     log,
		Metrics: prometheus.NewRegistry(),
	})
	require.NoError(t, err)

	t.Cleanup(func() {
		server.Close(ctx)
		logs.Close()
		stop()
		engine.Close()
		require.NoError(t, c.Close())
	})
	return server, listener.Addr().String()
}

// newSender starts a broker, and returns a function that sends it one request on a connection of its own.
// That function requires that the broker neither panics nor hangs.
func newSender(t testing.TB) func(t *testing.T, request []byte) (answered bool) {
	server, address := startServer(t)
	return func(t *testing.T, request []byte) bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))

		// The write may fail, since the broker may have hung up. To close our side ends a long poll.
		prefix := binary.BigEndian.AppendUint32(nil, uint32(len(request)))
		_, _ = conn.Write(append(prefix, request...))
		_ = conn.(*net.TCPConn).CloseWrite()

		response, err := io.ReadAll(conn)
		if timeout, ok := err.(net.Error); ok { //nolint:errorlint // it is not wrapped
			require.False(t, timeout.Timeout(), "the broker hangs")
		}
		require.Zero(t, testutil.ToFloat64(server.metrics.droppedConnections.WithLabelValues("panic")), "request %x", request)
		return len(response) > 0
	}
}

func pick[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

// fill gives every field one of a few values, so that requests often meet what earlier ones made.
func fill(v reflect.Value, random *rand.Rand) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(random.IntN(2) == 0)
	case reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		v.SetInt(pick[int64](random, -2, -1, -1, 0, 0, 0, 1, 1, 2, 7000, 1<<31-1))
	case reflect.String:
		v.SetString(pick(random, "", "a", "a", "b", "retention.ms", "\xff\x00"))
	case reflect.Pointer:
		v.SetZero()
		if random.IntN(3) > 0 {
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem(), random)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				fill(value, random)
			}
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			records := workload.Batch{Producer: random.Int64N(3) - 1, Transactional: random.IntN(3) == 0, Values: workload.Numbers(0, 2)}
			v.SetBytes(records.Bytes())
			return
		}
		for range random.IntN(3) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			fill(v.Index(v.Len()-1), random)
		}
	}
}

// randomRequest returns a well-formed request of an API and a version that are served, without its size prefix.
func randomRequest(random *rand.Rand) []byte {
	for {
		key := kmsg.Key(random.IntN(kmsg.MaxKey))
		api, served := apis[key]
		if !served {
			continue
		}

		request := key.Request()
		fill(reflect.ValueOf(request).Elem(), random)
		versions := int(api.maxVersion - api.minVersion + 1)
		request.SetVersion(api.minVersion + int16(random.IntN(versions)))
		return kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)[sizePrefix:]
	}
}

func TestNoRequestMakesTheBrokerPanicOrHang(t *testing.T) {
	send := newSender(t)
	random := rand.New(rand.NewPCG(1, 1))
	answered := 0
	for range 3000 {
		request := randomRequest(random)
		ok := send(t, request)
		if ok {
			answered++
		}

		// Send it again with one byte changed, and half of the time without its last byte.
		request[random.IntN(len(request))] = byte(random.IntN(256))
		send(t, request[:len(request)-random.IntN(2)])
	}
	require.Greater(t, answered, 2950)
}

func FuzzRequest(f *testing.F) {
	send := newSender(f)
	random := rand.New(rand.NewPCG(2, 2))
	for range 100 {
		f.Add(randomRequest(random))
	}
	f.Fuzz(func(t *testing.T, request []byte) { send(t, request) })
}
