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
	"github.com/yarder-project/yarder/internal/broker/quota"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// This file serves Produce, in two halves. beginProduce runs in the reader: it validates the batches, and queues them
// with partitionlog.Logs.Append. finishProduce runs in the responder: it waits until the batches have been written to
// the WAL and committed to the catalog, which gives them their offsets, and builds the response.

const (
	// maxProducePartitions bounds the topics and partitions, together, that one Produce names.
	maxProducePartitions = 200_000
	// maxRecordErrors bounds the invalid records that one response lists.
	maxRecordErrors = 1000
	// maxRecompressionGrowth is explained at recompress.
	maxRecompressionGrowth = 16
)

// These are the first versions of Produce that have a feature.
const (
	produceZstdVersion = 7
	// From this version on, a batch adds its partition to its transaction without AddPartitionsToTxn (KIP-890).
	produceAddsPartitionVersion = 12
	produceTopicIDVersion       = 13
)

// A produceRequest is a decoded Produce request. Its partitions also receive their outcomes.
type produceRequest struct {
	transactionalID string
	acks            int16
	topics          []produceTopic
}

type produceTopic struct {
	name string
	id   topic.ID
	// logAppendTime says that the broker's time replaces the records' timestamps.
	logAppendTime bool
	partitions    []producePartition
}

type producePartition struct {
	index int32
	catalog.Append
}

// beginProduce validates a request and queues its batches. It does not wait, so that the next request can be read.
func (c *call) beginProduce(body []byte) error {
	request, err := c.decodeProduce(body)
	if err != nil {
		return err
	}

	c.awaitCutOver(request)
	appends := c.validateProduce(request)
	pending := &partitionlog.Request{Size: c.requestSize + c.recompressedBytes, Appends: appends}
	c.charge(quota.Produce, float64(c.requestSize))
	c.chargeRequestTime()
	// The responder would be too late, since the reader goes on to the next request at once.
	c.pauseBeforeNextRead = c.throttle
	if len(pending.Appends) > 0 {
		c.OwnLogs.Append(pending)
	}
	c.finish = func() (net.Buffers, error) { return c.finishProduce(request, pending) }
	return nil
}

// finishProduce waits for the appends, and returns the response. With acks=0 there is none.
func (c *call) finishProduce(request produceRequest, pending *partitionlog.Request) (net.Buffers, error) {
	if len(pending.Appends) > 0 {
		<-pending.Done()
	}
	c.releaseRequest()

	response, lastErr := c.produceResponse(request.topics)
	if request.acks != 0 {
		return c.encode(response), nil
	}
	if lastErr != nil {
		// To close the connection is the only way to tell a client that expects no response.
		return nil, protocolErrorf("a Produce request with acks=0 failed: %w", lastErr)
	}
	return nil, nil
}

// decodeProduce decodes by hand, because kmsg allocates for whatever count a request claims,
// and this is the one request that may be large. The batches refer to body.
func (c *call) decodeProduce(body []byte) (produceRequest, error) {
	r := wireReader{Reader: kbin.Reader{Src: body}, flexible: c.flexible}
	var request produceRequest
	request.transactionalID = stringOrEmpty(r.nullableString())
	request.acks = r.Int16()
	r.Int32() // timeout_ms, which is not used

	named := 0
	for n := r.arrayLen(); n > 0 && r.Ok(); n-- {
		var t produceTopic
		if c.version >= produceTopicIDVersion {
			t.id = r.Uuid()
		} else {
			t.name = stringOrEmpty(r.nullableString())
		}

		count := r.arrayLen()
		named += 1 + count
		if named > maxProducePartitions {
			return produceRequest{}, protocolErrorf("a Produce request names more than %d partitions", maxProducePartitions)
		}
		t.partitions = make([]producePartition, count)
		for i := range t.partitions {
			t.partitions[i].index = r.Int32()
			t.partitions[i].Batch = r.nullableBytes()
			r.endStruct()
		}
		r.endStruct()
		request.topics = append(request.topics, t)
	}
	r.endStruct()

	if !r.Ok() {
		return produceRequest{}, protocolErrorf("a Produce request of version %d is malformed", c.version)
	}
	return request, nil
}

// validateProduce sets the Err of each partition that is refused, and returns the appends of the others.
func (c *call) validateProduce(request produceRequest) []*catalog.Append {
	rack := c.clientRack()
	requestErr := c.checkProduceRequest(request)
	now := c.Catalog.Now().UnixMilli()
	recordErrorsLeft := maxRecordErrors

	var appends []*catalog.Append
	for i := range request.topics {
		t := &request.topics[i]
		found, topicErr := c.topicFor(auth.Write, t.name, t.id)
		if err := cmp.Or(requestErr, topicErr); err != nil {
			t.refuseAll(err)
			continue
		}
		t.logAppendTime = found.Settings.Get(topic.TimestampType, c.defaults()) == "LogAppendTime"
		rules := c.batchRules(found, t.logAppendTime, now)

		for j := range t.partitions {
			p := &t.partitions[j]
			p.TransactionalID = request.transactionalID
			p.Enlists = c.version >= produceAddsPartitionVersion
			rules.MaxCulprits = recordErrorsLeft
			p.Err = c.validateBatch(found, p, rules)
			if p.Err != nil {
				recordErrorsLeft -= len(recordErrorsOf(p.Err))
				continue
			}

			if t.logAppendTime {
				p.Batch.SetAppendTime(now)
			}
			// A producer with acks=0 would not learn of a redirection, and its records would be lost.
			if request.acks != 0 {
				p.Err = c.checkLeaderMoved(p.Partition, rack)
			}
			if p.Err == nil {
				appends = append(appends, &p.Append)
			}
		}
	}
	return appends
}

func (t *produceTopic) refuseAll(err error) {
	for i := range t.partitions {
		t.partitions[i].Err = err
	}
}

// checkProduceRequest returns an error that applies to every partition of the request.
func (c *call) checkProduceRequest(request produceRequest) error {
	denial := c.authorizeTransactionalProduce(request)
	if request.acks < -1 || request.acks > 1 {
		return kerr.InvalidRequiredAcks
	}
	return cmp.Or(denial, c.checkWritable())
}

// authorizeTransactionalProduce requires the right to the transactional id, if any batch belongs to a transaction.
func (c *call) authorizeTransactionalProduce(request produceRequest) error {
	if !request.hasTransactionalBatch() {
		return nil
	}
	if request.transactionalID == "" {
		return kafkaerr.New(kerr.TransactionalIDAuthorizationFailed, "a batch is transactional, and the request has no transactional id")
	}
	return c.authorize(auth.Write, auth.TransactionalID(request.transactionalID))
}

func (r produceRequest) hasTransactionalBatch() bool {
	for _, t := range r.topics {
		for i := range t.partitions {
			// The batch has not been validated yet, so it may be too short to have a header.
			b := t.partitions[i].Batch
			if len(b) >= batch.HeaderSize && b.Transactional() {
				return true
			}
		}
	}
	return false
}

// batchRules returns what a topic requires of batches. Timestamps that the broker is going to replace are not checked.
func (c *call) batchRules(t *topic.Topic, logAppendTime bool, now int64) batch.Rules {
	rules := batch.Rules{
		MaxSize:     t.Settings.Number(topic.MaxMessageBytes, c.defaults()),
		KeyRequired: t.Settings.CompactedOver(c.settings.Load().alteredDefaults),
	}
	if !logAppendTime {
		rules.Timestamps = &batch.TimestampRange{
			Now:       now,
			MaxBefore: t.Settings.Number(topic.TimestampBeforeMaxMs, c.defaults()),
			MaxAfter:  t.Settings.Number(topic.TimestampAfterMaxMs, c.defaults()),
		}
	}
	return rules
}

// validateBatch checks one partition's batch. It sets p.Partition, and replaces p.Batch with what is to be stored.
func (c *call) validateBatch(t *topic.Topic, p *producePartition, rules batch.Rules) error {
	if !hasPartition(t, p.index) {
		return catalog.ErrNoTopic
	}
	if t.Internal() {
		return kafkaerr.New(kerr.InvalidTopicException, "Cannot append to internal topic %s", t.Name)
	}
	p.Partition = t.Partition(p.index)
	p.Topic = t

	var err error
	p.Batch, err = rules.Accept(p.Batch)
	if err != nil {
		return err
	}
	if p.Batch.Codec() == batch.Zstd && c.version < produceZstdVersion {
		return kafkaerr.New(kerr.UnsupportedCompressionType, "zstd needs version 7 of Produce")
	}
	if err := c.checkCutOver(&p.Append); err != nil {
		return err
	}
	return c.recompress(t, p, rules.MaxSize)
}

// recompress applies a topic's compression.type. The request's memory was reserved for the batches as they were sent, so once
// they have grown to maxRecompressionGrowth times its size, the others stay as they are. Consumers read any codec.
func (c *call) recompress(t *topic.Topic, p *producePartition, maxSize int64) error {
	codec, isForced := batch.CodecsByName[t.Settings.Get(topic.CompressionType, c.defaults())]
	if !isForced || codec == p.Batch.Codec() || c.recompressedBytes > maxRecompressionGrowth*c.requestSize+maxSize {
		return nil
	}
	recompressed, err := p.Batch.Recompress(codec, maxSize)
	if err != nil {
		return err
	}
	p.Batch = recompressed
	c.recompressedBytes += recompressed.Size()
	return nil
}

// recordErrorsOf returns the invalid records that an error names, if any (KIP-467).
func recordErrorsOf(err error) []batch.RecordError {
	if invalid, ok := errors.AsType[*batch.RecordsError](err); ok {
		return invalid.Culprits
	}
	return nil
}

// produceResponse reports each partition's outcome, and counts what has been appended in the metrics.
// It also returns the error of the last partition that failed.
func (c *call) produceResponse(topics []produceTopic) (response *kmsg.ProduceResponse, lastErr error) {
	response = &kmsg.ProduceResponse{Topics: make([]kmsg.ProduceResponseTopic, len(topics))}
	var size, records int64
	for i, t := range topics {
		results := make([]kmsg.ProduceResponseTopicPartition, len(t.partitions))
		response.Topics[i] = kmsg.ProduceResponseTopic{Topic: t.name, TopicID: t.id, Partitions: results}
		for j := range t.partitions {
			p := &t.partitions[j]
			c.fillProduceResult(&results[j], p, t.logAppendTime)
			switch {
			case p.Err != nil:
				lastErr = p.Err
			case !p.Duplicate:
				size += p.Batch.Size()
				records += p.Batch.Offsets()
				c.topics.traffic.countProduced(p.Partition, p.Batch)
			}
		}
	}

	c.metrics.producedBytes.Add(float64(size))
	c.metrics.producedRecords.Add(float64(records))
	return response, lastErr
}

func (c *call) fillProduceResult(result *kmsg.ProduceResponseTopicPartition, p *producePartition, logAppendTime bool) {
	result.Default()
	result.Partition = p.index
	result.BaseOffset = -1
	result.LogAppendTime = -1
	result.LogStartOffset = -1

	if p.Err != nil {
		result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(p.Err)
		for _, invalid := range recordErrorsOf(p.Err) {
			result.ErrorRecords = append(result.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{
				RelativeOffset: invalid.Index,
				ErrorMessage:   &invalid.Why,
			})
		}
		return
	}

	result.BaseOffset = p.Offset
	result.LogStartOffset = p.LogStartOffset
	if logAppendTime {
		result.LogAppendTime = p.Timestamp
	}
}
