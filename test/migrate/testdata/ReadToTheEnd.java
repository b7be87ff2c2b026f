import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Reads a topic as a group up to where it ends now, prints the partition and the offset of each record, and commits. The arguments
 * are the brokers, the group, the topic and auto.offset.reset. With "none", it fails if the committed offsets or their leader
 * epochs do not fit the log.
 */
public final class ReadToTheEnd {
    public static void main(String[] args) {
        String topic = args[2];
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", args[0],
            "group.id", args[1],
            "auto.offset.reset", args[3],
            "enable.auto.commit", "false");

        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            List<TopicPartition> partitions = consumer.partitionsFor(topic).stream()
                .map(partition -> new TopicPartition(topic, partition.partition()))
                .toList();
            Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
            consumer.subscribe(List.of(topic));
            while (!hasReached(consumer, ends)) {
                for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println(record.partition() + "/" + record.offset());
                }
            }
            consumer.commitSync();
        }
    }

    private static boolean hasReached(KafkaConsumer<byte[], byte[]> consumer, Map<TopicPartition, Long> ends) {
        if (!consumer.assignment().containsAll(ends.keySet())) {
            return false;
        }
        return ends.keySet().stream().allMatch(partition -> consumer.position(partition) >= ends.get(partition));
    }
}
