// Package sequence holds the rules of idempotence and transactions, as Kafka 4.2
// applies them. It does no I/O: the catalog loads a state, applies a rule and
// stores the result, all in one transaction.
package sequence

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// remembered is how many batches a producer may have in flight.
const remembered = 5

// A Write is what the rules need to know of a batch.
type Write struct {
	Epoch    int16
	Sequence int32
	Records  int64
	// MustStart says that the first batch that a partition sees must have sequence 0.
	MustStart bool
}

func (w Write) lastSequence() int32 {
	return int32((int64(w.Sequence) + w.Records - 1) & math.MaxInt32)
}

// A Receipt records where a batch went.
type Receipt struct {
	FirstSequence, LastSequence int32
	Offset, Timestamp           int64
}

// A Producer is what one partition knows of one producer. Its zero value knows nothing.
type Producer struct {
	Known  bool
	Epoch  int16
	Recent []Receipt // the oldest first
}

// Admit decides on a batch. If it repeats a recent one, that one's receipt is returned.
func (p *Producer) Admit(w Write) (*Receipt, error) {
	next := int32(0)
	switch {
	case p.Known && w.Epoch < p.Epoch:
		return nil, kafkaerr.New(kerr.InvalidProducerEpoch, "the producer's epoch is %d, and this partition has seen %d", w.Epoch, p.Epoch)
	case !p.Known && !w.MustStart: // its state may have expired
		return nil, nil
	case p.Known && w.Epoch == p.Epoch && len(p.Recent) > 0:
		for _, r := range p.Recent {
			if r.FirstSequence == w.Sequence && r.LastSequence == w.lastSequence() {
				return &r, nil
			}
		}
		next = (p.Recent[len(p.Recent)-1].LastSequence + 1) & math.MaxInt32
	}
	if w.Sequence != next {
		return nil, kafkaerr.New(kerr.OutOfOrderSequenceNumber, "the batch has sequence %d, and %d is next", w.Sequence, next)
	}
	return nil, nil
}

// Record notes a batch that Admit let in.
func (p *Producer) Record(w Write, offset, timestamp int64) {
	p.Raise(w.Epoch)
	p.Recent = append(p.Recent, Receipt{w.Sequence, w.lastSequence(), offset, timestamp})
	p.Recent = slices.Delete(p.Recent, 0, max(0, len(p.Recent)-remembered))
}

// Raise notes the epoch of a batch or a marker. Sequences begin again with each epoch.
func (p *Producer) Raise(epoch int16) {
	if !p.Known || epoch > p.Epoch {
		*p = Producer{Known: true, Epoch: epoch}
	}
}

const receiptSize = 24

// Pack returns Recent as the catalog stores it.
func (p *Producer) Pack() []byte {
	be, data := binary.BigEndian, make([]byte, 0, len(p.Recent)*receiptSize)
	for _, r := range p.Recent {
		data = be.AppendUint32(be.AppendUint32(data, uint32(r.FirstSequence)), uint32(r.LastSequence))
		data = be.AppendUint64(be.AppendUint64(data, uint64(r.Offset)), uint64(r.Timestamp))
	}
	return data
}

// Unpack reverses Pack.
func Unpack(epoch int16, data []byte) Producer {
	be, p := binary.BigEndian, Producer{Known: true, Epoch: epoch, Recent: make([]Receipt, 0, remembered+1)}
	for ; len(data) >= receiptSize; data = data[receiptSize:] {
		p.Recent = append(p.Recent, Receipt{int32(be.Uint32(data)), int32(be.Uint32(data[4:])), int64(be.Uint64(data[8:])), int64(be.Uint64(data[16:]))})
	}
	return p
}
