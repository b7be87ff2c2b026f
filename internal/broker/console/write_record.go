package console

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/url"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

var produceTemplate = mustParse("produce")

func (v *visit) showProduceForm() error {
	t, err := v.topicFor(auth.Write)
	if err != nil {
		return err
	}
	return v.show(produceTemplate, t.Name, formPage{Heading: v.headingOf(t, "Produce")})
}

func (v *visit) produce() error {
	t, err := v.topicFor(auth.Write)
	if err != nil {
		return err
	}
	partition, offset, err := v.requestProduce(t)
	if err != nil {
		return v.showFormAgain(produceTemplate, t.Name, v.headingOf(t, "Produce"), err)
	}

	next := topicURL(t)
	if v.may(auth.Read, auth.Topic(t.Name)) {
		next = fmt.Sprintf("%s/records/%d/%d", next, partition, offset)
	}
	return v.finishWrite("produced a record", next, "topic", t.Name, "partition", partition, "offset", offset)
}

func (v *visit) requestProduce(t *topic.Topic) (partition int32, offset int64, err error) {
	r, err := recordOf(v.r.PostForm)
	if err != nil {
		return 0, 0, err
	}
	partition, err = choosePartition(t, strings.TrimSpace(v.r.PostForm.Get("partition")), r.Key)
	if err != nil {
		return 0, 0, err
	}

	const allReplicas = -1
	response, err := v.b.Server.Request(v.ctx, v.client, &kmsg.ProduceRequest{
		Acks: allReplicas,
		Topics: []kmsg.ProduceRequestTopic{{
			TopicID:    t.ID,
			Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batchOf(r, time.Now())}},
		}},
	})
	if err != nil {
		return 0, 0, err
	}
	result := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	return partition, result.BaseOffset, v.kafkaRefusal(result.ErrorCode, result.ErrorMessage)
}

// recordOf takes an empty key for a null one.
func recordOf(form url.Values) (r kmsg.Record, err error) {
	if key := form.Get("key"); key != "" {
		r.Key = []byte(key)
	}
	if !form.Has("tombstone") {
		// A browser sends each line feed of a text area with a carriage return that nobody has typed.
		r.Value = []byte(strings.ReplaceAll(form.Get("value"), "\r\n", "\n"))
	}
	headers, err := parsePairs("headers", form.Get("headers"))
	for _, h := range headers {
		r.Headers = append(r.Headers, kmsg.Header{Key: h.name, Value: []byte(h.value)})
	}
	return r, err
}

// choosePartition hashes a key as Java's producer does, so that the record joins the others of its key.
func choosePartition(t *topic.Topic, text string, key []byte) (int32, error) {
	switch {
	case text != "":
		ids, err := parsePartitions(t, text)
		if err != nil {
			return 0, err
		}
		return ids[0].Index(), nil
	case key != nil:
		return int32(kgo.StickyKeyPartitioner(nil).ForTopic(t.Name).Partition(&kgo.Record{Key: key}, int(t.Partitions))), nil
	default:
		return rand.Int32N(t.Partitions), nil
	}
}

// batchOf returns a batch of one record, from a producer that is not idempotent.
func batchOf(r kmsg.Record, at time.Time) []byte {
	// These are positions in a batch. Its length counts the bytes that follow that field, and so does its CRC.
	const lengthAt, lengthEnd, crcAt, crcEnd = 8, 12, 17, 21

	r.Length = int32(len(r.AppendTo(nil)) - kbin.VarintLen(0))
	header := kmsg.RecordBatch{
		Magic:          2,
		FirstTimestamp: at.UnixMilli(),
		MaxTimestamp:   at.UnixMilli(),
		ProducerID:     -1,
		ProducerEpoch:  -1,
		FirstSequence:  -1,
		NumRecords:     1,
		Records:        r.AppendTo(nil),
	}
	data := header.AppendTo(nil)
	binary.BigEndian.PutUint32(data[lengthAt:], uint32(len(data)-lengthEnd))
	binary.BigEndian.PutUint32(data[crcAt:], crc32.Checksum(data[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}
