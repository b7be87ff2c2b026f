// Package conformance_test sends the same requests to Kafka 4.2 and to Yarder, and requires the same answers.
package conformance_test

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

var (
	kafkaAddress, yarderAddress string
	// At these, clients sign in with SASL and need ACLs.
	securedKafkaAddress, securedYarderAddress string
)

func TestMain(m *testing.M) {
	rig.Main(m, servers.BuildPlugin, func() error {
		dir, err := os.MkdirTemp("", "yarder-conformance-")
		if err != nil {
			return err
		}
		rig.AtExit(func() { _ = os.RemoveAll(dir) })
		// Its janitor is kept busy, so that answers come from the WAL and from segments alike.
		yarder := servers.NewYarder(dir, "--data", dir+"/yarder", "--group-initial-delay=0s", "--wal-file-age=100ms", "--roll-age=1s", "--cache-bytes=4MiB")
		if err := yarder.Start(context.Background()); err != nil {
			return err
		}
		rig.AtExit(yarder.Kill)
		if err := startSecuredYarder(dir + "/secured"); err != nil {
			return err
		}
		securedKafkaAddress = fmt.Sprint("127.0.0.1:", servers.FreePort())
		kafka, err := servers.StartKafka(context.Background(), servers.KafkaConfig{
			Dir:      dir,
			Listener: "SASL_PLAINTEXT://" + securedKafkaAddress,
			Settings: rig.Merge(kafkasSecurity(), map[string]string{"transaction.abort.timed.out.transaction.cleanup.interval.ms": "500"}),
		})
		if err == nil {
			rig.AtExit(kafka.Kill)
			kafkaAddress, yarderAddress = kafka.Address, yarder.Address
		}
		return err
	})
}

// A session is one run of a script against one broker.
type session struct {
	*testing.T
	address    string
	conn       net.Conn
	name       string // of its topics, groups and transactional ids; the same for both brokers
	transcript *[]string
}

// same runs a script against both brokers, and requires that it notes the same of each.
func same(t *testing.T, script func(s *session)) {
	sameAt(t, kafkaAddress, yarderAddress, script)
}

func sameAt(t *testing.T, kafka, yarder string, script func(s *session)) {
	t.Parallel()
	name := "c" + rand.Text()[:8]
	var transcripts [2][]string
	var runs sync.WaitGroup // side by side, since much of a script's time is waiting
	for i, address := range []string{kafka, yarder} {
		runs.Go(func() {
			t.Run([]string{"Kafka", "Yarder"}[i], func(t *testing.T) {
				script((&session{T: t, address: address, name: name, transcript: &transcripts[i]}).another())
			})
		})
	}
	runs.Wait()
	require.NotEmpty(t, transcripts[0])
	require.Len(t, transcripts[1], len(transcripts[0]))
	for i, kafka := range transcripts[0] {
		if yarder := transcripts[1][i]; yarder != kafka {
			assert.Fail(t, "the answers differ", "Kafka:  %s\nYarder: %s", kafka, yarder)
		}
	}
}

// another returns the session on a new connection.
func (s *session) another() *session {
	next := *s
	var err error
	next.conn, err = net.Dial("tcp", s.address)
	require.NoError(s, err)
	s.Cleanup(func() { _ = next.conn.Close() })
	return &next
}

func (s *session) send(version int16, request kmsg.Request) {
	request.SetVersion(version)
	require.NoError(s, s.conn.SetDeadline(time.Now().Add(rig.Patience)))
	_, err := s.conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("client")).AppendRequest(nil, request, 7))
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
	require.EqualValues(s, 7, binary.BigEndian.Uint32(data))
	response := request.ResponseKind()
	if data = data[4:]; response.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		data = data[1:]
	}
	require.NoError(s, response.ReadFrom(data))
	return response
}

// passing are the errors with which Kafka asks for a moment. Yarder has no such moments.
var passing = []string{"COORDINATOR_LOAD_IN_PROGRESS", "COORDINATOR_NOT_AVAILABLE", "NOT_COORDINATOR", "CONCURRENT_TRANSACTIONS", "NOT_LEADER_FOR_PARTITION", "LEADER_NOT_AVAILABLE", "NOT_ENOUGH_REPLICAS"}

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

// do makes a request, and repeats it while Kafka asks for that or until says so.
func (s *session) do(version int16, request kmsg.Request, until ...func(answer string) bool) kmsg.Response {
	s.Helper()
	for deadline := time.Now().Add(rig.Patience / 4); ; time.Sleep(20 * time.Millisecond) {
		response := s.exchange(version, request)
		answer := render(response)
		isKafka := s.address == kafkaAddress || s.address == securedKafkaAddress
		busy := isKafka && slices.ContainsFunc(passing, func(code string) bool { return strings.Contains(answer, code) })
		if !busy && (len(until) == 0 || until[0](answer)) {
			return response
		}
		require.True(s, time.Now().Before(deadline), "%T still gets %s", request, answer)
	}
}

func has(text string) func(string) bool {
	return func(answer string) bool { return strings.Contains(answer, text) }
}

func lacks(text string) func(string) bool {
	return func(answer string) bool { return !has(text)(answer) }
}

// ask is do, and notes the answer.
func (s *session) ask(what string, version int16, request kmsg.Request, until ...func(string) bool) kmsg.Response {
	s.Helper()
	response := s.do(version, request, until...)
	if fetched, ok := response.(*kmsg.FetchResponse); ok {
		s.readOn(request.(*kmsg.FetchRequest), fetched)
	}
	s.note(fmt.Sprintf("%s (%s v%d)", what, kmsg.NameForKey(request.Key()), version), response)
	return response
}

// readOn completes the answer to a fetch that had room for everything. Either broker ends an answer where a
// segment ends, and where Yarder's do depends on when its janitor came by.
func (s *session) readOn(request *kmsg.FetchRequest, response *kmsg.FetchResponse) {
	const ample = 1 << 20
	wanted := request.Topics[0].Partitions[0]
	if len(response.Topics) == 0 || min(request.MaxBytes, wanted.PartitionMaxBytes) < ample {
		return
	}
	whole := &response.Topics[0].Partitions[0]
	for last := whole.RecordBatches; len(last) > 0; {
		for len(last) > 0 {
			var b kmsg.RecordBatch
			require.NoError(s, b.ReadFrom(last))
			wanted.FetchOffset = b.FirstOffset + int64(b.LastOffsetDelta) + 1
			last = last[12+b.Length:]
		}
		next := *request
		next.MaxWaitMillis = 0
		next.Topics = slices.Clone(request.Topics)
		next.Topics[0].Partitions = []kmsg.FetchRequestTopicPartition{wanted}
		more := s.do(request.Version, &next).(*kmsg.FetchResponse).Topics[0].Partitions[0]
		last = more.RecordBatches
		whole.RecordBatches = slices.Concat(whole.RecordBatches, last)
		for _, abort := range more.AbortedTransactions {
			known := slices.ContainsFunc(whole.AbortedTransactions, func(a kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
				return a.FirstOffset == abort.FirstOffset
			})
			if !known {
				whole.AbortedTransactions = append(whole.AbortedTransactions, abort)
			}
		}
	}
}

func (s *session) note(what string, value any) {
	*s.transcript = append(*s.transcript, what+": "+render(value))
}

// versions returns every version of an API that Kafka advertises.
func (s *session) versions(key kmsg.Key) (versions []int16) {
	kafka := *s
	kafka.address = kafkaAddress
	for _, api := range kafka.another().do(3, &kmsg.ApiVersionsRequest{ClientSoftwareName: "a", ClientSoftwareVersion: "1"}).(*kmsg.ApiVersionsResponse).ApiKeys {
		for v := api.MinVersion; api.ApiKey == key.Int16() && v <= api.MaxVersion; v++ {
			versions = append(versions, v)
		}
	}
	return versions
}

var (
	// These differ by nature, or are free text.
	ignored = strings.Fields("Version UnknownTags ThrottleMillis ErrorMessage ErrorRecords Documentation ConfigSynonyms CurrentLeader")
	// Of these, only whether they are set is compared.
	opaque = strings.Fields("TopicID ProducerID MemberID LeaderID ClusterID Port LogAppendTime StartTimestamp CoordinatorEpoch")
)

// render writes a response in a form that can be compared. Lists are sorted.
func render(value any) string { return kafkasOwn.Replace(renderField("", reflect.ValueOf(value))) }

// kafkasOwn takes out where Kafka keeps offsets, and where it sets its default of min.insync.replicas.
var kafkasOwn = strings.NewReplacer("{Topic=__consumer_offsets Partitions=[0]} ", "", "Source=DYNAMIC_DEFAULT_BROKER_CONFIG", "Source=DEFAULT_CONFIG", "Source=3", "Source=5")

func renderField(name string, v reflect.Value) string {
	switch {
	case !v.IsValid():
		return "connection closed"
	case slices.Contains(opaque, name):
		return fmt.Sprint(!v.IsZero() && (!v.CanInt() || v.Int() > 0) || name == "ProducerID" && v.Int() == 0 || name == "CoordinatorEpoch")
	case name == "ErrorCode" && v.Int() != 0:
		return kerr.TypedErrorForCode(int16(v.Int())).Message
	case name == "RecordBatches":
		return renderBatches(v.Bytes())
	case v.Kind() == reflect.Pointer && v.IsNil():
		return "null"
	case v.Kind() == reflect.Pointer:
		return renderField(name, v.Elem())
	case v.Kind() == reflect.Struct:
		var fields []string
		for field, value := range v.Fields() {
			if !slices.Contains(ignored, field.Name) {
				fields = append(fields, field.Name+"="+renderField(field.Name, value))
			}
		}
		return "{" + strings.Join(fields, " ") + "}"
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		var items []string
		for i := range v.Len() {
			items = append(items, renderField("", v.Index(i)))
		}
		return fmt.Sprint(slices.Sorted(slices.Values(items)))
	}
	return fmt.Sprint(v)
}

// renderBatches leaves out a batch that is cut off, which Kafka sends and clients drop.
func renderBatches(data []byte) (text string) {
	for {
		var b kmsg.RecordBatch
		if b.ReadFrom(data) != nil {
			return text
		}
		if b.Attributes&(1<<5|1<<3) != 0 { // the broker's clock
			b.MaxTimestamp = 0
		}
		text += fmt.Sprintf("<%d+%d epochs %d/%d attributes %#x sequence %d time %d %x>", b.FirstOffset, b.NumRecords, b.PartitionLeaderEpoch, b.ProducerEpoch,
			b.Attributes, b.FirstSequence, b.MaxTimestamp, b.Records[:min(len(b.Records), 20)])
		data = data[12+b.Length:]
	}
}
