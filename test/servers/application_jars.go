package servers

import "context"

// Versions of the applications that test/apps runs. Connect, MirrorMaker and Streams are those of KafkaVersion.
const (
	FlinkVersion      = "2.2.1"
	FlinkKafkaVersion = "5.0.0-2.2"
	DebeziumVersion   = "3.7.1.Final"
)

const simpleLogger = "org.slf4j:slf4j-simple:1.7.36"

// ConnectJars returns the directory that holds Kafka Connect with its file connectors.
func ConnectJars(ctx context.Context) (string, error) {
	return kafkaModules(ctx, "connect", "connect-runtime", "connect-file")
}

// MirrorMakerJars returns the directory that holds MirrorMaker 2.
func MirrorMakerJars(ctx context.Context) (string, error) {
	return kafkaModules(ctx, "mirror-maker", "connect-mirror")
}

// StreamsJars returns the directory that holds Kafka Streams.
func StreamsJars(ctx context.Context) (string, error) {
	return kafkaModules(ctx, "streams", "kafka-streams")
}

func kafkaModules(ctx context.Context, name string, modules ...string) (string, error) {
	artifacts := []string{simpleLogger}
	for _, module := range modules {
		artifacts = append(artifacts, "org.apache.kafka:"+module+":"+KafkaVersion)
	}
	return jars(ctx, name+"-"+KafkaVersion, artifacts, "log4j-slf4j-impl")
}

// FlinkJars returns the directory that holds Flink with its Kafka connector.
func FlinkJars(ctx context.Context) (string, error) {
	artifacts := []string{
		simpleLogger,
		"org.apache.flink:flink-clients:" + FlinkVersion,
		"org.apache.flink:flink-streaming-java:" + FlinkVersion,
		"org.apache.flink:flink-connector-base:" + FlinkVersion,
		"org.apache.flink:flink-connector-kafka:" + FlinkKafkaVersion,
	}
	return jars(ctx, "flink-"+FlinkVersion+"-kafka-"+FlinkKafkaVersion, artifacts, "")
}

// DebeziumJars returns the directory that holds Debezium's PostgreSQL connector, as a plugin for Kafka Connect.
func DebeziumJars(ctx context.Context) (string, error) {
	// A plugin gets these libraries from the worker that loads it.
	const provided = "connect-api,kafka-clients,slf4j-api,lz4-java,snappy-java,zstd-jni"
	artifacts := []string{"io.debezium:debezium-connector-postgres:" + DebeziumVersion}
	return jars(ctx, "debezium-"+DebeziumVersion, artifacts, provided)
}
