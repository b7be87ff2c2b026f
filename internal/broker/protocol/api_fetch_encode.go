package protocol

import (
	"encoding/binary"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/broker/quota"
)

// encodeFetch encodes a Fetch response by hand, because kmsg would copy every record.
// partitions must be in the order in which topics names them.
//
// It returns the response without the records. It leaves those in c.records, and hands memory over with them.
func (c *call) encodeFetch(
	errorCode int16, sessionID int32, topics []kmsg.FetchRequestTopic, partitions []*fetchPartition, memory *reservation,
) net.Buffers {
	records := c.newRecordSender()

	out := c.responseHeader()
	// The throttle time is filled in last, since it depends on the size.
	throttleAt := len(out)
	out = kbin.AppendInt32(out, 0)
	if c.version >= fetchSessionVersion {
		out = kbin.AppendInt16(out, errorCode)
		out = kbin.AppendInt32(out, sessionID)
	}

	out = c.appendLength(out, len(topics))
	for _, t := range topics {
		if c.version >= fetchTopicIDVersion {
			out = kbin.AppendUuid(out, t.TopicID)
		} else {
			out = c.appendString(out, t.Topic)
		}

		count := len(t.Partitions)
		out = c.appendLength(out, count)
		for _, p := range partitions[:count] {
			out = c.appendFetchPartition(out, p, records)
		}
		partitions = partitions[count:]
		out = c.appendStructEnd(out)
	}
	out = c.appendStructEnd(out)
	return c.finishFetchResponse(out, throttleAt, records, memory)
}

func (c *call) newRecordSender() *recordSender {
	return &recordSender{call: c, memory: c.memory.records.newReservation()}
}

// finishFetchResponse charges a response to the client's quota, fills in its throttle time, and hands its records to c.records.
func (c *call) finishFetchResponse(out []byte, throttleAt int, records *recordSender, memory *reservation) net.Buffers {
	c.charge(quota.Fetch, float64(int64(len(out))+records.size))
	binary.BigEndian.PutUint32(out[throttleAt:], uint32(c.throttleMillis()))

	c.metrics.fetchedBytes.Add(float64(records.size))
	if records.size > 0 {
		memory.moveTo(records.memory, memory.held())
		c.records = records
	}
	return net.Buffers{out}
}

// appendFetchPartition encodes one partition, and tells records where in the response its records belong.
func (c *call) appendFetchPartition(out []byte, p *fetchPartition, records *recordSender) []byte {
	if p.err != nil {
		p.Skip()
		p.State.HighWatermark = -1
		p.State.LastStableOffset = -1
		p.State.LogStartOffset = -1
	}

	out = kbin.AppendInt32(out, p.index)
	out = kbin.AppendInt16(out, c.errorCode(p.err))
	out = kbin.AppendInt64(out, p.State.HighWatermark)
	out = kbin.AppendInt64(out, p.State.LastStableOffset)
	if c.version >= fetchLogStartOffsetVersion {
		out = kbin.AppendInt64(out, p.State.LogStartOffset)
	}

	// The list of aborted transactions is null unless the consumer reads committed records.
	if p.Committed && p.err == nil {
		out = c.appendLength(out, len(p.Aborts))
	} else {
		out = c.appendLength(out, -1)
	}
	for _, aborted := range p.Aborts {
		out = kbin.AppendInt64(out, aborted.Producer)
		out = kbin.AppendInt64(out, aborted.First)
		out = c.appendStructEnd(out)
	}

	if c.version >= fetchPreferredReplicaVersion {
		out = kbin.AppendInt32(out, p.preferredReplica)
	}

	out = c.appendRecords(out, &p.Read, records)
	return c.appendStructEnd(out)
}

// appendRecords encodes the length of a read's records, and tells records that they belong after it.
func (c *call) appendRecords(out []byte, read *partitionlog.Read, records *recordSender) []byte {
	out = c.appendLength(out, int(read.Size))
	if read.Size > 0 {
		records.spans = append(records.spans, newSpan(len(out), read))
		records.size += read.Size
		c.topics.traffic.countFetched(read)
	}
	return out
}
