package protocol

import (
	"cmp"
	"errors"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// maxProduced bounds the topics and partitions that one Produce names.
	maxProduced = 200_000
	// maxCulprits bounds the refused records that one answer lists.
	maxCulprits = 1000
)

type producedTopic struct {
	name       string
	id         topic.ID
	appendTime bool
	partitions []producedPartition
}

type producedPartition struct {
	index int32
	catalog.Append
}

// wire reads the fields whose form depends on whether a version is flexible.
type wire struct {
	kbin.Reader
	flexible bool
}

func (w *wire) count() int {
	if w.flexible {
		return max(0, int(w.CompactArrayLen()))
	}
	return max(0, int(w.ArrayLen()))
}

func (w *wire) text() *string {
	if w.flexible {
		return w.CompactNullableString()
	}
	return w.NullableString()
}

func (w *wire) bytes() []byte {
	if w.flexible {
		return w.CompactNullableBytes()
	}
	return w.NullableBytes()
}

func (w *wire) endStruct() {
	if w.flexible {
		skipTags(&w.Reader)
	}
}

// decodeProduce is by hand because kmsg allocates for whatever count a request
// claims, and this is the one request that may be large.
func (c *call) decodeProduce(body []byte) (transactionalID *string, acks int16, topics []producedTopic, err error) {
	w := wire{kbin.Reader{Src: body}, c.flexible}
	transactionalID, acks, _ = w.text(), w.Int16(), w.Int32()
	left := maxProduced
	for n := w.count(); n > 0 && w.Ok(); n-- {
		var t producedTopic
		if c.version >= 13 {
			t.id = w.Uuid()
		} else {
			t.name = text(w.text())
		}
		count := w.count()
		if left -= 1 + count; left < 0 {
			return nil, 0, nil, violated("a Produce request names more than %d partitions", maxProduced)
		}
		t.partitions = make([]producedPartition, count)
		for i := range t.partitions {
			t.partitions[i].index, t.partitions[i].Batch = w.Int32(), w.bytes()
			w.endStruct()
		}
		w.endStruct()
		topics = append(topics, t)
	}
	if w.endStruct(); !w.Ok() {
		return nil, 0, nil, violated("a Produce request of version %d is malformed", c.version)
	}
	return transactionalID, acks, topics, nil
}

// produce checks a request and queues it, so that the next can be read meanwhile.
func (c *call) produce(body []byte, size int64) error {
	transactionalID, acks, topics, err := c.decodeProduce(body)
	if err != nil {
		return err
	}
	request, rack := &partitionlog.Request{Size: size}, c.rack()
	denial := c.mayProduceTransactionally(transactionalID, topics)
	now, culpritsLeft := c.Catalog.Now().UnixMilli(), maxCulprits
	for i := range topics {
		t := &topics[i]
		found, err := c.topicFor(auth.Write, t.name, t.id)
		if err = cmp.Or(denial, c.writable(), err); acks < -1 || acks > 1 {
			err = kerr.InvalidRequiredAcks
		}
		var rules batch.Rules
		if err == nil {
			t.appendTime = found.Settings.Get(topic.TimestampType, c.Defaults) == "LogAppendTime"
			rules = c.rulesOf(found, t.appendTime, now)
		}
		for j := range t.partitions {
			p := &t.partitions[j]
			if p.Err = err; err == nil {
				p.TransactionalID, p.Enlists = text(transactionalID), c.version >= 12
				rules.MaxCulprits = culpritsLeft
				p.Err = c.admit(found, p, rules)
				culpritsLeft -= len(culpritsOf(p.Err))
			}
			if p.Err == nil && t.appendTime {
				p.Batch.SetAppendTime(now)
			}
			if p.Err == nil && acks != 0 { // or the records would be lost
				p.Err = c.refer(p.Partition, rack)
			}
			if p.Err == nil {
				request.Appends = append(request.Appends, &p.Append)
			}
		}
	}
	if len(request.Appends) > 0 {
		c.OwnLogs.Append(request)
	}
	c.finish = func() (net.Buffers, error) {
		if len(request.Appends) > 0 {
			<-request.Done()
		}
		c.release()
		response, refused := c.produced(topics)
		if acks != 0 {
			return c.encode(response), nil
		} else if refused != nil { // it is the only way to tell the client
			return nil, violated("a Produce request with acks=0 failed: %w", refused)
		}
		return nil, nil
	}
	return nil
}

// mayProduceTransactionally asks for the right to the transactional id, if any batch belongs to a transaction.
func (c *call) mayProduceTransactionally(transactionalID *string, topics []producedTopic) error {
	for _, t := range topics {
		for i := range t.partitions {
			b := t.partitions[i].Batch
			if len(b) < batch.HeaderSize || !b.Transactional() {
				continue
			}
			if text(transactionalID) == "" {
				return kafkaerr.New(kerr.TransactionalIDAuthorizationFailed, "a batch is transactional, and the request has no transactional id")
			}
			return c.may(auth.Write, auth.Transaction(*transactionalID))
		}
	}
	return nil
}

// rulesOf returns what a topic asks of batches. Timestamps that the broker is going to replace are not checked.
func (c *call) rulesOf(t *topic.Topic, appendTime bool, now int64) batch.Rules {
	rules := batch.Rules{
		MaxSize:     t.Settings.Number(topic.MaxMessageBytes, c.Defaults),
		KeyRequired: t.Settings.Compacted(),
	}
	if !appendTime {
		rules.Timestamps = &batch.TimestampRange{
			Now:       now,
			MaxBefore: t.Settings.Number(topic.TimestampBeforeMaxMs, c.Defaults),
			MaxAfter:  t.Settings.Number(topic.TimestampAfterMaxMs, c.Defaults),
		}
	}
	return rules
}

// culpritsOf returns the records that a refusal blames, if it names any.
func culpritsOf(err error) []batch.RecordError {
	if refused, ok := errors.AsType[*batch.RecordsError](err); ok {
		return refused.Culprits
	}
	return nil
}

func (c *call) admit(t *topic.Topic, p *producedPartition, rules batch.Rules) (err error) {
	if p.index < 0 || p.index >= t.Partitions {
		return catalog.ErrNoTopic
	} else if t.Internal() {
		return kafkaerr.New(kerr.InvalidTopicException, "Cannot append to internal topic %s", t.Name)
	}
	p.Partition = t.Partition(p.index)
	switch p.Batch, err = rules.Accept(p.Batch); {
	case err != nil:
		return err
	case p.Batch.Codec() == batch.Zstd && c.version < 7:
		return kafkaerr.New(kerr.UnsupportedCompressionType, "zstd needs version 7 of Produce")
	}
	return nil
}

func (c *call) produced(topics []producedTopic) (_ *kmsg.ProduceResponse, refused error) {
	response := &kmsg.ProduceResponse{Topics: make([]kmsg.ProduceResponseTopic, len(topics))}
	var size, records int64
	for i, t := range topics {
		answers := make([]kmsg.ProduceResponseTopicPartition, len(t.partitions))
		response.Topics[i] = kmsg.ProduceResponseTopic{Topic: t.name, TopicID: t.id, Partitions: answers}
		for j := range t.partitions {
			p, answer := &t.partitions[j], &answers[j]
			answer.Default()
			answer.Partition, answer.BaseOffset, answer.LogAppendTime, answer.LogStartOffset = p.index, -1, -1, -1
			if answer.ErrorCode, answer.ErrorMessage = c.explain(p.Err); p.Err != nil {
				refused = p.Err
				for _, culprit := range culpritsOf(p.Err) {
					blamed := kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: culprit.Index, ErrorMessage: &culprit.Why}
					answer.ErrorRecords = append(answer.ErrorRecords, blamed)
				}
				continue
			}
			if answer.BaseOffset, answer.LogStartOffset = p.Offset, p.LogStartOffset; t.appendTime {
				answer.LogAppendTime = p.Timestamp
			}
			if !p.Duplicate {
				size, records = size+p.Batch.Size(), records+p.Batch.Offsets()
			}
		}
	}
	c.metrics.producedBytes.Add(float64(size))
	c.metrics.produced.Add(float64(records))
	return response, refused
}
