package rig

import (
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Wire is one connection to a broker. Unlike a Kafka client, it does not retry, choose versions or look for a leader.
type Wire struct {
	net.Conn
	ClientID string
}

// Dial returns a Wire that is closed when the test ends.
func Dial(t testing.TB, address string) *Wire {
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &Wire{Conn: conn}
}

// Send writes a request, in the version that its Version field gives.
func (w *Wire) Send(request kmsg.Request) error {
	const correlationID = 1
	formatter := kmsg.NewRequestFormatter(kmsg.FormatterClientID(w.ClientID))
	_, err := w.Write(formatter.AppendRequest(nil, request, correlationID))
	return err
}

// Receive returns the bytes of the next response, with its header but without its size prefix.
func (w *Wire) Receive() ([]byte, error) {
	_ = w.SetReadDeadline(time.Now().Add(Patience))
	var size uint32
	if err := binary.Read(w, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	response := make([]byte, size)
	_, err := io.ReadFull(w, response)
	return response, err
}

// Answer receives the next response, and decodes it as the response to request.
func Answer[R kmsg.Response](t require.TestingT, w *Wire, request kmsg.Request) R {
	data, err := w.Receive()
	require.NoError(t, err)
	response := request.ResponseKind()
	require.NoError(t, response.ReadFrom(data[responseHeaderSize(request):]))
	return response.(R)
}

// responseHeaderSize counts the correlation id and, in flexible versions, an empty list of tagged fields.
// ApiVersions never has that list, so that a client can read the response before it knows the broker's versions.
func responseHeaderSize(request kmsg.Request) int {
	const correlationIDSize = 4
	if request.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		return correlationIDSize + 1
	}
	return correlationIDSize
}

// Ask sends a request and returns its response.
func Ask[R kmsg.Response](t require.TestingT, w *Wire, request kmsg.Request) R {
	require.NoError(t, w.Send(request))
	return Answer[R](t, w, request)
}
