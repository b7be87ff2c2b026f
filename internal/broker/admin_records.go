package broker

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/access"
	"github.com/yarder-project/yarder/internal/topic"
)

func (c *call) deleteRecords(request *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	response := &kmsg.DeleteRecordsResponse{}
	for _, t := range request.Topics {
		answers := kmsg.DeleteRecordsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			start := int64(-1)
			found, id, err := c.partitionFor(access.Delete, t.Topic, topic.ID{}, p.Partition)
			if err == nil {
				err = cmp.Or(c.writable(), found.Settings.CheckTrim())
			}
			if err == nil {
				if start, err = c.Catalog.Trim(c.ctx, id, p.Offset); c.doubt(err) != nil {
					start = -1
				}
			}
			answers.Partitions = append(answers.Partitions, kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: start, ErrorCode: c.code(err)})
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

// describeLogDirs gives partitions' sizes, which is what tools ask it for. Each is one broker's to report.
func (c *call) describeLogDirs(request *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	if err := c.may(access.Describe, access.Cluster); err != nil {
		return &kmsg.DescribeLogDirsResponse{ErrorCode: c.code(err)}
	}
	wanted := map[string][]int32{}
	for _, t := range request.Topics {
		wanted[t.Topic] = append(wanted[t.Topic], t.Partitions...)
	}
	partitions, err := c.Catalog.Partitions(c.ctx)
	dir := kmsg.DescribeLogDirsResponseDir{ErrorCode: c.code(err), Dir: "bucket", TotalBytes: -1, UsableBytes: -1}
	for _, p := range partitions {
		t := c.topics.of(p.ID)
		if t == nil || !c.Cluster.Leads(p.ID) || request.Topics != nil && !slices.Contains(wanted[t.Name], p.ID.Index()) {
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
