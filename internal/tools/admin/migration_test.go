package admin_test

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/tools/admin"
)

// A turn is what a broker does with one request.
type turn struct {
	// response is nil for a broker that does not know the tagged field.
	response *migration.Response
	// dies has the broker hang up and stop listening.
	dies bool
}

// A scriptedCluster is two brokers that take their turns from one script. A real broker cannot be made to die at a chosen request.
type scriptedCluster struct {
	listeners [2]net.Listener

	mu sync.Mutex
	// script's last turn is repeated.
	script   []turn
	received []migration.Request
}

func startScripted(t *testing.T, timeout time.Duration, script ...turn) (*scriptedCluster, *admin.Migrator) {
	c := &scriptedCluster{script: script}
	for i := range c.listeners {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		c.listeners[i] = listener
	}
	for _, listener := range c.listeners {
		go c.accept(listener)
	}

	client, err := admin.Connect(t.Context(), &admin.Connection{Brokers: []string{c.listeners[0].Addr().String()}}, time.Minute)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	client.Timeout = timeout
	migrator, err := client.Migrator()
	require.NoError(t, err)
	t.Cleanup(migrator.Close)
	return c, migrator
}

func (c *scriptedCluster) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			for c.serveOne(listener, conn) {
			}
		}()
	}
}

// serveOne answers a request, and reports whether the connection is still of use.
func (c *scriptedCluster) serveOne(listener net.Listener, conn net.Conn) bool {
	var size uint32
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return false
	}
	frame := kbin.Reader{Src: make([]byte, size)}
	if _, err := io.ReadFull(conn, frame.Src); err != nil {
		return false
	}
	request := kmsg.RequestForKey(frame.Int16())
	request.SetVersion(frame.Int16())
	out := kbin.AppendInt32(nil, frame.Int32())
	frame.NullableString()
	if request.IsFlexible() {
		kmsg.SkipTags(&frame)
	}
	if request.ReadFrom(frame.Src) != nil {
		return false
	}

	response := c.answer(request)
	if response == nil {
		_ = listener.Close()
		return false
	}
	if request.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		out = append(out, 0) // The header has no tagged fields.
	}
	_, err := conn.Write(kbin.AppendBytes(nil, response.AppendTo(out)))
	return err == nil
}

func (c *scriptedCluster) answer(request kmsg.Request) kmsg.Response {
	response := request.ResponseKind()
	switch response := response.(type) {
	case *kmsg.ApiVersionsResponse:
		response.ApiKeys = []kmsg.ApiVersionsResponseApiKey{
			{ApiKey: kmsg.Metadata.Int16(), MaxVersion: 9},
			{ApiKey: kmsg.IncrementalAlterConfigs.Int16(), MaxVersion: 1},
		}
	case *kmsg.MetadataResponse:
		for i, listener := range c.listeners {
			port := listener.Addr().(*net.TCPAddr).Port
			response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: int32(i), Host: "127.0.0.1", Port: int32(port)})
		}
	case *kmsg.IncrementalAlterConfigsResponse:
		next := c.takeTurn(request.(*kmsg.IncrementalAlterConfigsRequest))
		if next.dies {
			return nil
		}
		if next.response != nil {
			body, _ := json.Marshal(next.response)
			response.UnknownTags.Set(migration.Tag, body)
		}
	}
	return response
}

func (c *scriptedCluster) takeTurn(carrier *kmsg.IncrementalAlterConfigsRequest) turn {
	c.mu.Lock()
	defer c.mu.Unlock()
	carrier.UnknownTags.Each(func(_ uint32, body []byte) {
		var request migration.Request
		_ = json.Unmarshal(body, &request)
		c.received = append(c.received, request)
	})
	next := c.script[0]
	if len(c.script) > 1 {
		c.script = c.script[1:]
	}
	return next
}

func (c *scriptedCluster) requests() []migration.Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.received
}

func attempt(opened []string, waiting ...migration.Waiting) turn {
	return turn{response: &migration.Response{Finished: &migration.Finished{Topics: opened, Waiting: waiting}}}
}

func TestABrokerThatCannotMigrateGetsNoSecret(t *testing.T) {
	cluster, migrator := startScripted(t, time.Minute, turn{})
	source := &migration.Source{Properties: map[string]string{"sasl.jaas.config": "hunter2"}}
	_, err := migrator.Start(t.Context(), migration.Start{Source: source})
	require.ErrorContains(t, err, "it is Kafka, or a Yarder too old")
	err = migrator.ChangeHistory(t.Context(), migration.History{Tiered: &migration.Tiered{}})
	require.ErrorContains(t, err, "it is Kafka, or a Yarder too old")

	require.Len(t, cluster.requests(), 2)
	for _, request := range cluster.requests() {
		assert.Equal(t, migration.Request{Version: migration.Version, Status: request.Status}, request)
	}
	assert.False(t, migrator.InTheClear())
}

func TestACutOverGoesOnThroughADeadBrokerUntilWaitingCannotHelp(t *testing.T) {
	busy := migration.Waiting{Topic: "a", Reason: "a producer still writes"}
	stopped := migration.Waiting{Topic: "c", Reason: "it has stopped", Permanent: true}
	cluster, migrator := startScripted(t, time.Minute,
		attempt([]string{"b"}, busy, stopped),
		turn{dies: true},
		turn{response: &migration.Response{Error: "the catalog is away", Retry: true}},
		attempt([]string{"a", "b"}, stopped))

	var announced []string
	finished, err := migrator.Finish(t.Context(), migration.Finish{}, func(f migration.Finished) { announced = append(announced, f.Topics...) })
	require.EqualError(t, err, "topic c is not cut over: it has stopped")
	assert.Equal(t, migration.Finished{Topics: []string{"a", "b"}, Waiting: []migration.Waiting{stopped}}, finished)
	assert.Equal(t, []string{"b", "a"}, announced)
	assert.Len(t, cluster.requests(), 4)
}

func TestARequestWithNoAnswerIsNotReportedAsRefused(t *testing.T) {
	_, migrator := startScripted(t, 2*time.Second, turn{dies: true})
	_, err := migrator.Abort(t.Context(), migration.Selection{Topics: "a"})
	assert.ErrorContains(t, err, "may have taken effect")
}

func TestARefusalIsNotRepeated(t *testing.T) {
	cluster, migrator := startScripted(t, time.Minute, turn{response: &migration.Response{Error: "a topic still follows"}})
	require.EqualError(t, migrator.Forget(t.Context(), migration.Forget{}), "a topic still follows")
	assert.Len(t, cluster.requests(), 1)
}
