package conformance_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type producer struct {
	topic
	txn      string
	id       int64
	epoch    int16
	sequence int32
	timeout  int32
}

func (t topic) producer(suffix string) *producer {
	t.do(3, &kmsg.FindCoordinatorRequest{CoordinatorKey: "any", CoordinatorType: 1})
	return &producer{topic: t, txn: t.session.name + suffix, id: -1, epoch: -1, timeout: 60_000}
}

func (p *producer) init(what string, v int16) {
	answer := p.ask(what, v, &kmsg.InitProducerIDRequest{TransactionalID: &p.txn, TransactionTimeoutMillis: p.timeout, ProducerID: p.id, ProducerEpoch: p.epoch}).(*kmsg.InitProducerIDResponse)
	if answer.ErrorCode == 0 {
		p.id, p.epoch, p.sequence = answer.ProducerID, answer.ProducerEpoch, 0
	}
}

func (p *producer) add(what string, v int16, partitions ...int32) {
	p.ask(what, v, &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: p.txn, ProducerID: p.id, ProducerEpoch: p.epoch, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.name, Partitions: partitions}},
	})
}

func (p *producer) write(what string, v int16, transactional bool) {
	b := plain(0, 2)
	b.Producer, b.Epoch, b.Sequence, b.Transactional = p.id, p.epoch, p.sequence, transactional
	request := p.production(0, b.Bytes())
	request.TransactionID = &p.txn
	answer := p.do(v, request).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	answer.LogStartOffset = 0 // after an error, Kafka's depends on where it arose
	if p.note(fmt.Sprint(what, " v", v), answer); answer.ErrorCode == 0 {
		p.sequence += 2
	}
}

func (p *producer) end(what string, v int16, commit bool) {
	answer := p.ask(what, v, &kmsg.EndTxnRequest{TransactionalID: p.txn, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit}).(*kmsg.EndTxnResponse)
	if v >= 5 && answer.ErrorCode == 0 {
		p.id, p.epoch, p.sequence = answer.ProducerID, answer.ProducerEpoch, 0
	}
	p.settle()
}

// settle waits until Kafka has written the markers.
func (p *producer) settle() {
	p.do(0, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.txn}}, lacks("Prepare"))
}

func (p *producer) commitOffset(what string, v int16, m *member, offset int64) {
	p.ask(what, v, &kmsg.TxnOffsetCommitRequest{
		TransactionalID: p.txn, Group: m.group, ProducerID: p.id, ProducerEpoch: p.epoch, Generation: m.generation, MemberID: m.id,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: p.name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
	})
}

func (p *producer) look(what string) {
	for isolation := range int8(2) {
		p.ask(what, 12, p.fetching(0, isolation))
		p.ask(what, 7, p.listing(-1, isolation))
	}
	p.ask(what, 0, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.txn}})
}

func TestTransactionsWithoutAnEpochBump(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		p, m := t.producer(""), s.member("", t)
		m.generation = -1
		p.end("an unknown id", 3, true)
		p.init("first", 4)
		p.end("nothing to end", 3, false)
		for v := range int16(5) {
			p.write("outside a transaction", 7+v, true)
			p.add("a missing partition", min(v, 3), 0, 9)
			p.add("added", min(v, 3), 0, 1)
			p.write("inside", 7+v, true)
			p.write("a plain batch inside", 7+v, false)
			p.commitOffset("a group that was not added", v, m, 9)
			p.ask("the group", v, &kmsg.AddOffsetsToTxnRequest{TransactionalID: p.txn, ProducerID: p.id, ProducerEpoch: p.epoch, Group: m.group})
			p.commitOffset("offsets", v, m, int64(v))
			p.ask("pending", 7, m.offsets(t))
			p.ask("pending, for an older client", 6, m.offsets(t))
			p.look("open")
			for _, commit := range []bool{v%2 == 0, v%2 == 0, v%2 != 0} {
				p.end(fmt.Sprint("commit=", commit), v, commit)
			}
			p.ask("settled", 7, m.offsets(t))
		}
		s.aged()
		p.look("ended")
		for offset := range int64(16) {
			s.ask("the aborts from here", 12, t.fetching(offset, 1))
		}
	})
}

func TestTransactionsWithAnEpochBump(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		p, m := t.producer(""), s.member("", t)
		m.join(9)
		m.do(5, m.syncing(m))
		p.init("first", 5)
		p.end("nothing to commit", 5, true)
		p.end("nothing to abort", 5, false)
		p.sequence = 2
		p.write("not from the start", 12, true)
		p.sequence = 0
		for i, commit := range []bool{true, false, true} {
			p.write("it adds its partition", 12+int16(i%2), true)
			p.commitOffset("it adds its group", 5, m, int64(i))
			m.generation++
			p.commitOffset("another generation", 5, m, 99)
			m.generation--
			late := *p
			p.end("ended", 5, commit)
			for _, again := range []bool{commit, !commit} {
				new(late).end(fmt.Sprint("again, commit=", again), 5, again)
			}
			late.write("a late batch", 12, true)
			late.commitOffset("late offsets", 5, m, 98)
			p.ask("offsets", 9, m.offsets(t))
			p.write("the next transaction", 12, true)
			late.end("a late end", 5, commit)
		}
		p.look("one is open")
	})
}

func TestANewProducerFencesTheOld(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		old, other := t.producer(""), t.producer("other")
		old.init("first", 5)
		other.init("another id", 5)
		old.write("open", 12, true)
		other.write("open behind it", 12, true)
		successor := t.producer("")
		successor.init("it aborts the old one's", 5)
		successor.settle()
		old.look("the other holds the stable offset")
		for v := range int16(6) {
			old.end("fenced", v, true)
			old.add("fenced", min(v, 3), 0)
			old.write("fenced", 7+v, true)
		}
		old.init("fenced", 3)
		old.init("fenced", 4)
		retry := *successor
		successor.init("it raises its own epoch", 4)
		retry.init("the same request again", 4)
		other.init("in the middle of a transaction", 4)
		other.settle()
		other.look("all aborted")
		for _, v := range s.versions(kmsg.ListTransactions) {
			s.ask("listed", v, &kmsg.ListTransactionsRequest{ProducerIDFilters: []int64{other.id}, StateFilters: []string{"Empty", "Odd"}, DurationFilterMillis: -1})
		}
		other.timeout = 3_600_000
		other.init("too long a timeout", 4)
	})
}

func TestATransactionThatOutlivesItsTimeoutIsAborted(t *testing.T) {
	same(t, func(s *session) {
		p := s.topic().producer("")
		p.timeout = 500
		p.init("first", 5)
		p.write("open", 12, true)
		s.do(7, p.listing(-1, 1), has("Offset=3"))
		p.settle()
		p.look("aborted")
		p.write("too late", 12, true)
		p.end("too late", 3, true)
		p.end("too late", 5, true)
		p.init("it starts over", 5)
		p.write("and goes on", 12, true)
	})
}
