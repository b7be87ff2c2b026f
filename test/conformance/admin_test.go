package conformance_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestEveryAdvertisedAPIHasKafkasVersions(t *testing.T) {
	keys := func(address string) []kmsg.ApiVersionsResponseApiKey {
		s := &session{T: t, address: address}
		response := s.newConnection().do(0, &kmsg.ApiVersionsRequest{}).(*kmsg.ApiVersionsResponse)
		return response.ApiKeys
	}
	assert.Subset(t, keys(kafkaAddress), keys(yarderAddress))
}

func TestANewerClientIsToldWhichVersionToAskWith(t *testing.T) {
	same(t, func(s *session) {
		s.send(99, &kmsg.ApiVersionsRequest{})
		s.note("too new", s.receive(&kmsg.ApiVersionsRequest{}))
	})
}

func TestTheClusterIsDescribed(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic()
		for _, v := range s.versions(kmsg.Metadata) {
			byName := metadataRequest(t.name, "no/such")
			// Before version 4, a request cannot forbid the creation of a missing topic.
			if v >= 4 {
				byName = metadataRequest(t.name, "no/such", s.name+"missing")
			}
			byName.IncludeTopicAuthorizedOperations = true
			s.ask("by name", v, byName)

			creating := metadataRequest(fmt.Sprint(s.name, v))
			creating.AllowAutoTopicCreation = true
			s.ask("created for the asking", v, creating, lacks("UNKNOWN_TOPIC"))
		}
		s.ask("by id", 12, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: t.id}, {TopicID: unknownID}}})
		s.ask("no topics", 1, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}})

		for _, v := range s.versions(kmsg.DescribeCluster) {
			s.ask("the cluster", v, &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true})
		}
		for _, v := range s.versions(kmsg.FindCoordinator) {
			s.ask("a coordinator", v, &kmsg.FindCoordinatorRequest{
				CoordinatorKey:  "a",
				CoordinatorKeys: []string{"a", "b"},
				CoordinatorType: int8(v % 2),
			})
		}
	})
}

func TestTopicsAreCreatedGrownAndDeleted(t *testing.T) {
	same(t, func(s *session) {
		for _, v := range s.versions(kmsg.CreateTopics) {
			s.ask("new", v, createTopicRequest(fmt.Sprint(s.name, "_", v), -1, "retention.ms=1000", "cleanup.policy=compact"))
		}

		twice := createTopicRequest(s.name+"twice", 1)
		twice.Topics = append(twice.Topics, twice.Topics...)
		refused := map[string]*kmsg.CreateTopicsRequest{
			"again":              createTopicRequest(s.name+"_7", 1),
			"colliding":          createTopicRequest(s.name+".7", 1),
			"no partitions":      createTopicRequest(s.name+"none", 0),
			"a bad name":         createTopicRequest("a b", 1),
			"a long name":        createTopicRequest(strings.Repeat("a", 250), 1),
			"twice":              twice,
			"an unknown setting": createTopicRequest(s.name+"a", 1, "colour=red"),
			"a bad value":        createTopicRequest(s.name+"a", 1, "retention.ms=soon"),
		}
		for name, request := range sorted(refused) {
			s.ask(name, 4, request)
		}

		trial := createTopicRequest(s.name+"trial", 3)
		trial.ValidateOnly = true
		s.ask("only validated", 4, trial)
		s.ask("and so absent", 9, metadataRequest(s.name+"trial"))

		// The topic grows, is asked for the count that it has and for a lower one, and grows again.
		t := s.topic()
		countByVersion := []int32{3, 3, 2, 5}
		for _, v := range s.versions(kmsg.CreatePartitions) {
			topics := []kmsg.CreatePartitionsRequestTopic{
				{Topic: t.name, Count: countByVersion[v]},
				{Topic: s.name + "missing", Count: 2},
			}
			s.ask("grow", v, &kmsg.CreatePartitionsRequest{TimeoutMillis: 30_000, Topics: topics})
		}
		s.ask("grown", 9, metadataRequest(t.name), has("Partition=4"))

		for _, v := range s.versions(kmsg.DeleteTopics) {
			name := fmt.Sprint(s.name, "_", v)
			s.ask("delete", v, &kmsg.DeleteTopicsRequest{
				TimeoutMillis: 30_000,
				TopicNames:    []string{name},
				Topics:        []kmsg.DeleteTopicsRequestTopic{{Topic: &name}},
			})
		}
		for range 2 {
			s.ask("by id", 6, &kmsg.DeleteTopicsRequest{TimeoutMillis: 30_000, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: t.id}}})
		}
		s.ask("a new topic of the same name is empty", 7, s.topic().listOffsetsRequest(latest, readUncommitted))
	})
}

func TestSettingsAreStoredAndDescribed(t *testing.T) {
	same(t, func(s *session) {
		t := s.topic("segment.ms=5000", "preallocate=TRUE")
		describe := func(v int16, until string, names ...string) {
			s.ask("described", v, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
				{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name, ConfigNames: names},
				{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: s.name + "missing"},
			}}, has(until))
		}
		for _, v := range s.versions(kmsg.DescribeConfigs) {
			describe(v, "Value=5000")
		}

		type change = kmsg.IncrementalAlterConfigsRequestResourceConfig
		changes := []change{
			{Name: "cleanup.policy", Op: kmsg.IncrementalAlterConfigOpAppend, Value: new("compact")},
			{Name: "cleanup.policy", Op: kmsg.IncrementalAlterConfigOpSubtract, Value: new("delete")},
			{Name: "segment.ms", Op: kmsg.IncrementalAlterConfigOpDelete},
			{Name: "segment.ms", Op: kmsg.IncrementalAlterConfigOpAppend, Value: new("1")},
			{Name: "colour", Value: new("red")},
			{Name: "retention.ms", Value: new("-2")},
			{Name: "retention.ms"},
			{Name: "max.message.bytes", Value: new("70")},
		}
		for i, c := range changes {
			resources := []kmsg.IncrementalAlterConfigsRequestResource{
				{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name, Configs: []change{c}},
			}
			s.ask(c.Name, int16(i%2), &kmsg.IncrementalAlterConfigsRequest{Resources: resources})
		}
		describe(4, "Value=70", "cleanup.policy", "segment.ms", "max.message.bytes")
		s.do(9, t.produceRequest(0, plain(0, 3).Bytes()), has("MESSAGE_TOO_LARGE"))

		replacement := kmsg.AlterConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic,
			ResourceName: t.name,
			Configs:      []kmsg.AlterConfigsRequestResourceConfig{{Name: "retention.bytes", Value: new("4242")}},
		}
		for _, v := range s.versions(kmsg.AlterConfigs) {
			s.ask("replaced", v, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{replacement}})
		}
		describe(4, "Value=4242")
	})
}
