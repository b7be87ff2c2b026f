package protocol

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// logDir is the name of the one log directory that a broker reports.
const logDir = "bucket"

// handleDescribeLogDirs gives partitions' sizes, which is what tools call it for, as if the bucket were one directory.
// Each partition is reported only by its leader, so that a sum over all brokers counts it once.
func (c *call) handleDescribeLogDirs(request *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	if err := c.authorize(auth.Describe, auth.Cluster); err != nil {
		return &kmsg.DescribeLogDirsResponse{ErrorCode: c.errorCode(err)}
	}

	var named []topic.Partition
	for _, t := range request.Topics {
		for _, index := range t.Partitions {
			named = c.topics.appendIfExists(named, t.Topic, index)
		}
	}
	slices.Sort(named)
	isWanted := func(id topic.Partition) bool {
		_, isNamed := slices.BinarySearch(named, id)
		return isNamed || request.Topics == nil
	}

	partitions, err := c.Catalog.Partitions(c.ctx)
	dir := kmsg.DescribeLogDirsResponseDir{ErrorCode: c.errorCode(err), Dir: logDir, TotalBytes: -1, UsableBytes: -1}
	for _, p := range partitions {
		t := c.topics.byPartition(p.ID)
		if t == nil || !c.Cluster.Leads(p.ID) || !isWanted(p.ID) {
			continue
		}
		if len(dir.Topics) == 0 || dir.Topics[len(dir.Topics)-1].Topic != t.Name {
			dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: t.Name})
		}
		last := &dir.Topics[len(dir.Topics)-1]
		last.Partitions = append(last.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: p.ID.Index(), Size: p.Size})
	}
	return &kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{dir}}
}
