package protocol

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
)

// handleAlterReplicaLogDirs accepts a move to the one directory that there is, which changes nothing.
// kafka-reassign-partitions names it in the plan that it prints for a rollback.
func (c *call) handleAlterReplicaLogDirs(request *kmsg.AlterReplicaLogDirsRequest) *kmsg.AlterReplicaLogDirsResponse {
	denial := c.authorize(auth.Alter, auth.Cluster)
	response := &kmsg.AlterReplicaLogDirsResponse{}
	for _, dir := range request.Dirs {
		refusal := denial
		if refusal == nil && dir.Dir != logDir {
			refusal = kerr.LogDirNotFound
		}
		for _, t := range dir.Topics {
			result := kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				code := c.errorCode(cmp.Or(refusal, c.checkPartitionExists(t.Topic, index)))
				result.Partitions = append(result.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: index, ErrorCode: code})
			}
			response.Topics = append(response.Topics, result)
		}
	}
	return response
}
