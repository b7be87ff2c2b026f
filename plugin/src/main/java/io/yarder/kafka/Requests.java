package io.yarder.kafka;

import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.TopicIdPartition;
import org.apache.kafka.server.log.remote.storage.LogSegmentData;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata;
import org.apache.kafka.server.log.remote.storage.RemoteStorageManager.IndexType;

/** Builds the requests that internal/tier/protocol.go describes. */
final class Requests {
    /** This method is new in Kafka 4, and the plugin is compiled against 3.9. It is null where Kafka lacks it. */
    private static final Method IS_TXN_INDEX_EMPTY = findTxnIndexEmpty();

    private static final Map<IndexType, String> INDEX_NAMES = Map.of(
        IndexType.OFFSET, "offset",
        IndexType.TIMESTAMP, "timestamp",
        IndexType.PRODUCER_SNAPSHOT, "producerSnapshot",
        IndexType.LEADER_EPOCH, "leaderEpoch",
        IndexType.TRANSACTION, "transaction");

    private Requests() {
    }

    private static Method findTxnIndexEmpty() {
        try {
            return RemoteLogSegmentMetadata.class.getMethod("isTxnIdxEmpty");
        } catch (NoSuchMethodException e) {
            return null;
        }
    }

    static Map<String, Object> ping() {
        return Map.of("op", "ping");
    }

    static Map<String, Object> watch(List<Map<String, Object>> leaders, Map<String, Boolean> copiesAtOnce, Map<String, Object> report) {
        return Map.of("op", "watch", "leaders", leaders, "meant", copiesAtOnce, "report", report);
    }

    /** Names the files by path, so that no byte of them enters the heap. */
    static Map<String, Object> copy(RemoteLogSegmentMetadata segment, LogSegmentData data) throws ReflectiveOperationException {
        Map<String, Object> meta = identify(segment);
        meta.put("endOffset", segment.endOffset());
        meta.put("maxTimestampMs", segment.maxTimestampMs());
        meta.put("brokerId", segment.brokerId());
        meta.put("eventTimestampMs", segment.eventTimestampMs());
        meta.put("leaderEpochs", segment.segmentLeaderEpochs());
        meta.put("txnIndexEmpty", IS_TXN_INDEX_EMPTY == null ? null : IS_TXN_INDEX_EMPTY.invoke(segment));

        Map<String, Object> paths = new HashMap<>();
        paths.put("log", data.logSegment().toAbsolutePath());
        paths.put(INDEX_NAMES.get(IndexType.OFFSET), data.offsetIndex().toAbsolutePath());
        paths.put(INDEX_NAMES.get(IndexType.TIMESTAMP), data.timeIndex().toAbsolutePath());
        paths.put(INDEX_NAMES.get(IndexType.PRODUCER_SNAPSHOT), data.producerSnapshotIndex().toAbsolutePath());
        if (data.transactionIndex().isPresent()) {
            paths.put(INDEX_NAMES.get(IndexType.TRANSACTION), data.transactionIndex().get().toAbsolutePath());
        }

        ByteBuffer epochs = data.leaderEpochIndex().duplicate();
        byte[] epochBytes = new byte[epochs.remaining()];
        epochs.get(epochBytes);

        Map<String, Object> request = request("copy", meta, segment);
        request.put("paths", paths);
        request.put("leaderEpochIndex", epochBytes);
        return request;
    }

    /** Kafka's range includes its last position, and the daemon's does not. {@link RemoteStream} adds the start. */
    static Map<String, Object> fetch(RemoteLogSegmentMetadata segment, int lastPosition) {
        Map<String, Object> request = request("fetch", identify(segment), segment);
        request.put("end", lastPosition + 1L);
        return request;
    }

    static Map<String, Object> index(RemoteLogSegmentMetadata segment, IndexType type) {
        Map<String, Object> request = request("index", identify(segment), segment);
        request.put("index", INDEX_NAMES.get(type));
        return request;
    }

    static Map<String, Object> delete(RemoteLogSegmentMetadata segment) {
        return request("delete", identify(segment), segment);
    }

    private static Map<String, Object> identify(RemoteLogSegmentMetadata segment) {
        TopicIdPartition partition = segment.remoteLogSegmentId().topicIdPartition();
        Map<String, Object> meta = new HashMap<>();
        meta.put("topic", partition.topic());
        meta.put("topicId", partition.topicId());
        meta.put("partition", partition.partition());
        meta.put("id", segment.remoteLogSegmentId().id());
        meta.put("startOffset", segment.startOffset());
        return meta;
    }

    private static Map<String, Object> request(String op, Map<String, Object> meta, RemoteLogSegmentMetadata segment) {
        Map<String, Object> request = new HashMap<>();
        request.put("op", op);
        request.put("debug", Log.PLUGIN.isDebugEnabled());
        request.put("segment", meta);
        request.put("size", segment.segmentSizeInBytes());
        if (segment.customMetadata().isPresent()) {
            request.put("custom", segment.customMetadata().get().value());
        }
        return request;
    }
}
