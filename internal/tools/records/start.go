package records

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/tools/admin"
)

// offsets are by topic and partition.
type offsets = map[string]map[int32]kgo.Offset

// locate returns the offset at which each partition begins, and notes those that have records to read.
func (c *consumer) locate(ctx context.Context) (offsets, error) {
	ctx, cancel := context.WithTimeout(ctx, c.cluster.Timeout)
	defer cancel()
	group, err := c.findGroup(ctx)
	if err != nil {
		return nil, fmt.Errorf("group %s: %w", c.Group, err)
	}

	starts := offsets{}
	for _, topic := range c.Topics {
		spans, err := c.cluster.Locate(ctx, admin.Selection{Topic: topic, Partitions: c.Partitions, Committed: c.Committed}, c.From)
		if err != nil {
			return nil, fmt.Errorf("topic %s: %w", topic, err)
		}
		starts[topic] = map[int32]kgo.Offset{}
		for _, span := range spans {
			start := span.Nearest(span.Wanted)
			if committed := group.OffsetIn(topic, span.Partition); committed >= 0 {
				start = span.Nearest(committed)
			} else if c.From.Place == admin.AtOffset && start != span.Wanted {
				c.out.Warn(fmt.Sprintf("partition %d of %s has no offset %d, and is read from %d",
					span.Partition, topic, span.Wanted, start))
			}
			starts[topic][span.Partition] = kgo.NewOffset().At(start)
			if start < span.End {
				c.unfinished[partitionKey{topic, span.Partition}] = &cursor{next: start, end: span.End}
			}
		}
	}
	return starts, nil
}

func (c *consumer) findGroup(ctx context.Context) (group admin.Group, err error) {
	if c.Group == "" {
		return group, nil
	}
	group, err = c.cluster.FindGroup(ctx, c.Group)
	switch {
	case err != nil:
		return group, err
	case group.Type == "share":
		return group, errors.New("it is a share group, which consume cannot join")
	case len(group.Members) > 0 && !c.Follow:
		return group, errors.New("it has other members, whose partitions would never be read to the end here; add --follow to join them")
	}
	return group, nil
}

func (c *consumer) options(starts offsets) []kgo.Opt {
	options := []kgo.Opt{
		kgo.FetchIsolationLevel(c.isolation()),
		kgo.FetchMaxWait(fetchWait),
		// A partition may end in a transaction's marker, and the consumer must see that to know that it has come to the end.
		kgo.KeepControlRecords(),
		kgo.WithHooks(&outages{out: c.out}),
	}
	if c.Group == "" {
		return append(options, kgo.ConsumePartitions(starts))
	}

	beginWhereUncommitted := func(_ context.Context, fetched offsets) (offsets, error) {
		for topic, partitions := range fetched {
			for partition, offset := range partitions {
				if start, known := starts[topic][partition]; known && offset.EpochOffset().Offset < 0 {
					partitions[partition] = start
				}
			}
		}
		return fetched, nil
	}
	return append(options,
		kgo.ConsumerGroup(c.Group),
		kgo.ConsumeTopics(c.Topics...),
		kgo.AdjustFetchOffsetsFn(beginWhereUncommitted),
		kgo.AutoCommitMarks(),
		kgo.BlockRebalanceOnPoll(),
		// Other members may have any of the usual assignors, and a group needs one that all of them have.
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer(), kgo.RoundRobinBalancer(), kgo.StickyBalancer()),
	)
}

func (c *consumer) isolation() kgo.IsolationLevel {
	if c.Committed {
		return kgo.ReadCommitted()
	}
	return kgo.ReadUncommitted()
}

// outages warns once each time that a broker cannot be reached, since the client tries again in silence.
type outages struct {
	out  Output
	down sync.Map
}

func (o *outages) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	address := net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
	if err == nil {
		o.down.Delete(address)
		return
	}
	// Closing the client cuts short a connection that is being made.
	if errors.Is(err, context.Canceled) || errors.Is(err, kgo.ErrClientClosed) || errors.Is(err, net.ErrClosed) {
		return
	}
	if _, warned := o.down.LoadOrStore(address, true); !warned {
		o.out.Warn(fmt.Sprintf("cannot reach %s, and will keep trying: %v", address, err))
	}
}
