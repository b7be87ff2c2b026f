package survey

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/kafka/batch"
)

const (
	// These are the timestamps with which ListOffsets asks for the two ends of a log.
	earliest = -2
	latest   = -1

	// probes is how many topics' first batches are fetched at once.
	probes = 4
)

// topicBounds are the start and end offsets of those of a topic's partitions for which the source has given them.
type topicBounds struct {
	starts, ends map[int32]int64
}

func (b *topicBounds) offsetsIn(partition int32) (count int64, isKnown bool) {
	start, hasStart := b.starts[partition]
	end, hasEnd := b.ends[partition]
	if !hasStart || !hasEnd {
		return 0, false
	}
	return max(end-start, 0), true
}

func (b *topicBounds) offsets() (sum int64) {
	for partition := range b.ends {
		count, _ := b.offsetsIn(partition)
		sum += count
	}
	return sum
}

// ledPartitions leaves out those that have no leader, for which the client would wait until its time is up.
func (s *survey) ledPartitions(name string) (indexes []int32) {
	for _, p := range s.inSource[name].Partitions {
		if p.Leader >= 0 {
			indexes = append(indexes, p.Partition)
		}
	}
	return indexes
}

func (s *survey) listBounds(ctx context.Context, names []string) map[string]*topicBounds {
	starts := s.listOffsets(ctx, names, earliest)
	ends := s.listOffsets(ctx, names, latest)
	bounds := map[string]*topicBounds{}
	for _, name := range names {
		bounds[name] = &topicBounds{starts: starts[name], ends: ends[name]}
	}
	return bounds
}

// listOffsets leaves out the partitions that fail.
func (s *survey) listOffsets(ctx context.Context, names []string, timestamp int64) map[string]map[int32]int64 {
	request := kmsg.NewPtrListOffsetsRequest()
	for _, name := range names {
		wanted := kmsg.ListOffsetsRequestTopic{Topic: name}
		for _, index := range s.ledPartitions(name) {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition = index
			p.Timestamp = timestamp
			wanted.Partitions = append(wanted.Partitions, p)
		}
		if len(wanted.Partitions) > 0 {
			request.Topics = append(request.Topics, wanted)
		}
	}
	if len(request.Topics) == 0 {
		return nil
	}

	offsets := map[string]map[int32]int64{}
	for _, shard := range s.Source.RequestSharded(ctx, request) {
		if shard.Err != nil {
			continue
		}
		for _, t := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
			if offsets[t.Topic] == nil {
				offsets[t.Topic] = map[int32]int64{}
			}
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 {
					offsets[t.Topic][p.Partition] = p.Offset
				}
			}
		}
	}
	return offsets
}

// checkLogs finds the partitions that do not answer, and the topics that begin with records in an old format.
// A topic's message.format.version says only how new records are written.
func (s *survey) checkLogs(ctx context.Context, f *findings) error {
	isOld := make([]bool, len(s.toCopy))
	var group errgroup.Group
	group.SetLimit(probes)
	for i, name := range s.toCopy {
		// Kafka would download a tiered segment to answer.
		if s.configs[name].isTiered() {
			continue
		}
		group.Go(func() error {
			isOld[i] = s.beginsInOldFormat(ctx, name)
			return nil
		})
	}
	_ = group.Wait() // Nothing fails.

	for i, name := range s.toCopy {
		if isOld[i] {
			f.blockTopic(name, "It begins with records in a format older than Kafka 0.11's, which Yarder does not store. "+
				"Delete those records, or copy the topic with MirrorMaker 2, which changes its offsets.")
		}
		for _, p := range s.inSource[name].Partitions {
			if _, isKnown := s.bounds[name].offsetsIn(p.Partition); !isKnown {
				f.noteTopic(name, "Some of its partitions have no leader that answers. They are not counted here, and are copied once they have one.")
				break
			}
		}
	}
	return nil
}

// beginsInOldFormat fetches the first batch of the first partition that has any. If that fails, the copy itself will find out.
func (s *survey) beginsInOldFormat(ctx context.Context, name string) bool {
	t := s.inSource[name]
	i := slices.IndexFunc(t.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool {
		count, _ := s.bounds[name].offsetsIn(p.Partition)
		return count > 0
	})
	if i < 0 {
		return false
	}

	// Kafka sends the first batch whole, however few bytes are asked for.
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition = t.Partitions[i].Partition
	p.FetchOffset = s.bounds[name].starts[p.Partition]
	p.PartitionMaxBytes = 1
	request := kmsg.NewPtrFetchRequest()
	request.MaxBytes = 1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: name, TopicID: t.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	response, err := request.RequestWith(ctx, s.Source.Broker(int(t.Partitions[i].Leader)))
	if err != nil || len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return false
	}
	whole, err := batch.Split(response.Topics[0].Partitions[0].RecordBatches)
	return len(whole) == 0 && errors.Is(err, batch.ErrOldFormat)
}

// checkProducers finds the producer ids that both clusters use. DescribeProducers needs Read, so it also shows whether a fetch is allowed.
func (s *survey) checkProducers(ctx context.Context, f *findings) error {
	if !s.apis[kmsg.DescribeProducers] {
		f.note("the source", "It lacks DescribeProducers, so it is older than Kafka 2.8, and has not been tested as a source. "+
			"Neither its producers' ids nor the right to read have been checked.")
		return nil
	}
	ids, failures := s.describeProducers(ctx)
	for _, name := range slices.Sorted(maps.Keys(failures)) {
		if errors.Is(failures[name], kerr.TopicAuthorizationFailed) {
			f.blockTopic(name, "The source does not let this user read it. Allow it Read on the topic.")
		} else {
			f.noteTopic(name, "Its producers' ids could not be compared with Yarder's: %s.", reason(failures[name]))
		}
	}

	// A broker that hangs may have used up the time, and the producers of the others must still be compared.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkTimeout)
	defer cancel()
	colliding, err := s.Catalog.CollidingProducers(ctx, ids)
	if err != nil || len(colliding) == 0 {
		return err
	}
	var names []string
	for _, id := range colliding {
		names = append(names, strconv.FormatInt(id, 10))
	}
	f.block("producers", "These ids are in use both in the source and in Yarder: %s. "+
		"One producer's records could be taken for duplicates of the other's. "+
		"Restart those producers in either cluster and wait until their ids have expired there, or move into a new cluster.", someOf(names))
	return nil
}

// describeProducers returns the distinct ids of the producers of the topics to be copied, and an error for each topic that has one.
func (s *survey) describeProducers(ctx context.Context) (ids []int64, failures map[string]error) {
	request := kmsg.NewPtrDescribeProducersRequest()
	for _, name := range s.toCopy {
		if partitions := s.ledPartitions(name); len(partitions) > 0 {
			request.Topics = append(request.Topics, kmsg.DescribeProducersRequestTopic{Topic: name, Partitions: partitions})
		}
	}
	if len(request.Topics) == 0 {
		return nil, nil
	}

	failures = map[string]error{}
	for _, shard := range s.Source.RequestSharded(ctx, request) {
		if shard.Err != nil {
			for _, t := range shard.Req.(*kmsg.DescribeProducersRequest).Topics {
				failures[t.Topic] = cmp.Or(failures[t.Topic], shard.Err)
			}
			continue
		}
		for _, t := range shard.Resp.(*kmsg.DescribeProducersResponse).Topics {
			for _, p := range t.Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					failures[t.Topic] = err
				}
				for _, producer := range p.ActiveProducers {
					ids = append(ids, producer.ProducerID)
				}
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), failures
}
