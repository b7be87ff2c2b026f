package topic

// BrokerDefaults maps Kafka's broker settings to the topic settings whose defaults they are.
var BrokerDefaults = map[string]string{
	"compression.type":                    CompressionType,
	"log.cleaner.delete.retention.ms":     DeleteRetentionMs,
	"log.cleaner.max.compaction.lag.ms":   MaxCompactionLagMs,
	"log.cleaner.min.cleanable.ratio":     MinDirtyRatio,
	"log.cleaner.min.compaction.lag.ms":   MinCompactionLagMs,
	"log.cleanup.policy":                  cleanupPolicy,
	"log.message.timestamp.after.max.ms":  TimestampAfterMaxMs,
	"log.message.timestamp.before.max.ms": TimestampBeforeMaxMs,
	"log.message.timestamp.type":          TimestampType,
	"log.retention.bytes":                 RetentionBytes,
	"log.retention.ms":                    RetentionMs,
	"log.roll.ms":                         SegmentMs,
	"log.segment.bytes":                   SegmentBytes,
	"message.max.bytes":                   MaxMessageBytes,
	"min.insync.replicas":                 MinInSyncReplicas,
}
