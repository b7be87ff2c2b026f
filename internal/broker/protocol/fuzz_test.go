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
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/test/workload"
)

// testBroker returns a function that sends one request, and requires that the broker neither panics nor hangs.
func testBroker(t testing.TB) func(t *testing.T, request []byte) (answered bool) {
	ctx, stop := context.WithCancel(context.Background())
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelError}))
	c, err := catalog.OpenSQLite(ctx, filepath.Join(t.TempDir(), "catalog"))
	require.NoError(t, err)
	bucket := storetest.NewMemory()
	engine := upload.New(bucket, upload.Options{})
	s := partitionlog.New(ctx, partitionlog.Options{Catalog: c, WAL: wal.NewBucket(c, engine, log), Files: wal.NewReader(t.TempDir(), bucket, retry.Policy{}, 1<<20, log), Log: log})
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	alone := cluster.Alone(catalog.Broker{})
	b, err := Start(ctx, listener, Options{
		Settings: Settings{AutoCreateTopics: true, DefaultPartitions: 2, MaxRequestBytes: 1 << 20, MaxConnections: 100, BufferBytes: 1 << 20},
		Cluster:  alone, Catalog: c, Logs: s, OwnLogs: s, Groups: group.New(ctx, group.Options{Catalog: c, Coordinates: alone.Coordinates, Log: log}), Log: log, Metrics: prometheus.NewRegistry(),
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		b.Close(ctx)
		s.Close()
		stop()
		engine.Close()
		require.NoError(t, c.Close())
	})
	return func(t *testing.T, request []byte) bool {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		_, _ = conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(request))), request...)) // the broker may have hung up
		_ = conn.(*net.TCPConn).CloseWrite()                                                            // which ends a long poll
		answer, err := io.ReadAll(conn)
		if timeout, ok := err.(net.Error); ok { //nolint:errorlint // it is not wrapped
			require.False(t, timeout.Timeout(), "the broker hangs")
		}
		require.Zero(t, testutil.ToFloat64(b.metrics.dropped.WithLabelValues("panic")), "request %x", request)
		return len(answer) > 0
	}
}

// fill gives every field one of a few values, so that requests often meet what earlier ones made.
func fill(v reflect.Value, random *rand.Rand) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(random.IntN(2) == 0)
	case reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		v.SetInt([]int64{-2, -1, -1, 0, 0, 0, 1, 1, 2, 7000, 1<<31 - 1}[random.IntN(11)])
	case reflect.String:
		v.SetString([]string{"", "a", "a", "b", "retention.ms", "\xff\x00"}[random.IntN(6)])
	case reflect.Pointer:
		if v.SetZero(); random.IntN(3) > 0 {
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
			v.SetBytes(workload.Batch{Producer: random.Int64N(3) - 1, Transactional: random.IntN(3) == 0, Values: workload.Numbers(0, 2)}.Bytes())
			return
		}
		for range random.IntN(3) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			fill(v.Index(v.Len()-1), random)
		}
	}
}

func randomRequest(random *rand.Rand) []byte {
	for {
		key := kmsg.Key(random.IntN(kmsg.MaxKey))
		if api, ok := apis[key]; ok {
			request := key.Request()
			fill(reflect.ValueOf(request).Elem(), random)
			request.SetVersion(api.oldest + int16(random.IntN(int(api.newest-api.oldest+1))))
			return kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)[4:]
		}
	}
}

func TestNoRequestMakesTheBrokerPanicOrHang(t *testing.T) {
	send, random, answered := testBroker(t), rand.New(rand.NewPCG(1, 1)), 0
	for range 3000 {
		request := randomRequest(random)
		if send(t, request) {
			answered++
		}
		request[random.IntN(len(request))] = byte(random.IntN(256))
		send(t, request[:len(request)-random.IntN(2)])
	}
	require.Greater(t, answered, 2950)
}

func FuzzRequest(f *testing.F) {
	send, random := testBroker(f), rand.New(rand.NewPCG(2, 2))
	for range 100 {
		f.Add(randomRequest(random))
	}
	f.Fuzz(func(t *testing.T, request []byte) { send(t, request) })
}
