package jvm

import (
	"bufio"
	"crypto/rand"
	"encoding/base64"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/workload"
)

// Indexes maps Kafka's index types to the endings of a Segment's files.
var Indexes = map[string]string{
	"OFFSET":            ".index",
	"TIMESTAMP":         ".timeindex",
	"PRODUCER_SNAPSHOT": ".snapshot",
	"LEADER_EPOCH":      ".epochs",
	"TRANSACTION":       ".txnindex",
}

// A Segment is what Kafka tells a plugin about one.
type Segment struct {
	Topic        string `json:"topic"`
	TopicID      string `json:"topicId"`
	Partition    int    `json:"partition"`
	ID           string `json:"id"`
	StartOffset  int64  `json:"startOffset"`
	EndOffset    int64  `json:"endOffset"`
	Size         int64  `json:"size"`
	Transactions bool   `json:"transactions"`
	Custom       []byte `json:"custom"`
	Base         string `json:"base"` // the path of its files, without their endings
}

// NewSegment writes the files of a segment whose log has this size.
func NewSegment(t testing.TB, size int64) *Segment {
	t.Helper()
	s := &Segment{
		Topic:        "orders",
		TopicID:      newID(),
		Partition:    3,
		ID:           newID(),
		StartOffset:  100,
		EndOffset:    199,
		Size:         size,
		Transactions: true,
		Base:         filepath.Join(t.TempDir(), "00000000000000000100"),
	}

	log, err := os.Create(s.Base + ".log")
	require.NoError(t, err)
	defer log.Close()
	out := bufio.NewWriterSize(log, 1<<20)
	_, err = io.CopyN(out, workload.NewLog(uint64(size)), size)
	require.NoError(t, err)
	require.NoError(t, out.Flush())

	for _, ending := range Indexes {
		require.NoError(t, os.WriteFile(s.Base+ending, []byte(ending+rand.Text()), 0o600))
	}
	return s
}

// Again returns the segment under a new id, as Kafka does when it repeats a copy.
func (s *Segment) Again() *Segment {
	again := *s
	again.ID = newID()
	again.Custom = nil
	return &again
}

// Next returns a segment with the same files that follows s in its partition.
func (s *Segment) Next() *Segment {
	next := s.Again()
	next.StartOffset = s.EndOffset + 1
	next.EndOffset = next.StartOffset + (s.EndOffset - s.StartOffset)
	return next
}

// Elsewhere returns a segment with the same files in a topic of its own.
func (s *Segment) Elsewhere() *Segment {
	other := s.Again()
	other.TopicID = newID()
	return other
}

// File returns the content of the segment's file with this ending.
func (s *Segment) File(t testing.TB, ending string) []byte {
	t.Helper()
	data, err := os.ReadFile(s.Base + ending)
	require.NoError(t, err)
	return data
}

func newID() string {
	id := make([]byte, 16)
	_, _ = rand.Read(id) // It never fails.
	return base64.RawURLEncoding.EncodeToString(id)
}
