package conformance_test

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
)

// A session is one run of a script against one broker.
type session struct {
	*testing.T
	address string
	conn    net.Conn
	// name begins the names of the script's topics, groups and transactional ids. It is the same for both brokers.
	name       string
	transcript *[]string
}

// same runs a script against both brokers, and requires that it notes the same of each.
func same(t *testing.T, script func(s *session)) {
	sameAt(t, kafkaAddress, yarderAddress, script)
}

func sameAt(t *testing.T, kafka, yarder string, script func(s *session)) {
	t.Parallel()
	name := "c" + rand.Text()[:8]
	var runs sync.WaitGroup
	start := func(broker, address string, transcript *[]string) {
		runs.Go(func() {
			t.Run(broker, func(t *testing.T) {
				s := &session{T: t, address: address, name: name, transcript: transcript}
				script(s.newConnection())
			})
		})
	}

	// The two runs go side by side, because much of a script's time is spent waiting.
	var ofKafka, ofYarder []string
	start("Kafka", kafka, &ofKafka)
	start("Yarder", yarder, &ofYarder)
	runs.Wait()

	require.NotEmpty(t, ofKafka)
	require.Len(t, ofYarder, len(ofKafka))
	for i := range ofKafka {
		if ofYarder[i] != ofKafka[i] {
			assert.Fail(t, "the answers differ", "Kafka:  %s\nYarder: %s", ofKafka[i], ofYarder[i])
		}
	}
}

// newConnection returns a copy of the session that has a connection of its own.
func (s *session) newConnection() *session {
	next := *s
	var err error
	next.conn, err = net.Dial("tcp", s.address)
	require.NoError(s, err)
	s.Cleanup(func() { _ = next.conn.Close() })
	return &next
}

const correlationID = 7

func (s *session) send(version int16, request kmsg.Request) {
	request.SetVersion(version)
	require.NoError(s, s.conn.SetDeadline(time.Now().Add(rig.Patience)))
	formatter := kmsg.NewRequestFormatter(kmsg.FormatterClientID("client"))
	_, err := s.conn.Write(formatter.AppendRequest(nil, request, correlationID))
	require.NoError(s, err)
}

// receive returns nil if the broker has closed the connection.
func (s *session) receive(request kmsg.Request) kmsg.Response {
	var size int32
	if err := binary.Read(s.conn, binary.BigEndian, &size); err != nil {
		require.NotErrorIs(s, err, os.ErrDeadlineExceeded, "%s does not answer %T", s.address, request)
		return nil
	}
	data := make([]byte, size)
	_, err := io.ReadFull(s.conn, data)
	require.NoError(s, err)

	// The header has the correlation id and, in flexible versions of every API but ApiVersions, an empty list of tagged fields.
	require.EqualValues(s, correlationID, binary.BigEndian.Uint32(data))
	data = data[4:]
	response := request.ResponseKind()
	if response.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		data = data[1:]
	}
	require.NoError(s, response.ReadFrom(data))
	return response
}

// transientErrors are those that Kafka gives while it is loading or electing. Scripts wait them out.
// Yarder is given no such allowance.
var transientErrors = []string{
	"COORDINATOR_LOAD_IN_PROGRESS",
	"COORDINATOR_NOT_AVAILABLE",
	"NOT_COORDINATOR",
	"CONCURRENT_TRANSACTIONS",
	"NOT_LEADER_FOR_PARTITION",
	"LEADER_NOT_AVAILABLE",
	"NOT_ENOUGH_REPLICAS",
}

// mustRetry reports whether a rendered answer is one of Kafka's transientErrors.
func (s *session) mustRetry(answer string) bool {
	if s.address != kafkaAddress && s.address != securedKafkaAddress {
		return false
	}
	return slices.ContainsFunc(transientErrors, func(code string) bool { return strings.Contains(answer, code) })
}

// verifying keeps Kafka from checking two sessions' transactional writes in one batch. It chooses between
// TRANSACTION_ABORTABLE and INVALID_TXN_STATE for the whole batch, by the version of the first request in it.
var verifying sync.Mutex

// exchange sends a request and returns its answer.
func (s *session) exchange(version int16, request kmsg.Request) kmsg.Response {
	produce, isProduce := request.(*kmsg.ProduceRequest)
	transactional := isProduce && produce.TransactionID != nil
	if transactional || request.Key() == kmsg.TxnOffsetCommit.Int16() {
		verifying.Lock()
		defer verifying.Unlock()
	}
	s.send(version, request)
	return s.receive(request)
}

// do sends a request and returns its answer, without noting it. It repeats the request while Kafka gives a transient error.
// If a condition such as has or lacks is given, it also repeats it until the rendered answer meets that.
func (s *session) do(version int16, request kmsg.Request, until ...func(answer string) bool) kmsg.Response {
	s.Helper()
	deadline := time.Now().Add(rig.Patience / 4)
	for {
		response := s.exchange(version, request)
		answer := render(response)
		awaited := len(until) == 0 || until[0](answer)
		if awaited && !s.mustRetry(answer) {
			return response
		}
		require.True(s, time.Now().Before(deadline), "%T still gets %s", request, answer)
		time.Sleep(20 * time.Millisecond)
	}
}

func has(text string) func(string) bool {
	return func(answer string) bool { return strings.Contains(answer, text) }
}

func lacks(text string) func(string) bool {
	return func(answer string) bool { return !has(text)(answer) }
}

// ask sends a request as do does, and notes the answer in the transcript.
func (s *session) ask(what string, version int16, request kmsg.Request, until ...func(string) bool) kmsg.Response {
	s.Helper()
	response := s.do(version, request, until...)
	if fetched, ok := response.(*kmsg.FetchResponse); ok {
		s.fetchRest(request.(*kmsg.FetchRequest), fetched)
	}
	s.note(fmt.Sprintf("%s (%s v%d)", what, kmsg.NameForKey(request.Key()), version), response)
	return response
}

// fetchRest completes the answer to a fetch that had room for everything. Either broker ends an answer where a
// segment ends, and where Yarder's segments end depends on when its janitor ran.
func (s *session) fetchRest(request *kmsg.FetchRequest, response *kmsg.FetchResponse) {
	wanted := request.Topics[0].Partitions[0]
	if len(response.Topics) == 0 || min(request.MaxBytes, wanted.PartitionMaxBytes) < ampleBytes {
		return
	}

	whole := &response.Topics[0].Partitions[0]
	batches := whole.RecordBatches
	for len(batches) > 0 {
		wanted.FetchOffset = s.offsetAfter(batches)
		next := *request
		next.MaxWaitMillis = 0
		next.Topics = slices.Clone(request.Topics)
		next.Topics[0].Partitions = []kmsg.FetchRequestTopicPartition{wanted}
		more := s.do(request.Version, &next).(*kmsg.FetchResponse).Topics[0].Partitions[0]

		batches = more.RecordBatches
		whole.RecordBatches = slices.Concat(whole.RecordBatches, batches)
		for _, aborted := range more.AbortedTransactions {
			if !listsAbort(whole, aborted.FirstOffset) {
				whole.AbortedTransactions = append(whole.AbortedTransactions, aborted)
			}
		}
	}
}

// offsetAfter returns the offset that follows the last of some record batches.
func (s *session) offsetAfter(batches []byte) int64 {
	var batch kmsg.RecordBatch
	for len(batches) > 0 {
		require.NoError(s, batch.ReadFrom(batches))
		batches = batches[logOverhead+batch.Length:]
	}
	return batch.FirstOffset + int64(batch.LastOffsetDelta) + 1
}

func listsAbort(partition *kmsg.FetchResponseTopicPartition, firstOffset int64) bool {
	for _, aborted := range partition.AbortedTransactions {
		if aborted.FirstOffset == firstOffset {
			return true
		}
	}
	return false
}

// note adds a value to the transcript.
func (s *session) note(what string, value any) {
	*s.transcript = append(*s.transcript, what+": "+render(value))
}

// versions returns every version of an API that Kafka advertises.
func (s *session) versions(key kmsg.Key) []int16 {
	kafka := *s
	kafka.address = kafkaAddress
	request := &kmsg.ApiVersionsRequest{ClientSoftwareName: "a", ClientSoftwareVersion: "1"}
	response := kafka.newConnection().do(3, request).(*kmsg.ApiVersionsResponse)

	var versions []int16
	for _, api := range response.ApiKeys {
		if api.ApiKey != key.Int16() {
			continue
		}
		for v := api.MinVersion; v <= api.MaxVersion; v++ {
			versions = append(versions, v)
		}
	}
	return versions
}

// awaitPacks gives Yarder's janitor the time to roll what has been written into packs.
func (s *session) awaitPacks() {
	if s.address == yarderAddress {
		time.Sleep(3 * time.Second)
	}
}

// sorted iterates over a map in the order of its keys, so that both transcripts have the same order.
func sorted[V any](m map[string]V) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if !yield(key, m[key]) {
				return
			}
		}
	}
}
