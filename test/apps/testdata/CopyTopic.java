import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.ConfigurationUtils;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * A Flink job that copies the topic "numbers" to the topic "copies" exactly once, on a MiniCluster in this process.
 * The arguments are the broker's address and a file of settings for Flink.
 */
public final class CopyTopic {
    public static void main(String[] args) throws Exception {
        String broker = args[0];
        Properties settings = new Properties();
        try (Reader file = Files.newBufferedReader(Path.of(args[1]))) {
            settings.load(file);
        }

        KafkaSource<String> source = KafkaSource.<String>builder()
            .setBootstrapServers(broker)
            .setTopics("numbers")
            .setGroupId("copy")
            .setStartingOffsets(OffsetsInitializer.earliest())
            .setValueOnlyDeserializer(new SimpleStringSchema())
            .build();
        KafkaRecordSerializationSchema<String> serializer = KafkaRecordSerializationSchema.<String>builder()
            .setTopic("copies")
            .setValueSerializationSchema(new SimpleStringSchema())
            .build();
        KafkaSink<String> sink = KafkaSink.<String>builder()
            .setBootstrapServers(broker)
            .setRecordSerializer(serializer)
            .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
            .setTransactionalIdPrefix("copy")
            .build();

        Configuration configuration = ConfigurationUtils.createConfiguration(settings);
        StreamExecutionEnvironment flink = StreamExecutionEnvironment.createLocalEnvironment(configuration);
        flink.fromSource(source, WatermarkStrategy.noWatermarks(), "numbers").sinkTo(sink);
        flink.execute("copy");
    }
}
