package conformance_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
)

// The types of acknowledgement.
const (
	accept  = 1
	release = 2
	reject  = 3
	renew   = 4
)

// A sharer is a member of a share group. It fetches only partition 0.
type sharer struct {
	*member
	topic        topic
	version      int16
	sessionEpoch int32
}

// sharedTopic gives the script's group settings, as name=value, and then creates a topic. A Kafka broker applies its cluster's
// changes in order, so the settings are in force once a member has been assigned the topic.
func (s *session) sharedTopic(settings ...string) topic {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: s.name + "g"}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	s.ask("settings", 1, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}})
	return s.topic()
}

// sharer returns a member that has joined and been given partitions. That takes Kafka several heartbeats and epochs.
func (t topic) sharer(id string) *sharer {
	m := &sharer{member: t.member("g", t), topic: t, version: 2}
	m.id = id
	answer := m.do(1, m.heartbeatRequest(), has(" Partitions=[")).(*kmsg.ShareGroupHeartbeatResponse)
	m.generation = answer.MemberEpoch
	return m
}

func (m *sharer) heartbeatRequest() *kmsg.ShareGroupHeartbeatRequest {
	return &kmsg.ShareGroupHeartbeatRequest{
		GroupID: m.group, MemberID: m.id, MemberEpoch: m.generation, SubscribedTopicNames: []string{m.topic.name},
	}
}

func (m *sharer) leave() {
	m.ask("left", 1, &kmsg.ShareGroupHeartbeatRequest{GroupID: m.group, MemberID: m.id, MemberEpoch: -1})
}

func (m *sharer) nextEpoch() int32 {
	m.sessionEpoch++
	return m.sessionEpoch - 1
}

func (m *sharer) fetchRequest(maxRecords int32) *kmsg.ShareFetchRequest {
	return &kmsg.ShareFetchRequest{
		GroupID: &m.group, MemberID: &m.id, ShareSessionEpoch: m.nextEpoch(),
		MaxWaitMillis: 200, MinBytes: 1, MaxBytes: ampleBytes, MaxRecords: maxRecords, BatchSize: 500,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: m.topic.id, Partitions: []kmsg.ShareFetchRequestTopicPartition{{}}}},
	}
}

// fetch sends one request, and returns the answer for the partition, which is empty if it has no news.
func (m *sharer) fetch(request *kmsg.ShareFetchRequest) (answer kmsg.ShareFetchResponseTopicPartition) {
	response := m.exchange(m.version, request).(*kmsg.ShareFetchResponse)
	require.Zero(m, response.ErrorCode)
	for _, t := range response.Topics {
		answer = t.Partitions[0]
	}
	return answer
}

// acquire fetches until it gets records, and notes them.
func (m *sharer) acquire(what string, maxRecords int32, mode int8) {
	for deadline := time.Now().Add(rig.Patience); ; {
		request := m.fetchRequest(maxRecords)
		request.ShareAcquireMode = mode
		answer := m.fetch(request)
		if len(answer.AcquiredRecords) > 0 {
			m.note(what, answer.AcquiredRecords)
			m.note(what, renderBatches(answer.Records))
			return
		}
		require.True(m, time.Now().Before(deadline), "%s: still %s", what, render(answer))
	}
}

func (m *sharer) getsNothing(what string) { m.note(what, m.fetch(m.fetchRequest(500)).AcquiredRecords) }

func (m *sharer) acknowledgeRequest(first, last int64, types ...int8) *kmsg.ShareAcknowledgeRequest {
	batch := kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{FirstOffset: first, LastOffset: last, AcknowledgeTypes: types}
	partition := kmsg.ShareAcknowledgeRequestTopicPartition{}
	partition.AcknowledgementBatches = append(partition.AcknowledgementBatches, batch)
	return &kmsg.ShareAcknowledgeRequest{
		GroupID: &m.group, MemberID: &m.id, ShareSessionEpoch: m.nextEpoch(), IsRenewAck: slices.Contains(types, renew),
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{TopicID: m.topic.id, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{partition}}},
	}
}

func (m *sharer) acknowledge(what string, first, last int64, types ...int8) {
	m.note(what, m.exchange(m.version, m.acknowledgeRequest(first, last, types...)))
}

func (m *sharer) offsetsRequest() *kmsg.DescribeShareGroupOffsetsRequest {
	topics := []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: m.topic.name, Partitions: []int32{0}}}
	return &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: m.group, Topics: topics}}}
}

// append writes batches of these sizes to partition 0.
func (t topic) append(sizes ...int) {
	for _, size := range sizes {
		require.Zero(t, t.produce(9, t.produceRequest(0, plain(0, size).Bytes())).ErrorCode)
	}
}

// unnoted returns a copy of the session whose notes go nowhere.
func (s *session) unnoted() *session {
	quiet := *s
	quiet.transcript = new([]string)
	return &quiet
}

func TestSharersAcquireAcceptReleaseAndRejectRecordsInEveryVersion(t *testing.T) {
	same(t, func(s *session) {
		for _, v := range s.versions(kmsg.ShareFetch) {
			named := *s
			named.name += string(rune('0' + v))
			t := named.sharedTopic("share.auto.offset.reset=earliest")
			t.append(4, 4, 4)
			first := t.sharer("first")
			second := t.sharer("second")
			first.version = v
			second.version = v

			first.acquire("whole batches", 5, 0)
			second.acquire("the rest", 500, 0)
			second.getsNothing("all are locked")
			second.acknowledge("another's", 0, 3, accept)
			first.acknowledge("partly another's", 6, 9, accept)
			second.acknowledge("too far", 8, 12, accept)
			first.acknowledge("a bad type", 0, 0, 9)
			first.acknowledge("too few types", 0, 2, accept, accept)
			first.acknowledge("renewed", 0, 3, renew)
			first.acknowledge("each in its way", 0, 3, accept, reject, release, accept)
			first.acknowledge("twice", 3, 3, accept)
			second.acquire("the released one", 500, 0)
			second.acknowledge("accepted", 2, 2, accept)

			request := second.fetchRequest(500)
			request.Topics[0].Partitions[0].AcknowledgementBatches = []kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{
				{FirstOffset: 8, LastOffset: 11, AcknowledgeTypes: []int8{accept}},
			}
			second.note("with a fetch", second.fetch(request).AcknowledgeErrorCode)

			first.ask("closed", v, &kmsg.ShareAcknowledgeRequest{GroupID: &first.group, MemberID: &first.id, ShareSessionEpoch: -1})
			second.acquire("what the closed session held", 500, 0)
			second.acknowledge("the last", 4, 7, accept)
			// The start offset that Kafka reports is one acknowledgement behind.
			second.do(1, second.offsetsRequest(), has("Lag=0"))
		}
	})
}

func TestARecordIsDeliveredAgainUntilTheLimit(t *testing.T) {
	same(t, func(s *session) {
		t := s.sharedTopic("share.auto.offset.reset=by_duration:P1D")
		t.append(1)
		m := t.sharer("only")
		for range 5 {
			m.acquire("again", 500, 0)
			m.acknowledge("released", 0, 0, release)
		}
		m.getsNothing("given up")

		t.append(10)
		noRoom := m.fetchRequest(500)
		noRoom.MaxBytes = 0
		m.note("no bytes", m.fetch(noRoom).AcquiredRecords)
		m.acquire("no more than asked for", 3, 1)
		m.acquire("the rest of the batch", 500, 1)
	})
}

func TestRecordsGoToAnotherSharerWhenALockRunsOutOrAConnectionEnds(t *testing.T) {
	same(t, func(s *session) {
		t := s.sharedTopic("share.auto.offset.reset=earliest", "share.record.lock.duration.ms=1000")
		t.append(3)
		slow := t.sharer("slow")
		other := t.sharer("other")
		slow.acquire("first", 500, 0)
		other.acquire("after the lock", 500, 0)
		slow.acknowledge("too late", 0, 2, accept)

		require.NoError(s, other.conn.Close())
		slow.acquire("after the connection", 500, 0)
	})
}

func TestAShareGroupBeginsAtTheEndAndCanLeaveOutAbortedRecords(t *testing.T) {
	same(t, func(s *session) {
		t := s.sharedTopic("share.isolation.level=read_committed")
		t.append(5)
		m := t.sharer("only")
		// Kafka begins the partition some time after the first fetch. Once a record has arrived, it has.
		var begun int64
		for begun == 0 {
			t.append(1)
			for _, r := range m.fetch(m.fetchRequest(500)).AcquiredRecords {
				begun = r.FirstOffset
			}
			require.Less(m, m.sessionEpoch, int32(200))
		}
		m.note("begins after the old records", begun >= 5)
		// Each fetch has followed one append.
		end := 5 + int64(m.sessionEpoch)

		p := t.producer("p")
		p.init("an id", 4)
		// The offsets depend on how long that took, so these answers are not compared.
		p.session = t.unnoted()
		for _, commit := range []bool{false, true} {
			p.add("added", 3, 0)
			p.write("written", 9, true)
			p.end("ended", 3, commit)
		}
		p.add("added", 3, 0)
		p.write("left open", 9, true)

		// Kafka also hands out the offsets of control batches, which are 2 and 5 past that end, and has the client skip them.
		var delivered []int64
		for deadline := time.Now().Add(rig.Patience); !slices.Contains(delivered, 4) && time.Now().Before(deadline); {
			for _, r := range m.fetch(m.fetchRequest(500)).AcquiredRecords {
				for offset := r.FirstOffset; offset <= r.LastOffset; offset++ {
					delivered = append(delivered, offset-end)
				}
			}
		}
		m.note("delivered", slices.DeleteFunc(delivered, func(offset int64) bool { return offset < 0 || offset == 2 || offset == 5 }))
	})
}

func TestWrongRequestsOfSharersAreRefused(t *testing.T) {
	type heartbeat = kmsg.ShareGroupHeartbeatRequest
	type fetch = kmsg.ShareFetchRequest
	same(t, func(s *session) {
		t := s.topic()
		m := t.sharer("only")
		classic := t.member("classic", t)
		classic.join(9)
		for what, spoil := range sorted(map[string]func(*heartbeat){
			"no group":        func(r *heartbeat) { r.GroupID = "" },
			"another group":   func(r *heartbeat) { r.GroupID += "other" },
			"a classic group": func(r *heartbeat) { r.GroupID, r.MemberEpoch = classic.group, 0 },
			"no member":       func(r *heartbeat) { r.MemberID = "" },
			"a stranger":      func(r *heartbeat) { r.MemberID = "stranger" },
			"an empty rack":   func(r *heartbeat) { r.RackID = new("") },
			"no subscription": func(r *heartbeat) { r.MemberEpoch, r.SubscribedTopicNames = 0, nil },
			"a bad epoch":     func(r *heartbeat) { r.MemberEpoch = -2 },
			"ahead":           func(r *heartbeat) { r.MemberEpoch += 50 },
		}) {
			request := m.heartbeatRequest()
			spoil(request)
			m.ask(what, 1, request)
		}

		m.sessionEpoch = 1
		m.acknowledge("no session", 0, 0, accept)
		m.sessionEpoch = 0
		m.acknowledge("cannot open one", 0, 0, accept)
		m.sessionEpoch = 0
		m.fetch(m.fetchRequest(1))
		for what, spoil := range sorted(map[string]func(*fetch){
			"a wrong epoch":    func(r *fetch) { r.ShareSessionEpoch = 50 },
			"no session":       func(r *fetch) { r.MemberID = new("stranger") },
			"a long id":        func(r *fetch) { r.MemberID = new(strings.Repeat("x", 37)) },
			"renews and reads": func(r *fetch) { r.IsRenewAck = true },
		}) {
			request := m.fetchRequest(1)
			spoil(request)
			m.note(what, kerr.ErrorForCode(m.exchange(2, request).(*kmsg.ShareFetchResponse).ErrorCode).Error())
		}

		// The other kinds of group do not take a share group's id.
		intruder := t.consumer("intruder")
		intruder.tryHeartbeat("a consumer", func(*kmsg.ConsumerGroupHeartbeatRequest) {})
		intruder.look("as a group of consumers")
		intruder.describe("as a classic group", 6)
		intruder.id = ""
		intruder.ask("a classic member", 3, intruder.joinRequest())
		intruder.generation = -1
		intruder.ask("an offset", 9, intruder.commitRequest(t, 0))
	})
}

func TestAShareGroupIsDescribedResetAndDeleted(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		t.append(5, 5)
		m := t.sharer("only")
		look := func(what string) {
			request := &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{m.group}, IncludeAuthorizedOperations: true}
			described := m.do(1, request).(*kmsg.ShareGroupDescribeResponse).Groups[0]
			described.GroupEpoch = 0
			described.AssignmentEpoch = 0
			for i := range described.Members {
				described.Members[i].MemberEpoch = 0
			}
			m.note(what, described)
			listed := m.do(5, &kmsg.ListGroupsRequest{TypesFilter: []string{"share"}}).(*kmsg.ListGroupsResponse).Groups
			m.note(what, slices.DeleteFunc(listed, func(g kmsg.ListGroupsResponseGroup) bool { return g.Group != m.group }))
		}
		reset := &kmsg.AlterShareGroupOffsetsRequest{GroupID: m.group, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{
			{Topic: t.name, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{StartOffset: 3}, {Partition: 9}}},
			{Topic: t.name + "missing", Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{}}},
		}}
		forget := &kmsg.DeleteShareGroupOffsetsRequest{
			GroupID: m.group, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: t.name}, {Topic: t.name + "missing"}},
		}
		remove := &kmsg.DeleteGroupsRequest{Groups: []string{m.group}}

		look("with a member")
		m.ask("not begun", 1, m.offsetsRequest())
		m.ask("with a member", 0, reset)
		m.ask("with a member", 0, forget)
		m.ask("with a member", 2, remove)

		m.leave()
		look("empty")
		m.ask("reset", 0, reset)
		// Version 1 has the lag too, which Kafka does not know after a reset.
		m.ask("reset", 0, m.offsetsRequest(), has("StartOffset=3"))
		m.acquire("from the middle of a batch", 500, 0)
		m.acknowledge("accepted", 3, 9, accept)

		m.ask("forgotten", 0, forget)
		m.ask("forgotten again", 0, forget)
		m.ask("deleted", 2, remove)
		look("gone")
		m.ask("gone", 0, forget)
	})
}
