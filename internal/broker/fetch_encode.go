package broker

import (
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// spliceFrom is the size from which records go to the socket from where they are, without a copy.
const spliceFrom = 4 << 10

// encodeFetch is by hand because kmsg would copy every record. partitions follow the order of topics.
func (c *call) encodeFetch(code int16, topics []kmsg.FetchRequestTopic, partitions []*fetched) net.Buffers {
	var pieces net.Buffers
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
	var total int64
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
				f.State.End, f.State.Stable, f.State.Start = -1, -1, -1
			}
			out = kbin.AppendInt16(kbin.AppendInt32(out, f.index), c.code(f.err))
			out = kbin.AppendInt64(kbin.AppendInt64(out, f.State.End), f.State.Stable)
			if c.version >= 5 {
				out = kbin.AppendInt64(out, f.State.Start)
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
			for _, data := range f.Data {
				if len(data) < spliceFrom {
					out = append(out, data...)
					continue
				}
				if len(out) > 0 {
					pieces, out = append(pieces, out), out[len(out):]
				}
				pieces = append(pieces, data)
			}
			total += f.Size
			endStruct()
		}
		partitions = partitions[len(t.Partitions):]
		endStruct()
	}
	endStruct()
	c.metrics.fetchBytes.Add(float64(total))
	return append(pieces, out)
}
