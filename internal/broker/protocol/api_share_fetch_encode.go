package protocol

import (
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// encode encodes a ShareFetch response by hand, as encodeFetch does and for the same reason. err is that of the whole request.
func (f *shareFetch) encode(err error) net.Buffers {
	var topics [][]*sharePartition
	if err == nil {
		topics = groupByTopic(f.answeredPartitions(), func(p *sharePartition) topic.ID { return p.topic })
	}
	records := f.newRecordSender()

	out := f.responseHeader()
	throttleAt := len(out)
	out = kbin.AppendInt32(out, 0)
	out = f.appendError(out, err)
	out = kbin.AppendInt32(out, int32(f.rules.LockMillis))
	out = f.appendLength(out, len(topics))
	for _, partitions := range topics {
		out = kbin.AppendUuid(out, partitions[0].topic)
		out = f.appendLength(out, len(partitions))
		for _, p := range partitions {
			out = f.appendSharePartition(out, p, records)
		}
		out = f.appendStructEnd(out)
	}
	const nodeEndpoints = 0
	out = f.appendLength(out, nodeEndpoints)
	out = f.appendStructEnd(out)
	return f.finishFetchResponse(out, throttleAt, records, f.memory)
}

// answeredPartitions returns the partitions that have records, an error, or acknowledgements to answer.
// The response that opens a session has all of its partitions.
func (f *shareFetch) answeredPartitions() (answered []*sharePartition) {
	isAnswered := map[namedPartition]bool{}
	for _, p := range f.partitions {
		name := namedPartition{topic: p.topic, index: p.index}
		acknowledged := f.acknowledgements.byName[name]
		if acknowledged != nil {
			p.acknowledgeErr = acknowledged.err
		}
		if acknowledged != nil || p.err != nil || len(p.deliveries) > 0 || f.request.ShareSessionEpoch == openShareEpoch {
			answered = append(answered, p)
			isAnswered[name] = true
		}
	}

	for _, a := range f.acknowledgements.inOrder {
		if !isAnswered[a.namedPartition] {
			answered = append(answered, &sharePartition{fetchPartition: fetchPartition{index: a.index}, topic: a.topic, acknowledgeErr: a.err})
		}
	}
	return answered
}

func (f *shareFetch) appendSharePartition(out []byte, p *sharePartition, records *recordSender) []byte {
	if kafkaerr.CodeOf(p.err) == kerr.GroupIDNotFound {
		// Clients expect no such code of a partition. This one makes them retry, while their heartbeats make the group again.
		p.err = kafkaerr.New(kerr.UnknownTopicOrPartition, "%v", p.err)
	}
	out = kbin.AppendInt32(out, p.index)
	out = f.appendError(out, p.err)
	out = f.appendError(out, p.acknowledgeErr)
	out = kbin.AppendInt32(out, noLeader)
	out = kbin.AppendInt32(out, noLeader)
	out = f.appendStructEnd(out)

	out = f.appendRecords(out, &p.Read, records)
	out = f.appendLength(out, len(p.deliveries))
	for _, d := range p.deliveries {
		out = kbin.AppendInt64(out, d.First)
		out = kbin.AppendInt64(out, d.End-1)
		out = kbin.AppendInt16(out, d.Count)
		out = f.appendStructEnd(out)
	}
	return f.appendStructEnd(out)
}

func (f *shareFetch) appendError(out []byte, err error) []byte {
	code, message := f.errorCodeAndMessage(err)
	out = kbin.AppendInt16(out, code)
	return kbin.AppendCompactNullableString(out, message)
}
