package io.yarder.kafka;

import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.common.TopicIdPartition;
import org.apache.kafka.server.log.remote.storage.LogSegmentData;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata;
import org.apache.kafka.server.log.remote.storage.RemoteStorageManager.IndexType;

/** Builds the requests that the daemon's protocol.go describes. */
final class Requests {
    /** Null before Kafka 4. */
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

    /** Names the files by path, so that no byte of them enters the heap. */
    static Map<String, Object> copy(RemoteLogSegmentMetadata segment, LogSegmentData data) throws ReflectiveOperationException {
        Map<String, Object> where = identify(segment);
        where.put("endOffset", segment.endOffset());
        where.put("maxTimestampMs", segment.maxTimestampMs());
        where.put("brokerId", segment.brokerId());
        where.put("eventTimestampMs", segment.eventTimestampMs());
        where.put("leaderEpochs", segment.segmentLeaderEpochs());
        where.put("txnIndexEmpty", IS_TXN_INDEX_EMPTY == null ? null : IS_TXN_INDEX_EMPTY.invoke(segment));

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

        Map<String, Object> request = request("copy", where, segment);
        request.put("paths", paths);
        request.put("leaderEpochIndex", epochBytes);
        return request;
    }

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
        Map<String, Object> where = new HashMap<>();
        where.put("topic", partition.topic());
        where.put("topicId", partition.topicId());
        where.put("partition", partition.partition());
        where.put("id", segment.remoteLogSegmentId().id());
        where.put("startOffset", segment.startOffset());
        return where;
    }

    private static Map<String, Object> request(String op, Map<String, Object> where, RemoteLogSegmentMetadata segment) {
        Map<String, Object> request = new HashMap<>();
        request.put("op", op);
        request.put("debug", Log.PLUGIN.isDebugEnabled());
        request.put("segment", where);
        request.put("size", segment.segmentSizeInBytes());
        if (segment.customMetadata().isPresent()) {
            request.put("custom", segment.customMetadata().get().value());
        }
        return request;
    }
}
