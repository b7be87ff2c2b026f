package io.yarder.kafka;

import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentId;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata;

/**
 * Writes the closing line of each call: "copy finished" or "copy failed", and likewise for the other
 * operations.
 *
 * <p>Every call ends with exactly one such line, so that the broker's log never leaves open what became
 * of a segment. A "copy started" with no closing line means that the copy is still running, or that
 * the JVM has died. The plugin writes the line, and not the daemon, because a daemon that has been
 * killed or frozen cannot. {@link Call} makes sure that a call is closed only once.
 *
 * <p>The line matters most when the heap or the stack is full, which is when it cannot be written. Its
 * facts then wait in slots that were allocated beforehand, and the supervisor's thread writes the line
 * as soon as it can. If the slots run out, the lines that were lost are counted.
 */
final class ClosingLines {
    /** This stands for the size of a call that has none, such as a delete or a failure. */
    static final long NO_SIZE = -1;

    private static final int SLOTS = 256;

    /** The JVM counts as having room if it can make this many nested calls, and allocate this many bytes for each. */
    private static final int PROBE_FRAMES = 1024;
    private static final int PROBE_BYTES_PER_FRAME = 256;

    /** A slot holds the facts of a line that has yet to be written. */
    private static final class Slot {
        Operation operation;
        RemoteLogSegmentMetadata segment;
        String phase;
        long millis;
        long bytes;
        Throwable cause;
    }

    /** The slots are a ring, in which {@code waiting} lines begin at {@code first}. This object's lock guards them. */
    private final Slot[] slots = new Slot[SLOTS];
    private int first;
    private int waiting;
    private long lost;

    /** Storing the probe's array here keeps the compiler from leaving out its allocation. */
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

    /** Writes a call's closing line, now or later. The cause is null if the call succeeded. */
    void write(Operation operation, RemoteLogSegmentMetadata segment, String phase, long millis, long bytes, Throwable cause) {
        try {
            writeNow(operation, segment, phase, millis, bytes, cause);
        } catch (Throwable t) {
            // This block calls no method and allocates nothing, so it works on a full heap or stack.
            synchronized (this) {
                if (waiting == SLOTS) {
                    lost++;
                    return;
                }
                Slot slot = slots[(first + waiting) % SLOTS];
                waiting++;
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
        while (waiting > 0) {
            Slot slot = slots[first];
            writeNow(slot.operation, slot.segment, slot.phase, slot.millis, slot.bytes, slot.cause);
            slot.segment = null;
            slot.cause = null;
            waiting--;
            first = (first + 1) % SLOTS;
        }
        if (lost > 0) {
            Log.PLUGIN.error(lost + " more calls ended while the JVM had no room to log them");
            lost = 0;
        }
    }

    private static void writeNow(Operation operation, RemoteLogSegmentMetadata segment, String phase, long millis, long bytes,
            Throwable cause) {
        char level = levelOf(operation, cause);
        if (level == Log.DEBUG && !Log.PLUGIN.isDebugEnabled()) {
            return;
        }
        if (cause instanceof Error) {
            // A logger that runs out of room halfway may have written the line, which would then be written again later.
            requireHeapAndStack();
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
            // If the JVM is out of room, this throws and the line waits. Otherwise the logger itself is broken.
            requireHeapAndStack();
            Log.writeToStandardError(text);
        }
    }

    private static char levelOf(Operation operation, Throwable cause) {
        // Kafka reads all the time, asks for indexes that do not exist, and gives up on slow reads.
        boolean routine = cause == null || Failure.is(cause, Failure.Kind.NO_INDEX) || Failure.is(cause, Failure.Kind.INTERRUPTED);
        if (operation.isRead() && routine) {
            return Log.DEBUG;
        }
        return cause == null ? Log.INFO : Log.ERROR;
    }

    /** Names the segment if it can. It tries twice, since a lack of room may be over by the time that it is probed for. */
    private static String identifyOrUnknown(RemoteLogSegmentMetadata segment) {
        for (int tries = 0; tries < 2; tries++) {
            try {
                return identify(segment);
            } catch (Throwable t) {
                requireHeapAndStack();
            }
        }
        return " segment=unknown partition=unknown";
    }

    /** Throws if the heap or the stack is nearly full. That tells a lack of room apart from other trouble. */
    private static void requireHeapAndStack() {
        probe = new byte[descend(PROBE_FRAMES) * PROBE_BYTES_PER_FRAME];
        probe = null;
    }

    private static int descend(int depth) {
        return depth == 0 ? 0 : 1 + descend(depth - 1);
    }
}
