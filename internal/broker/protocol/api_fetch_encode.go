package protocol

import (
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// encodeFetch is by hand because kmsg would copy every record. partitions follow the order of topics.
// It returns the answer without the records, which it leaves in c.records with the memory that they hold.
func (c *call) encodeFetch(code int16, topics []kmsg.FetchRequestTopic, partitions []*fetched, memory *hold) net.Buffers {
	records := &fetchAnswer{call: c, memory: c.memory.records.newHold()}
	out := c.header()
	length := func(n int) {
		if c.flexible {
			out = kbin.AppendUvarint(out, uint32(n+1))
		} else {
			out = kbin.AppendInt32(out, int32(n))
		}
	}
	endStruct := func() {
		if c.flexible {
			out = append(out, 0)
		}
	}
	out = kbin.AppendInt32(out, 0) // no throttling
	if c.version >= 7 {
		out = kbin.AppendInt32(kbin.AppendInt16(out, code), 0) // no session
	}
	length(len(topics))
	for _, t := range topics {
		switch {
		case c.version >= 13:
			out = kbin.AppendUuid(out, t.TopicID)
		case c.flexible:
			out = kbin.AppendCompactString(out, t.Topic)
		default:
			out = kbin.AppendString(out, t.Topic)
		}
		length(len(t.Partitions))
		for _, f := range partitions[:len(t.Partitions)] {
			if f.err != nil {
				f.Skip()
				f.State.HighWatermark, f.State.LastStableOffset, f.State.LogStartOffset = -1, -1, -1
			}
			out = kbin.AppendInt16(kbin.AppendInt32(out, f.index), c.code(f.err))
			out = kbin.AppendInt64(kbin.AppendInt64(out, f.State.HighWatermark), f.State.LastStableOffset)
			if c.version >= 5 {
				out = kbin.AppendInt64(out, f.State.LogStartOffset)
			}
			if f.Committed && f.err == nil {
				length(len(f.Aborts))
			} else {
				length(-1)
			}
			for _, abort := range f.Aborts {
				out = kbin.AppendInt64(kbin.AppendInt64(out, abort.Producer), abort.First)
				endStruct()
			}
			if c.version >= 11 {
				out = kbin.AppendInt32(out, f.nearer)
			}
			length(int(f.Size))
			if f.Size > 0 {
				records.spans = append(records.spans, newSpan(len(out), &f.Read))
				records.size += f.Size
			}
			endStruct()
		}
		partitions = partitions[len(t.Partitions):]
		endStruct()
	}
	endStruct()
	c.metrics.fetchBytes.Add(float64(records.size))
	if records.size > 0 {
		memory.move(records.memory, memory.held())
		c.records = records
	}
	return net.Buffers{out}
}
