// Package sequence holds the rules of idempotence and transactions, as Kafka 4.2
// applies them. It does no I/O: the catalog loads a state, applies a rule and
// stores the result, all in one SQL transaction.
//
// Producer keeps a producer's batches in a partition in order and free of duplicates. Transaction lets only the
// newest holder of a transactional id write or end a transaction. A rule that refuses has changed nothing.
package sequence

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// maxRecent is how many batches a producer may have in flight, and so how many it may send again.
const maxRecent = 5

// A Write is what the rules need to know of a batch.
type Write struct {
	Epoch    int16
	Sequence int32
	Records  int64
	// MustStart says that the first batch that a partition sees must have sequence 0.
	MustStart bool
}

// lastSequence is that of the batch's last record. Sequence numbers go on from 0 after math.MaxInt32.
func (w Write) lastSequence() int32 {
	return int32((int64(w.Sequence) + w.Records - 1) & math.MaxInt32)
}

// A Receipt records where a batch went, so that a duplicate of it can be given the same answer.
type Receipt struct {
	FirstSequence, LastSequence int32
	Offset, Timestamp           int64
}

// A Producer is what one partition knows of one producer. Its zero value knows nothing.
type Producer struct {
	Known bool
	Epoch int16
	// Recent has the last batches of this epoch, the oldest first.
	Recent []Receipt
}

// Admit decides whether a batch may be appended. If it repeats a recent one, that one's receipt is returned.
func (p *Producer) Admit(w Write) (*Receipt, error) {
	// A new producer, and a new epoch, begin with sequence 0.
	expected := int32(0)
	switch {
	case p.Known && w.Epoch < p.Epoch:
		return nil, kafkaerr.New(kerr.InvalidProducerEpoch, "the producer's epoch is %d, and this partition has seen %d", w.Epoch, p.Epoch)
	case !p.Known && !w.MustStart:
		// The producer's state may have expired, so any sequence number will do.
		return nil, nil
	case p.Known && w.Epoch == p.Epoch && len(p.Recent) > 0:
		if earlier := p.findDuplicate(w); earlier != nil {
			return earlier, nil
		}
		newest := p.Recent[len(p.Recent)-1]
		expected = (newest.LastSequence + 1) & math.MaxInt32
	}

	if w.Sequence != expected {
		return nil, kafkaerr.New(kerr.OutOfOrderSequenceNumber, "the batch has sequence %d, and %d is next", w.Sequence, expected)
	}
	return nil, nil
}

func (p *Producer) findDuplicate(w Write) *Receipt {
	for _, r := range p.Recent {
		if r.FirstSequence == w.Sequence && r.LastSequence == w.lastSequence() {
			return &r
		}
	}
	return nil
}

// Record notes a batch that Admit has let in.
func (p *Producer) Record(w Write, offset, timestamp int64) {
	p.RaiseEpoch(w.Epoch)
	p.Recent = append(p.Recent, Receipt{
		FirstSequence: w.Sequence,
		LastSequence:  w.lastSequence(),
		Offset:        offset,
		Timestamp:     timestamp,
	})
	if excess := len(p.Recent) - maxRecent; excess > 0 {
		p.Recent = slices.Delete(p.Recent, 0, excess)
	}
}

// Continue notes batches that another cluster has let in. later is what a partition would know from those alone.
func (p *Producer) Continue(later Producer) {
	if p.Known && later.Epoch < p.Epoch {
		return
	}
	p.RaiseEpoch(later.Epoch)
	p.Recent = append(p.Recent, later.Recent...)
	p.Recent = p.Recent[max(len(p.Recent)-maxRecent, 0):]
}

// RaiseEpoch notes the epoch of a batch, which may be a control batch. Sequence numbers begin again with each epoch.
func (p *Producer) RaiseEpoch(epoch int16) {
	if !p.Known || epoch > p.Epoch {
		*p = Producer{Known: true, Epoch: epoch}
	}
}

// receiptSize is the bytes of a stored Receipt: its four fields in order, big-endian.
const receiptSize = 4 + 4 + 8 + 8

// Pack returns Recent as the catalog stores it.
func (p *Producer) Pack() []byte {
	data := make([]byte, 0, len(p.Recent)*receiptSize)
	for _, r := range p.Recent {
		data = binary.BigEndian.AppendUint32(data, uint32(r.FirstSequence))
		data = binary.BigEndian.AppendUint32(data, uint32(r.LastSequence))
		data = binary.BigEndian.AppendUint64(data, uint64(r.Offset))
		data = binary.BigEndian.AppendUint64(data, uint64(r.Timestamp))
	}
	return data
}

// Unpack returns the Producer that has the given epoch, and whose Pack returned data.
func Unpack(epoch int16, data []byte) Producer {
	// Record appends before it deletes, so it needs room for one more.
	recent := make([]Receipt, 0, maxRecent+1)
	for len(data) >= receiptSize {
		recent = append(recent, Receipt{
			FirstSequence: int32(binary.BigEndian.Uint32(data)),
			LastSequence:  int32(binary.BigEndian.Uint32(data[4:])),
			Offset:        int64(binary.BigEndian.Uint64(data[8:])),
			Timestamp:     int64(binary.BigEndian.Uint64(data[16:])),
		})
		data = data[receiptSize:]
	}
	return Producer{Known: true, Epoch: epoch, Recent: recent}
}
