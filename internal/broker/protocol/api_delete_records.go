package protocol

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func (c *call) deleteRecords(request *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	response := &kmsg.DeleteRecordsResponse{}
	var trims []func()
	for _, t := range request.Topics {
		answers := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, p := range t.Partitions {
			trims = append(trims, func() {
				start, err := c.trim(t.Topic, p.Partition, p.Offset)
				answers[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: start, ErrorCode: c.code(err)}
			})
		}
	}
	// Each has a transaction of its own. One for all would keep every partition's appends waiting until the last was done.
	inParallel(len(trims), catalogWritesAtOnce, func(i int) { trims[i]() })
	return response
}

// trim returns the partition's new start, or -1 with an error.
func (c *call) trim(name string, index int32, offset int64) (int64, error) {
	found, id, err := c.partitionFor(auth.Delete, name, topic.ID{}, index)
	if err != nil {
		return -1, err
	}
	if err := cmp.Or(c.writable(), found.Settings.CheckTrim()); err != nil {
		return -1, err
	}
	start, err := c.Catalog.AdvanceLogStartOffset(c.ctx, id, offset)
	if err != nil {
		return -1, c.doubt(err)
	}
	return start, nil
}

// describeLogDirs gives partitions' sizes, which is what tools ask it for. Each is one broker's to report.
func (c *call) describeLogDirs(request *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	if err := c.may(auth.Describe, auth.Cluster); err != nil {
		return &kmsg.DescribeLogDirsResponse{ErrorCode: c.code(err)}
	}
	var wanted []topic.Partition
	for _, t := range request.Topics {
		for _, index := range t.Partitions {
			wanted = c.appendKnown(wanted, t.Topic, index)
		}
	}
	slices.Sort(wanted)
	partitions, err := c.Catalog.Partitions(c.ctx)
	dir := kmsg.DescribeLogDirsResponseDir{ErrorCode: c.code(err), Dir: "bucket", TotalBytes: -1, UsableBytes: -1}
	for _, p := range partitions {
		t := c.topics.of(p.ID)
		_, named := slices.BinarySearch(wanted, p.ID)
		if t == nil || !c.Cluster.Leads(p.ID) || request.Topics != nil && !named {
			continue
		}
		if n := len(dir.Topics); n == 0 || dir.Topics[n-1].Topic != t.Name {
			dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: t.Name})
		}
		last := &dir.Topics[len(dir.Topics)-1]
		last.Partitions = append(last.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: p.ID.Index(), Size: p.Size})
	}
	return &kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{dir}}
}
