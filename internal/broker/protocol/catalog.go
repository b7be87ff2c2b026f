package protocol

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/delivery"
	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Catalog is what a Server needs of the catalog. *catalog.Catalog implements it, and documents the methods.
type Catalog interface {
	TopicCatalog
	PartitionCatalog
	TransactionCatalog
	OffsetCatalog
	ShareCatalog
	AccessCatalog
	SettingsCatalog

	// Now returns the time by the catalog's clock, which all brokers share.
	Now() time.Time
}

// TopicCatalog lists, creates, alters and deletes topics.
type TopicCatalog interface {
	Topics(ctx context.Context) ([]*topic.Topic, error)
	CreateTopics(ctx context.Context, wanted []*catalog.NewTopic, maxPartitions int64) error
	AlterTopicWithin(ctx context.Context, number, maxPartitions int64, change func(*topic.Topic) error) (*topic.Topic, error)
	DeleteTopics(ctx context.Context, targets []*topic.Topic) []error
}

// PartitionCatalog serves DescribeLogDirs, DescribeProducers, DeleteRecords, and the epochs of migrated partitions.
type PartitionCatalog interface {
	Partitions(ctx context.Context) ([]catalog.Partition, error)
	ProducersOfMany(ctx context.Context, ids []topic.Partition) (map[topic.Partition][]catalog.ActiveProducer, error)
	SourceEpochs(ctx context.Context, ids []topic.Partition) (map[topic.Partition]catalog.SourceEpochs, error)
	DeleteRecords(ctx context.Context, deletions []*catalog.Deletion)
}

// TransactionCatalog does the work of Kafka's transaction coordinator.
type TransactionCatalog interface {
	NewProducer(ctx context.Context) (int64, error)
	InitTransactions(ctx context.Context, id string, previous sequence.Identity, timeoutMillis int32) (sequence.Identity, error)
	AddToTransaction(ctx context.Context, id string, producer sequence.Identity, partitions []topic.Partition, groups ...string) error
	EndTransaction(ctx context.Context, id string, producer sequence.Identity, commit, bumpEpoch bool) (sequence.Identity, error)
	AbortProducer(ctx context.Context, producer sequence.Identity) error
	Transaction(ctx context.Context, id string) (catalog.Transaction, []topic.Partition, error)
	Transactions(ctx context.Context) ([]catalog.Transaction, error)
}

// OffsetCatalog reads groups' committed offsets. Changes to them go through the group coordinator.
type OffsetCatalog interface {
	Offsets(ctx context.Context, group string) ([]catalog.Offset, error)
}

// ShareCatalog keeps share groups' records in flight.
type ShareCatalog interface {
	delivery.Catalog
	Shares(ctx context.Context, group string) (map[topic.Partition]*inflight.Records, error)
}

// AccessCatalog stores ACLs and users' SCRAM credentials.
type AccessCatalog interface {
	Access(ctx context.Context) ([]auth.ACL, []auth.Credential, error)
	AddACLs(ctx context.Context, acls []auth.ACL) error
	DeleteACLs(ctx context.Context, filter auth.Filter) ([]auth.ACL, error)
	SetCredentials(ctx context.Context, credentials []auth.Credential) error
}

// SettingsCatalog stores brokers' defaults, groups' settings and clients' quotas.
type SettingsCatalog interface {
	IsUpgraded(ctx context.Context) (bool, error)
	Settings(ctx context.Context) (catalog.Settings, error)
	AlterSettings(ctx context.Context, kind catalog.SettingsKind, entity string, change func(map[string]string) error) error
}
