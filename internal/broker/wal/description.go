package wal

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Description is what a restore needs to know of a frame that its catalog lacks.
type Description struct {
	// ID is the same in both copies of a frame whose PUT was hedged.
	ID catalog.FrameID
	// WrittenAt is in Unix milliseconds, by the catalog's clock.
	WrittenAt int64
	// Outcomes says what became of the writer's recent frames, in order.
	Outcomes []Outcome
	// Topics are those of the frame's batches, without their settings.
	Topics           []topic.Topic
	TransactionalIDs []string
}

// An Outcome is what became of a writer's frames with the numbers from First through Last.
type Outcome struct {
	First, Last int64
	// Key is the file in which they were committed. If it is empty they failed, and none of their batches was acknowledged.
	Key string
}

func (d *Description) encode() []byte {
	data := kbin.AppendInt64(nil, d.ID.Writer)
	data = kbin.AppendVarlong(data, d.ID.Number)
	data = kbin.AppendVarlong(data, d.WrittenAt)

	data = kbin.AppendVarlong(data, int64(len(d.Outcomes)))
	for _, o := range d.Outcomes {
		data = kbin.AppendVarlong(data, o.First)
		data = kbin.AppendVarlong(data, o.Last)
		data = kbin.AppendVarintString(data, o.Key)
	}

	data = kbin.AppendVarlong(data, int64(len(d.Topics)))
	for _, t := range d.Topics {
		data = kbin.AppendVarlong(data, t.Number)
		data = kbin.AppendUuid(data, t.ID)
		data = kbin.AppendVarintString(data, t.Name)
		data = kbin.AppendVarint(data, t.Partitions)
	}

	data = kbin.AppendVarlong(data, int64(len(d.TransactionalIDs)))
	for _, id := range d.TransactionalIDs {
		data = kbin.AppendVarintString(data, id)
	}
	return data
}

var errMalformedDescription = errors.New("its description is malformed")

func parseDescription(data []byte) (*Description, error) {
	r := kbin.Reader{Src: data}
	var d Description
	d.ID.Writer = r.Int64()
	d.ID.Number = r.Varlong()
	d.WrittenAt = r.Varlong()

	for left := r.Varlong(); left > 0 && r.Ok(); left-- {
		d.Outcomes = append(d.Outcomes, Outcome{First: r.Varlong(), Last: r.Varlong(), Key: r.VarintString()})
	}
	for left := r.Varlong(); left > 0 && r.Ok(); left-- {
		t := topic.Topic{Number: r.Varlong(), ID: r.Uuid(), Name: r.VarintString(), Partitions: r.Varint()}
		if t.Partitions < 1 || t.Partitions > topic.MaxPartitions {
			return nil, errMalformedDescription
		}
		d.Topics = append(d.Topics, t)
	}
	for left := r.Varlong(); left > 0 && r.Ok(); left-- {
		d.TransactionalIDs = append(d.TransactionalIDs, r.VarintString())
	}

	if !r.Ok() || len(r.Src) > 0 {
		return nil, errMalformedDescription
	}
	return &d, nil
}

// A Describer numbers the frames of one process, and has later frames say what became of earlier ones. It is safe for concurrent use.
//
// Frames repeat an outcome until one of them has been committed. That one is durable, so every outcome
// that a restore may need is in a frame that it can find.
type Describer struct {
	mu       sync.Mutex
	last     catalog.FrameID
	outcomes []Outcome
}

// NewDescriber returns the Describer of a new writer.
func NewDescriber() *Describer {
	return &Describer{last: catalog.FrameID{Writer: 1 + rand.Int64N(math.MaxInt64)}}
}

// Describe makes the next frame of appends that are sorted by partition.
func (d *Describer) Describe(appends []*catalog.Append, now time.Time) Flush {
	d.mu.Lock()
	d.last.Number++
	description := Description{ID: d.last, WrittenAt: now.UnixMilli(), Outcomes: slices.Clone(d.outcomes)}
	d.mu.Unlock()

	for _, a := range appends {
		description.addTopic(a.Topic)
		if a.Batch.Transactional() {
			description.TransactionalIDs = append(description.TransactionalIDs, a.TransactionalID)
		}
	}
	slices.Sort(description.TransactionalIDs)
	description.TransactionalIDs = slices.Compact(description.TransactionalIDs)
	return Flush{Appends: appends, Description: description}
}

func (d *Description) addTopic(t *topic.Topic) {
	if t == nil {
		return
	}
	last := len(d.Topics) - 1
	if last >= 0 && d.Topics[last].Number == t.Number {
		// The topic may have grown between two requests.
		d.Topics[last].Partitions = max(d.Topics[last].Partitions, t.Partitions)
		return
	}
	d.Topics = append(d.Topics, topic.Topic{Number: t.Number, ID: t.ID, Name: t.Name, Partitions: t.Partitions})
}

// Settle records a frame's outcome. key is its file, or empty if it has failed. Frames must be settled in order.
func (d *Describer) Settle(frame Description, key string) {
	d.mu.Lock()
	defer d.mu.Unlock()

	if key != "" && len(frame.Outcomes) > 0 {
		told := frame.Outcomes[len(frame.Outcomes)-1].Last
		d.outcomes = slices.DeleteFunc(d.outcomes, func(o Outcome) bool { return o.Last <= told })
	}

	last := len(d.outcomes) - 1
	if last >= 0 && d.outcomes[last].Key == key {
		d.outcomes[last].Last = frame.ID.Number
		return
	}
	d.outcomes = append(d.outcomes, Outcome{First: frame.ID.Number, Last: frame.ID.Number, Key: key})
}
