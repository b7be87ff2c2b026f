package tier

// This file defines the protocol between the plugin and the daemon. It is private to a jar and a binary of the same version.
// The plugin's side is in Launcher.java, Daemon.java, Requests.java and Connection.java.
//
//   - Standard input carries one line of JSON, a hello, and then stays open for as long as the daemon should live.
//   - Standard output carries one line, whose fields are separated by tabs. It is either "refused" and the reason, or
//     "ready", the timeouts in milliseconds for a copy, a fetch, a delete and a ping, and the socket's path.
//   - Standard error carries log lines. Each is the first letter of a level, a space and the text.
//   - A connection carries one line of JSON, a request, and then frames in reply. A frame is a type byte, a 32-bit length
//     and the payload. Closing the connection cancels the call.

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/tier/stall"
)

// maxLine is the size in bytes of the longest hello or request.
const maxLine = 16 << 20

// A hello is what the plugin tells a daemon that it has just started.
type hello struct {
	Version  string            `json:"version"`
	Settings map[string]string `json:"settings"`
	// Properties are the JVM's system properties about AWS, proxies and directories.
	Properties map[string]string `json:"properties"`
	// TrustAnchors are the certificates that the JVM trusts, in DER.
	TrustAnchors [][]byte `json:"trustAnchors"`
	// Secret is random, and the same for every daemon of one plugin.
	Secret []byte `json:"secret"`
	// Replacement says that an earlier daemon of this plugin died.
	Replacement bool `json:"replacement"`
	Debug       bool `json:"debug"`
}

// These are the operations of a request. Kafka asks for the first four, and the plugin's own threads for the last two.
const (
	opCopy   = "copy"
	opFetch  = "fetch"
	opIndex  = "index"
	opDelete = "delete"
	opPing   = "ping"
	opWatch  = "watch"
)

// A request is the first and only thing that the plugin sends on a connection.
type request struct {
	Op      string       `json:"op"`
	Debug   bool         `json:"debug"`
	Segment segment.Meta `json:"segment"`
	// Custom is the custom metadata that the segment's copy returned to Kafka.
	Custom []byte `json:"custom"`
	// Size is the size of the segment's log, according to Kafka's metadata.
	Size int64 `json:"size"`

	// These are for a copy. Paths is keyed by "log" and by the names of the indexes.
	Paths        map[string]string `json:"paths"`
	LeaderEpochs []byte            `json:"leaderEpochIndex"`

	// These are for a watch. The methods of stall.Detector describe them.
	Leaders      []stall.Leader  `json:"leaders"`
	CopiesAtOnce map[string]bool `json:"meant"`
	Report       stall.Report    `json:"report"`

	// Start is the first byte to read. For an index it is zero, unless the plugin is resuming a stream.
	Start int64 `json:"start"`
	// End is the byte after the last one of a fetch.
	End int64 `json:"end"`
	// Index is the name of the index to read.
	Index string `json:"index"`
}

func (r *request) isRead() bool { return r.Op == opFetch || r.Op == opIndex }

func (r *request) isFromKafka() bool { return r.Op != opPing && r.Op != opWatch }

// partitionName returns the segment's partition as Kafka writes it, such as "orders-3".
func (r *request) partitionName() string {
	return fmt.Sprintf("%s-%d", r.Segment.Topic, r.Segment.Partition)
}

// These are the types of frame.
const (
	// frameLog holds a line as on standard error, without the newline.
	frameLog = 'L'
	// frameStatus holds the milliseconds that do not count against a copy's deadline (64 bits), and then its phase.
	frameStatus = 'S'
	// frameLength holds the number of bytes that the data frames will carry in all (64 bits).
	frameLength = 'N'
	// frameData holds bytes of a log or an index.
	frameData = 'D'
	// frameDone is the final frame of a call that succeeded. For a copy it holds the stored size (64 bits) and then the custom
	// metadata. For a ping it holds the JMX events, and for a watch the reply of checkStalls.
	frameDone = 'K'
	// frameError is the final frame of a call that failed. It holds one of the kinds below, and then the message.
	frameError = 'E'
)

// These are the kinds of error. Operation.java decides which of them Kafka sees as "not found".
const (
	errorFailed = 'F'
	// errorMissing says that an object does not exist.
	errorMissing = 'M'
	// errorNoIndex says that, according to its manifest, the segment has no transaction index.
	errorNoIndex = 'X'
)

func errorKind(err error) byte {
	switch {
	case errors.Is(err, segment.ErrNoIndex):
		return errorNoIndex
	case store.ClassOf(err) == store.NotFound:
		return errorMissing
	}
	return errorFailed
}

func frameHeader(kind byte, length int) []byte {
	return binary.BigEndian.AppendUint32([]byte{kind}, uint32(length))
}

func frame(kind byte, payload []byte) []byte {
	return append(frameHeader(kind, len(payload)), payload...)
}

func int64Bytes(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

// readLine decodes one line of JSON.
func readLine(r *bufio.Reader, into any) error {
	var line []byte
	for {
		part, more, err := r.ReadLine()
		if err != nil {
			return err
		}
		line = append(line, part...)
		if len(line) > maxLine {
			return fmt.Errorf("it is longer than the limit of %d bytes", maxLine)
		}
		if !more {
			return json.Unmarshal(line, into)
		}
	}
}
