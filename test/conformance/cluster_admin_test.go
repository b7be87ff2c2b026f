package conformance_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
)

func TestTopicsAreDescribedInPages(t *testing.T) {
	same(t, func(s *session) {
		names := []string{s.topicNamed("b").name, s.topicNamed("a").name, s.name + "missing"}
		request := &kmsg.DescribeTopicPartitionsRequest{}
		for _, name := range names {
			request.Topics = append(request.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
		}
		for _, limit := range []int32{1, 2, 3, 100} {
			request.ResponsePartitionLimit = limit
			s.ask("the first page", 0, request)
		}
		request.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: names[0], Partition: 1}
		s.ask("from a cursor", 0, request)
	})
}

func TestThereIsNothingToElectOrToMove(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		for _, v := range s.versions(kmsg.ElectLeaders) {
			topics := []kmsg.ElectLeadersRequestTopic{
				{Topic: t.name, Partitions: []int32{0, 9}},
				{Topic: t.name + "missing", Partitions: []int32{0}},
			}
			s.ask("elected", v, &kmsg.ElectLeadersRequest{Topics: topics, TimeoutMillis: 30_000})
		}
		for _, v := range s.versions(kmsg.AlterPartitionAssignments) {
			for _, replicas := range [][]int32{{1}, {1, 1}, {7}, {}, nil} {
				partitions := []kmsg.AlterPartitionAssignmentsRequestTopicPartition{
					{Replicas: replicas},
					{Partition: 9, Replicas: []int32{1}},
				}
				s.ask(fmt.Sprint("moved to ", replicas), v, &kmsg.AlterPartitionAssignmentsRequest{
					TimeoutMillis: 30_000, AllowReplicationFactorChange: true,
					Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: t.name, Partitions: partitions}},
				})
			}
		}
	})
}

func TestFeaturesAndTheQuorumAreDescribed(t *testing.T) {
	same(t, func(s *session) {
		for _, v := range s.versions(kmsg.UpdateFeatures) {
			for _, level := range []int16{2, 9} {
				update := kmsg.UpdateFeaturesRequestFeatureUpdate{Feature: "transaction.version", MaxVersionLevel: level, UpgradeType: 1}
				s.ask(
					"a level",
					v,
					&kmsg.UpdateFeaturesRequest{TimeoutMillis: 30_000, FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{update}},
				)
			}
		}
		for _, v := range s.versions(kmsg.DescribeQuorum) {
			log := kmsg.DescribeQuorumRequestTopic{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}}
			response := s.do(v, &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{log}}).(*kmsg.DescribeQuorumResponse)
			quorum := response.Topics[0].Partitions[0]
			s.note(
				"the quorum",
				[]int{int(quorum.ErrorCode), int(quorum.LeaderID), len(quorum.CurrentVoters), len(quorum.Observers), len(response.Nodes)},
			)
		}
	})
}

func TestAGroupsSettingsAreStoredDescribedAndListed(t *testing.T) {
	same(t, func(s *session) {
		set := func(name, value string) {
			s.ask(name+"="+value, 1, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: s.name,
				Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
			}}})
		}
		set("consumer.session.timeout.ms", "50000")
		set("consumer.session.timeout.ms", "soon")
		set("consumer.heartbeat.interval.ms", "1")
		set("unknown", "1")
		s.ask("described", 4, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: s.name,
			ConfigNames: []string{"consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"},
		}}}, has("50000"))

		t := s.topic()
		for _, types := range [][]int8{{int8(kmsg.ConfigResourceTypeTopic)}, {int8(kmsg.ConfigResourceTypeBroker)}, {99}} {
			listed := s.do(1, &kmsg.ListConfigResourcesRequest{ResourceTypes: types}).(*kmsg.ListConfigResourcesResponse)
			listed.ConfigResources = slices.DeleteFunc(listed.ConfigResources, func(r kmsg.ListConfigResourcesResponseConfigResource) bool {
				return r.Name != t.name && r.Name != "1"
			})
			s.note("listed", listed)
		}
		s.ask("clients' metrics", 0, &kmsg.ListConfigResourcesRequest{})
	})
}

func TestAnAdministratorAbortsATransaction(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		p := t.producer("hanging")
		p.init("an id", 4)
		p.add("added", 3, 0)
		p.write("written", 9, true)

		described := s.do(0, t.describeProducersRequest(0)).(*kmsg.DescribeProducersResponse).Topics[0].Partitions[0].ActiveProducers[0]
		marker := kmsg.WriteTxnMarkersRequestMarker{
			ProducerID:       described.ProducerID,
			ProducerEpoch:    int16(described.ProducerEpoch),
			CoordinatorEpoch: max(described.CoordinatorEpoch, 0),
			Topics:           []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: t.name, Partitions: []int32{0, 9}}},
		}
		s.ask("aborted", 1, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{marker}})
		s.ask("the last stable offset", 7, t.listOffsetsRequest(-1, 1))
	})
}

func TestATopicsCompressionTypeTakesEffect(t *testing.T) {
	same(t, func(s *session) {
		for _, compression := range []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"} {
			t := s.topicNamed(compression, "compression.type="+compression)
			for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression()} {
				b := plain(0, 100)
				b.Codec = codec
				s.produce(9, t.produceRequest(0, b.Bytes()))
			}

			client, err := kgo.NewClient(kgo.SeedBrokers(s.address), kgo.ConsumeTopics(t.name))
			require.NoError(s, err)
			s.Cleanup(client.Close)
			var records []*kgo.Record
			for len(records) < 200 {
				fetches := client.PollFetches(rig.Patient(s.T))
				require.NoError(s, fetches.Err())
				records = append(records, fetches.Records()...)
			}
			for _, r := range records {
				s.note(compression, fmt.Sprint(r.Offset, r.Attrs.CompressionType(), r.Timestamp.UnixMilli(), string(r.Value)))
			}
		}
	})
}

// moveToDirRequest moves partition 0.
func (t topic) moveToDirRequest(dir string) *kmsg.AlterReplicaLogDirsRequest {
	topics := []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: t.name, Partitions: []int32{0}}}
	return &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{{Dir: dir, Topics: topics}}}
}

func TestAReplicaCanBeMovedOnlyToALogDirectoryThatItsBrokerHas(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		described := s.do(4, &kmsg.DescribeLogDirsRequest{}).(*kmsg.DescribeLogDirsResponse)
		for _, v := range s.versions(kmsg.AlterReplicaLogDirs) {
			s.ask("where it is", v, t.moveToDirRequest(described.Dirs[0].Dir))
			s.ask("elsewhere", v, t.moveToDirRequest("/none"))
		}
	})
}
