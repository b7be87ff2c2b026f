package io.yarder.kafka;

import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentId;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata;

/**
 * Writes the one line that ends each call. When the heap or the stack is too full for that, the
 * facts wait in slots made beforehand, and the supervisor's thread writes the line once it can.
 */
final class ClosingLines {
    private static final int SLOTS = 256;

    private static final class Slot {
        Operation operation;
        RemoteLogSegmentMetadata segment;
        String phase;
        long millis;
        long bytes;
        Throwable cause;
    }

    private final Slot[] slots = new Slot[SLOTS];
    private int first;
    private int waiting;
    private long lost;

    /** Keeps the compiler from leaving out an allocation. */
    private static volatile byte[] probe;

    ClosingLines() {
        for (int i = 0; i < SLOTS; i++) {
            slots[i] = new Slot();
        }
    }

    /** Returns the words that end every line about a segment. */
    static String identify(RemoteLogSegmentMetadata segment) {
        RemoteLogSegmentId id = segment.remoteLogSegmentId();
        return " segment=" + id.id() + " partition=" + id.topicIdPartition().topicPartition();
    }

    /** Ends a call. Its cause is null for success, and bytes is negative if it has no size. */
    void write(Operation operation, RemoteLogSegmentMetadata segment, String phase, long millis, long bytes, Throwable cause) {
        try {
            writeNow(operation, segment, phase, millis, bytes, cause);
        } catch (Throwable t) {
            synchronized (this) {
                if (waiting == SLOTS) {
                    lost++;
                    return;
                }
                Slot slot = slots[(first + waiting++) % SLOTS];
                slot.operation = operation;
                slot.segment = segment;
                slot.phase = phase;
                slot.millis = millis;
                slot.bytes = bytes;
                slot.cause = cause;
            }
        }
    }

    /** Writes the lines that had to wait. It throws if there is still no room. */
    synchronized void writeDeferred() {
        for (; waiting > 0; waiting--, first = (first + 1) % SLOTS) {
            Slot slot = slots[first];
            writeNow(slot.operation, slot.segment, slot.phase, slot.millis, slot.bytes, slot.cause);
            slot.segment = null;
            slot.cause = null;
        }
        if (lost > 0) {
            Log.PLUGIN.error(lost + " more calls ended while the JVM had no room to log them");
            lost = 0;
        }
    }

    private static void writeNow(Operation operation, RemoteLogSegmentMetadata segment, String phase, long millis, long bytes,
            Throwable cause) {
        // Kafka reads all the time, asks for indexes that do not exist, and gives up on slow reads.
        boolean routine = cause == null || Failure.is(cause, Failure.Kind.NO_INDEX) || Failure.is(cause, Failure.Kind.INTERRUPTED);
        char level = operation.isRead() && routine ? Log.DEBUG : cause == null ? Log.INFO : Log.ERROR;
        if (level == Log.DEBUG && !Log.PLUGIN.isDebugEnabled()) {
            return;
        }
        if (cause instanceof Error) {
            requireRoom(); // a logger that runs out of room halfway has written the line, and would be given it again
        }
        StringBuilder line = new StringBuilder(operation.label).append(cause == null ? " finished" : " failed");
        if (cause != null && operation == Operation.COPY) {
            line.append(" phase=").append(phase);
        }
        if (bytes >= 0) {
            line.append(" bytes=").append(bytes);
        }
        line.append(" took=").append(millis).append("ms");
        if (cause != null) {
            line.append(" cause=\"").append(Failure.describe(cause).replace("\"", "\\\"")).append('"');
        }
        String text = line.append(identifyOrUnknown(segment)).toString();
        try {
            Log.PLUGIN.writeOrThrow(level, text, cause instanceof Failure ? null : cause);
        } catch (Throwable t) {
            requireRoom();
            Log.writeElsewhere(text);
        }
    }

    /** Tries twice, since the room that was lacking at the first try may be there by the time that it is tested. */
    private static String identifyOrUnknown(RemoteLogSegmentMetadata segment) {
        for (int tries = 0; tries < 2; tries++) {
            try {
                return identify(segment);
            } catch (Throwable t) {
                requireRoom();
            }
        }
        return " segment=unknown partition=unknown";
    }

    /** Throws if the heap or the stack is nearly full, and so tells that apart from other trouble. */
    private static void requireRoom() {
        probe = new byte[descend(1024) * 256];
        probe = null;
    }

    private static int descend(int depth) {
        return depth == 0 ? 0 : 1 + descend(depth - 1);
    }
}
