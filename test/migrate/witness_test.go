package migrate_test

import (
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A witness stands between Yarder and a listener of each Kafka node that only Yarder uses, and notes what is asked there.
type witness struct {
	addresses []string

	mu sync.Mutex
	// asked counts the requests by their names.
	asked map[string]int
}

func newWitness() *witness { return &witness{asked: map[string]int{}} }

// brokers returns what Yarder is given as --source.
func (w *witness) brokers() string { return strings.Join(w.addresses, ",") }

// watch passes connections on to a node's listener until the test ends. It returns the address for the node to advertise.
func (w *witness) watch(t *testing.T, node string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go w.relay(client, node)
		}
	}()
	w.addresses = append(w.addresses, listener.Addr().String())
	return listener.Addr().String()
}

// relay ends when either side does, which is how the other learns of a kill.
func (w *witness) relay(client net.Conn, node string) {
	defer client.Close()
	server, err := net.Dial("tcp", node)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		defer client.Close()
		_, _ = io.Copy(client, server)
	}()

	requests := io.TeeReader(client, server)
	for {
		var size uint32
		if binary.Read(requests, binary.BigEndian, &size) != nil {
			return
		}
		request := make([]byte, size)
		if _, err := io.ReadFull(requests, request); err != nil {
			return
		}
		w.mu.Lock()
		w.asked[nameOfRequest(request)]++
		w.mu.Unlock()
	}
}

// nameOfRequest returns the name of a request's API. Metadata gets another name if it would create the topics that it asks for.
func nameOfRequest(request []byte) string {
	reader := &kbin.Reader{Src: request}
	key := reader.Int16()
	if key != kmsg.Metadata.Int16() {
		return kmsg.NameForKey(key)
	}

	metadata := kmsg.MetadataRequest{Version: reader.Int16()}
	// The correlation id and the client id come before the body.
	reader.Int32()
	reader.NullableString()
	if metadata.IsFlexible() {
		kmsg.SkipTags(reader)
	}
	if metadata.ReadFrom(reader.Src) != nil || metadata.AllowAutoTopicCreation {
		return "Metadata that may create topics"
	}
	return "Metadata"
}

// assertOnlyRead checks that Yarder has fetched, and has sent no request that can change anything.
func (w *witness) assertOnlyRead(t *testing.T) {
	t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	t.Logf("Yarder asked the source: %v", w.asked)
	assert.Positive(t, w.asked["Fetch"])
	for name := range w.asked {
		assert.True(t, onlyReads(name), "Yarder sent %s to the source", name)
	}
}

func onlyReads(request string) bool {
	others := []string{"ApiVersions", "Metadata", "Fetch", "OffsetFetch", "OffsetForLeaderEpoch", "FindCoordinator"}
	return strings.HasPrefix(request, "List") || strings.Contains(request, "Describe") || slices.Contains(others, request)
}
