package conformance_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

const password = "hunter2"

// grants are sets of ACLs, each of which one user gets.
var grants = []string{
	"",
	"allow cluster All", "allow cluster Create", "allow cluster Delete", "allow cluster Alter", "allow cluster Describe",
	"allow cluster ClusterAction", "allow cluster DescribeConfigs", "allow cluster AlterConfigs", "allow cluster IdempotentWrite",
	"allow topic All", "allow topic Read", "allow topic Write", "allow topic Create", "allow topic Delete", "allow topic Alter",
	"allow topic Describe", "allow topic DescribeConfigs", "allow topic AlterConfigs",
	"allow group All", "allow group Read", "allow group Delete", "allow group Describe", "allow group DescribeConfigs",
	"allow transactional_id Write", "allow transactional_id Describe",
	"allow group All, allow topic Read", "allow group All, allow topic Describe",
	"allow transactional_id Write, allow topic Write", "allow transactional_id Write, allow group Read",
	"allow transactional_id Write, allow group Read, allow topic Read",
	"allow cluster All, deny topic All", "allow topic All, deny topic Describe",
}

func userOf(grant int) string { return fmt.Sprintf("user%02d", grant) }

func users() []string {
	names := []string{"admin"}
	for i := range grants {
		names = append(names, userOf(i))
	}
	return names
}

// kafkasSecurity turns on ACLs. Whoever comes through the plain listener is a super user, so other tests do not notice.
func kafkasSecurity() map[string]string {
	login := "org.apache.kafka.common.security.plain.PlainLoginModule required"
	for _, user := range users() {
		login += fmt.Sprintf(" user_%s=%q", user, password)
	}
	return map[string]string{
		"authorizer.class.name":   "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":             "User:ANONYMOUS;User:admin",
		"sasl.enabled.mechanisms": "PLAIN",

		"connections.max.reauth.ms": "3600000",

		"listener.name.sasl_plaintext.plain.sasl.jaas.config": login + ";",
	}
}

func startSecuredYarder(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}

	var lines []byte
	for _, user := range users() {
		lines = fmt.Appendf(lines, "%s=%s\n", user, password)
	}
	path := filepath.Join(dir, "users.properties")
	if err := os.WriteFile(path, lines, 0o600); err != nil {
		return err
	}

	yarder := servers.NewYarder(dir, "--sasl=PLAIN", "--sasl-users", path, "--super-user=User:admin", "--sasl-max-session=1h")
	if err := yarder.Start(context.Background()); err != nil {
		return err
	}
	rig.AtExit(yarder.Kill)
	securedYarderAddress = yarder.Address
	return nil
}

// as returns the session on a new connection, signed in as a user.
func (s *session) as(user string) *session {
	next := s.newConnection()
	require.Contains(s, render(next.do(1, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})), "ErrorCode=0")
	message := "\x00" + user + "\x00" + password
	require.Contains(s, render(next.do(2, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(message)})), "ErrorCode=0")
	return next
}

// grant gives a user the ACLs of one of grants, for every name that begins with the session's, and waits until they are in force.
func (s *session) grant(user, grant string) {
	for line := range strings.SplitSeq(grant, ", ") {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		acl := kmsg.CreateACLsRequestCreation{
			ResourceName:        s.name,
			ResourcePatternType: kmsg.ACLResourcePatternTypePrefixed,
			Principal:           "User:" + user,
			Host:                "*",
		}
		require.NoError(s, acl.PermissionType.UnmarshalText([]byte(words[0])))
		require.NoError(s, acl.ResourceType.UnmarshalText([]byte(words[1])))
		require.NoError(s, acl.Operation.UnmarshalText([]byte(words[2])))
		if acl.ResourceType == kmsg.ACLResourceTypeCluster {
			acl.ResourceName = "kafka-cluster"
			acl.ResourcePatternType = kmsg.ACLResourcePatternTypeLiteral
		}

		s.do(3, &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{acl}})
		describe := &kmsg.DescribeACLsRequest{
			ResourceType:        acl.ResourceType,
			ResourceName:        &acl.ResourceName,
			ResourcePatternType: acl.ResourcePatternType,
			Principal:           &acl.Principal,
			Operation:           acl.Operation,
			PermissionType:      acl.PermissionType,
		}
		s.do(3, describe, has(acl.Principal))
	}
}

// A probe is a request whose denials are compared.
type probe struct {
	what    string
	version int16
	request kmsg.Request
}

// stranger is the id of a producer that holds no transactional id.
const stranger = 1 << 40

func (t topic) recordProbes() []probe {
	withID := t.produceRequest(0, plain(0, 1).Bytes())
	withID.TransactionID = &t.name
	b := plain(0, 1)
	b.Producer = stranger
	b.Transactional = true
	transactional := t.produceRequest(0, b.Bytes())
	transactional.TransactionID = &t.name

	return []probe{
		{"by name", 9, t.produceRequest(0, plain(0, 1).Bytes())},
		{"by id", 13, t.produceRequest(0, plain(0, 1).Bytes())},
		{"with a transactional id that no batch uses", 9, withID},
		{"in a transaction", 9, transactional},
		{"in a transaction with no id", 9, t.produceRequest(0, b.Bytes())},
		{"by name", 12, t.fetchRequest(0, readUncommitted)},
		{"by id", 16, t.fetchRequest(0, readUncommitted)},
		{"", 7, t.listOffsetsRequest(latest, readUncommitted)},
		{"", 4, t.epochEndRequest(0)},
		{"", 2, &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{
			Topic: t.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{}},
		}}}},
		{"", 0, t.describeProducersRequest(0)},
	}
}

func (t topic) groupProbes() []probe {
	m := &member{group: t.name, topic: t.name, generation: -1}
	return []probe{
		{"of a group", 4, &kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{m.group}}},
		{"by name", 8, m.commitRequest(t, 0)},
		{"by id", 10, m.commitRequest(t, 0)},
		{"", 7, m.offsetFetchRequest(t)},
		{"by id", 10, m.offsetFetchRequest(t)},
		{"", 0, &kmsg.OffsetDeleteRequest{Group: m.group, Topics: []kmsg.OffsetDeleteRequestTopic{{
			Topic: t.name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}},
		}}}},
		{"", 9, m.joinRequest()},
		{"", 5, m.syncRequest()},
		{"", 4, m.heartbeatRequest()},
		{"", 5, m.leaveRequest()},
		{"", 5, &kmsg.DescribeGroupsRequest{Groups: []string{m.group}}},
		{
			"",
			1,
			&kmsg.ConsumerGroupHeartbeatRequest{Group: m.group, MemberID: "none", MemberEpoch: 1, SubscribedTopicNames: []string{t.name}},
		},
		{"", 1, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{m.group}}},
		{"", 2, &kmsg.DeleteGroupsRequest{Groups: []string{m.group}}},
	}
}

// shareProbes are in an order: the fetch opens the session in which the acknowledgement is sent.
func (t topic) shareProbes() []probe {
	m := &sharer{member: &member{group: t.name + "share", id: "none", generation: 1}, topic: t}
	fetch := m.fetchRequest(1)
	fetch.MaxWaitMillis = 0
	return []probe{
		{"", 1, m.heartbeatRequest()},
		{"", 1, &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{m.group}}},
		{"", 2, fetch},
		{"", 2, m.acknowledgeRequest(0, 0, accept)},
		{"", 1, m.offsetsRequest()},
		{"", 0, &kmsg.AlterShareGroupOffsetsRequest{GroupID: m.group, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{
			Topic: t.name, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{}},
		}}}},
		{"", 0, &kmsg.DeleteShareGroupOffsetsRequest{GroupID: m.group, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: t.name}}}},
	}
}

func (t topic) transactionProbes() []probe {
	// Versions up to 3 have the fields of one transaction, and later ones have a list of transactions.
	addPartitions := func() *kmsg.AddPartitionsToTxnRequest {
		transaction := kmsg.AddPartitionsToTxnRequestTransaction{
			TransactionalID: t.name,
			ProducerID:      stranger,
			Topics:          []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: t.name, Partitions: []int32{0}}},
		}
		return &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: t.name,
			ProducerID:      stranger,
			Topics:          []kmsg.AddPartitionsToTxnRequestTopic{{Topic: t.name, Partitions: []int32{0}}},
			Transactions:    []kmsg.AddPartitionsToTxnRequestTransaction{transaction},
		}
	}
	return []probe{
		{"of a transaction", 4, &kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{t.name}, CoordinatorType: 1}},
		{"idempotent", 4, &kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1}},
		{"transactional", 4, &kmsg.InitProducerIDRequest{
			TransactionalID: &t.name, TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1,
		}},
		{"from a client", 3, addPartitions()},
		{"from a broker", 4, addPartitions()},
		{"", 3, &kmsg.AddOffsetsToTxnRequest{TransactionalID: t.name, ProducerID: stranger, Group: t.name}},
		{"", 3, &kmsg.TxnOffsetCommitRequest{
			TransactionalID: t.name, ProducerID: stranger, Group: t.name, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: t.name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{}}}},
		}},
		{"", 3, &kmsg.EndTxnRequest{TransactionalID: t.name, ProducerID: stranger}},
		{"", 0, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{t.name}}},
	}
}

func (t topic) adminProbes() []probe {
	trial := createTopicRequest(t.name+"new", 1)
	trial.ValidateOnly = true
	acl := kmsg.CreateACLsRequestCreation{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: "none", ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:none", Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
	filter := kmsg.DeleteACLsRequestFilter{
		ResourceType: acl.ResourceType, ResourceName: &acl.ResourceName, ResourcePatternType: acl.ResourcePatternType,
		Operation: acl.Operation, PermissionType: acl.PermissionType,
	}
	return []probe{
		{"", 7, trial},
		{"to create", 12, &kmsg.MetadataRequest{
			AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new(t.name + "auto")}},
		}},
		{"", 3, &kmsg.CreatePartitionsRequest{
			ValidateOnly: true, TimeoutMillis: 30_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: t.name, Count: 3}},
		}},
		{"", 4, &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}}},
		{"", 2, t.moveToDirRequest("/none")},
		{"", 0, &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: 30_000}},
		{"", 1, &kmsg.DescribeClientQuotasRequest{}},
		{"", 1, alterQuotaRequest("unknown", 1, kmsg.AlterClientQuotasRequestEntryEntity{Type: "user", Name: new("none")})},
		{
			"",
			0,
			&kmsg.DescribeTopicPartitionsRequest{
				ResponsePartitionLimit: 9,
				Topics:                 []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: t.name}},
			},
		},
		{"", 1, &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{int8(kmsg.ConfigResourceTypeBroker)}}},
		{"", 2, &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{
			Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}},
		}}}},
		{"", 2, &kmsg.UpdateFeaturesRequest{TimeoutMillis: 30_000, ValidateOnly: true}},
		{
			"",
			2,
			&kmsg.ElectLeadersRequest{
				TimeoutMillis: 30_000,
				Topics:        []kmsg.ElectLeadersRequestTopic{{Topic: t.name, Partitions: []int32{0}}},
			},
		},
		{"", 0, &kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: 30_000}},
		{"", 1, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: stranger, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: t.name, Partitions: []int32{9}}},
		}}}},
		// Kafka 4.2 never answers this one if it is denied and names no user.
		{"", 0, &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: "none"}}}},
		{"", 0, &kmsg.AlterUserSCRAMCredentialsRequest{
			Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "none", Mechanism: 1}},
		}},
		{"", 3, &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{acl}}},
		{"", 3, &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{filter}}},
		{"", 3, &kmsg.DescribeACLsRequest{
			ResourceType: acl.ResourceType, ResourcePatternType: acl.ResourcePatternType,
			Operation: acl.Operation, PermissionType: acl.PermissionType,
		}},
	}
}

func (t topic) configProbes() []probe {
	var probes []probe
	kinds := []kmsg.ConfigResourceType{kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeGroupConfig}
	for _, kind := range kinds {
		name := t.name
		if kind == kmsg.ConfigResourceTypeBroker {
			name = ""
		}
		probes = append(probes,
			probe{kind.String(), 4, &kmsg.DescribeConfigsRequest{
				Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name}},
			}},
			probe{kind.String(), 2, &kmsg.AlterConfigsRequest{
				ValidateOnly: true, Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kind, ResourceName: name}},
			}},
			probe{kind.String(), 1, &kmsg.IncrementalAlterConfigsRequest{
				ValidateOnly: true, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: kind, ResourceName: name}},
			}},
		)
	}
	return probes
}

var denial = regexp.MustCompile(`\w+_AUTHORIZATION_FAILED`)

// tryEverything notes what the topic's session is denied, what it is shown, and last whether it can delete the topic.
func (t topic) tryEverything(grant string, byID bool) {
	probes := slices.Concat(t.recordProbes(), t.groupProbes(), t.shareProbes(), t.transactionProbes(), t.adminProbes(), t.configProbes())
	for _, p := range probes {
		denials := denial.FindAllString(render(t.do(p.version, p.request)), -1)
		what := fmt.Sprintf("[%s] %s v%d %s", grant, kmsg.NameForKey(p.request.Key()), p.version, p.what)
		t.note(what, slices.Compact(slices.Sorted(slices.Values(denials))))
	}

	for _, wanted := range []kmsg.MetadataRequestTopic{{Topic: &t.name}, {TopicID: t.id}, {Topic: new(t.name + "missing")}} {
		t.ask(grant, 12, &kmsg.MetadataRequest{IncludeTopicAuthorizedOperations: true, Topics: []kmsg.MetadataRequestTopic{wanted}})
	}
	t.ask(grant, 1, &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true})
	groups := render(t.do(4, &kmsg.ListGroupsRequest{}))
	t.note("["+grant+"] the group is listed", strings.Contains(groups, t.name+"listed"))
	transactions := render(t.do(0, &kmsg.ListTransactionsRequest{}))
	t.note("["+grant+"] the transactional id is listed", strings.Contains(transactions, t.name+"listed"))

	doomed := []kmsg.DeleteTopicsRequestTopic{{Topic: new(t.name + "missing")}, {Topic: &t.name}, {TopicID: t.id}}
	if byID {
		doomed = slices.Delete(doomed, 1, 2)
	}
	for _, one := range doomed {
		t.ask(grant, 6, &kmsg.DeleteTopicsRequest{TimeoutMillis: 30_000, Topics: []kmsg.DeleteTopicsRequestTopic{one}})
	}
}

func TestEveryAPINeedsTheRightsThatItNeedsInKafka(t *testing.T) {
	sameAt(t, securedKafkaAddress, securedYarderAddress, func(s *session) {
		admin := s.as("admin")
		admin.do(4, &kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{"any"}, CoordinatorType: 1})
		admin.do(4, &kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{"any"}})
		for i, grant := range grants {
			// The administrator makes a topic, two groups and a transactional id for the user to try.
			admin.name = s.name + userOf(i)
			admin.grant(userOf(i), grant)
			t := admin.topic()
			listed := t.name + "listed"
			for _, group := range []string{t.name, listed} {
				outsider := &member{group: group, generation: -1}
				admin.do(8, outsider.commitRequest(t, 0))
			}
			admin.do(4, &kmsg.InitProducerIDRequest{
				TransactionalID: &listed, TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1,
			})

			t.session = s.as(userOf(i))
			t.tryEverything(grant, strings.HasSuffix(grant, "Delete"))
		}
	})
}

func TestNoTransactionCanIncludeTheTopicOfOffsets(t *testing.T) {
	same(t, func(s *session) {
		p := s.topic().producer("offsets")
		p.init("an id", 4)
		p.name = "__consumer_offsets"
		p.add("refused", 3, 0)
	})
}
