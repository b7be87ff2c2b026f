// Package tier is the daemon behind the Kafka plugin. The plugin starts it, sends
// it each call over a Unix socket, and replaces it if it dies.
//
// Every call gets one final frame before its deadline, and a panic in one call
// is that call's failure alone.
//
// The protocol is private to a jar and a binary of the same version:
//
//   - Standard input carries one line of JSON, a hello, and then stays open for
//     as long as the daemon should live.
//   - Standard output carries one line: "refused" and the reason, or "ready", the
//     copy, fetch, delete and silence limits in milliseconds, and the socket's
//     path, all separated by tabs.
//   - Standard error carries log lines, each a level's first letter, a space and the text.
//   - A connection carries one line of JSON, a request, and then frames in reply:
//     a type byte, a 32-bit length and the payload. Closing it cancels the call.
package tier

import (
	"encoding/binary"

	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/tier/stall"
)

// maxLine bounds a hello or a request.
const maxLine = 16 << 20

type hello struct {
	Version  string            `json:"version"`
	Settings map[string]string `json:"settings"`
	// Properties are the JVM's system properties about AWS, proxies and directories.
	Properties   map[string]string `json:"properties"`
	TrustAnchors [][]byte          `json:"trustAnchors"` // DER
	// Secret is random, and the same for every daemon of one plugin.
	Secret []byte `json:"secret"`
	// Replacement says that an earlier daemon of this plugin died.
	Replacement bool `json:"replacement"`
	Debug       bool `json:"debug"`
}

type request struct {
	Op      string       `json:"op"` // ping, watch, copy, fetch, index or delete
	Debug   bool         `json:"debug"`
	Segment segment.Meta `json:"segment"`
	Custom  []byte       `json:"custom"` // what the copy returned
	Size    int64        `json:"size"`

	// For copy. Paths is keyed by "log" and the indexes' names.
	Paths        map[string]string `json:"paths"`
	LeaderEpochs []byte            `json:"leaderEpochIndex"`

	// For watch.
	Leaders []stall.Leader  `json:"leaders"`
	Meant   map[string]bool `json:"meant"`
	Report  stall.Report    `json:"report"`

	// For fetch: the first byte and the one after the last. For index: its name,
	// and the first byte, which is not zero when a stream is resumed.
	Start int64  `json:"start"`
	End   int64  `json:"end"`
	Index string `json:"index"`
}

// The types of frame.
const (
	frameLog    = 'L' // a line as on standard error, without the newline
	frameStatus = 'S' // 64 bits of milliseconds not counted against the deadline, then the phase
	frameLength = 'N' // 64 bits: how many bytes the data frames will hold
	frameData   = 'D'
	frameDone   = 'K' // final; for a copy, 64 bits of stored size and then the custom metadata; for a ping, events
	frameError  = 'E' // final; one of the kinds below, then the message
)

// The kinds of error.
const (
	errorFailed  = 'F'
	errorMissing = 'M' // an object does not exist
	errorNoIndex = 'X' // the manifest says that there is no transaction index
)

func frameHeader(kind byte, length int) []byte {
	return binary.BigEndian.AppendUint32([]byte{kind}, uint32(length))
}

func frame(kind byte, payload []byte) []byte {
	return append(frameHeader(kind, len(payload)), payload...)
}

func int64Bytes(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }
