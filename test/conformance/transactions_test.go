package conformance_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A producer is a transactional producer of one topic. Its methods note the broker's answers, and follow them as a client would.
// A copy of it is a producer that has missed what happened since.
type producer struct {
	topic
	transactionalID string
	id              int64
	epoch           int16
	sequence        int32
	timeoutMillis   int32
}

func (t topic) producer(suffix string) *producer {
	t.do(3, &kmsg.FindCoordinatorRequest{CoordinatorKey: "any", CoordinatorType: 1})
	return &producer{topic: t, transactionalID: t.session.name + suffix, id: -1, epoch: -1, timeoutMillis: 60_000}
}

func (p *producer) init(what string, v int16) {
	request := &kmsg.InitProducerIDRequest{
		TransactionalID:          &p.transactionalID,
		TransactionTimeoutMillis: p.timeoutMillis,
		ProducerID:               p.id,
		ProducerEpoch:            p.epoch,
	}
	answer := p.ask(what, v, request).(*kmsg.InitProducerIDResponse)
	if answer.ErrorCode == 0 {
		p.startEpoch(answer.ProducerID, answer.ProducerEpoch)
	}
}

func (p *producer) startEpoch(id int64, epoch int16) {
	p.id = id
	p.epoch = epoch
	p.sequence = 0
}

// add adds partitions to the transaction.
func (p *producer) add(what string, v int16, partitions ...int32) {
	p.ask(what, v, &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: p.transactionalID,
		ProducerID:      p.id,
		ProducerEpoch:   p.epoch,
		Topics:          []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.name, Partitions: partitions}},
	})
}

// addGroup adds a member's group to the transaction.
func (p *producer) addGroup(what string, v int16, m *member) {
	p.ask(what, v, &kmsg.AddOffsetsToTxnRequest{
		TransactionalID: p.transactionalID,
		ProducerID:      p.id,
		ProducerEpoch:   p.epoch,
		Group:           m.group,
	})
}

// write sends the producer's next batch to partition 0.
func (p *producer) write(what string, v int16, transactional bool) {
	const records = 2
	batch := plain(0, records)
	batch.Producer = p.id
	batch.Epoch = p.epoch
	batch.Sequence = p.sequence
	batch.Transactional = transactional
	request := p.produceRequest(0, batch.Bytes())
	request.TransactionID = &p.transactionalID

	answer := p.produce(v, request)
	// This is not compared, because after an error Kafka's value depends on where the error arose.
	answer.LogStartOffset = 0
	p.note(fmt.Sprint(what, " v", v), answer)
	if answer.ErrorCode == 0 {
		p.sequence += records
	}
}

func (p *producer) end(what string, v int16, commit bool) {
	request := &kmsg.EndTxnRequest{TransactionalID: p.transactionalID, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit}
	answer := p.ask(what, v, request).(*kmsg.EndTxnResponse)
	// From version 5, each transaction ends with a new epoch (KIP-890).
	if v >= 5 && answer.ErrorCode == 0 {
		p.startEpoch(answer.ProducerID, answer.ProducerEpoch)
	}
	p.settle()
}

// settle waits until Kafka has written the transaction's control batches.
func (p *producer) settle() {
	p.do(0, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.transactionalID}}, lacks("Prepare"))
}

func (p *producer) commitOffset(what string, v int16, m *member, offset int64) {
	partitions := []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}
	p.ask(what, v, &kmsg.TxnOffsetCommitRequest{
		TransactionalID: p.transactionalID,
		Group:           m.group,
		ProducerID:      p.id,
		ProducerEpoch:   p.epoch,
		Generation:      m.generation,
		MemberID:        m.id,
		Topics:          []kmsg.TxnOffsetCommitRequestTopic{{Topic: p.name, Partitions: partitions}},
	})
}

// look notes what consumers see at each isolation level, and the state of the transaction.
func (p *producer) look(what string) {
	for _, isolation := range []int8{readUncommitted, readCommitted} {
		p.ask(what, 12, p.fetchRequest(0, isolation))
		p.ask(what, 7, p.listOffsetsRequest(latest, isolation))
	}
	p.ask(what, 0, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.transactionalID}})
}

func TestTransactionsWithoutAnEpochBump(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		p := t.producer("")
		m := s.member("", t)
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
			p.addGroup("the group", v, m)
			p.commitOffset("offsets", v, m, int64(v))
			p.ask("pending", 7, m.offsetFetchRequest(t))
			p.ask("pending, for an older client", 6, m.offsetFetchRequest(t))
			p.look("open")

			// The transaction is ended, ended again in the same way, and then in the other way.
			first := v%2 == 0
			for _, commit := range []bool{first, first, !first} {
				p.end(fmt.Sprint("commit=", commit), v, commit)
			}
			p.ask("settled", 7, m.offsetFetchRequest(t))
		}

		s.awaitPacks()
		p.look("ended")
		for offset := range int64(16) {
			s.ask("the aborts from here", 12, t.fetchRequest(offset, readCommitted))
		}
	})
}

func TestTransactionsWithAnEpochBump(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		p := t.producer("")
		m := s.member("", t)
		m.join(9)
		m.do(5, m.syncRequest(m))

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

			// late is the producer as it would be if the answer to its EndTxn had been lost.
			late := *p
			p.end("ended", 5, commit)
			for _, again := range []bool{commit, !commit} {
				retry := late
				retry.end(fmt.Sprint("again, commit=", again), 5, again)
			}
			late.write("a late batch", 12, true)
			late.commitOffset("late offsets", 5, m, 98)
			p.ask("offsets", 9, m.offsetFetchRequest(t))
			p.write("the next transaction", 12, true)
			late.end("a late end", 5, commit)
		}
		p.look("one is open")
	})
}

func TestANewProducerFencesTheOld(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		old := t.producer("")
		other := t.producer("other")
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
			s.ask("listed", v, &kmsg.ListTransactionsRequest{
				ProducerIDFilters:    []int64{other.id},
				StateFilters:         []string{"Empty", "Odd"},
				DurationFilterMillis: -1,
			})
		}
		other.timeoutMillis = 3_600_000
		other.init("too long a timeout", 4)
	})
}

func TestATransactionThatOutlivesItsTimeoutIsAborted(t *testing.T) {
	same(t, func(s *session) {
		p := s.topic().producer("")
		p.timeoutMillis = 500
		p.init("first", 5)
		p.write("open", 12, true)

		// The last stable offset passes the two records and the control batch once the broker has aborted.
		s.do(7, p.listOffsetsRequest(latest, readCommitted), has("Offset=3"))
		p.settle()
		p.look("aborted")

		p.write("too late", 12, true)
		p.end("too late", 3, true)
		p.end("too late", 5, true)
		p.init("it starts over", 5)
		p.write("and goes on", 12, true)
	})
}
