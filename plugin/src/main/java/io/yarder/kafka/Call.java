package io.yarder.kafka;

import java.io.IOException;
import java.util.Map;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata;

/**
 * One operation on one segment, from its start to its closing line. It uses one connection at a time,
 * and opens another if the daemon is replaced. Only {@link #succeed} and {@link #fail} may be called
 * from a second thread.
 */
final class Call {
    /** This is the phase of a copy until the daemon reports one. */
    static final String FIRST_PHASE = "start";

    /** The plugin waits this much longer than the daemon does, because the daemon's own error says more about the cause. */
    private static final long SLACK_MS = 1000;
    /** A call is sent again at most this often in a row, in case it is the call itself that kills each daemon. */
    private static final int MAX_RETRIES = 3;

    private final Operation operation;
    private final RemoteLogSegmentMetadata segment;
    private final Supervisor supervisor;
    private final ClosingLines closingLines;
    private final long started = System.nanoTime();

    private String phase = FIRST_PHASE;
    private int retries;
    /** The closing line has been written, or has been left with {@link ClosingLines} to write later. */
    private boolean logged;
    private volatile Connection connection;
    private volatile boolean ended;

    Call(Operation operation, RemoteLogSegmentMetadata segment, Supervisor supervisor, ClosingLines closingLines) throws Failure {
        if (supervisor == null) {
            throw new Failure(Failure.Kind.FAILED, "the plugin has not been configured");
        }
        this.operation = operation;
        this.segment = segment;
        this.supervisor = supervisor;
        this.closingLines = closingLines;
    }

    void logStart() {
        Log.PLUGIN.info(operation.label + " started offsets=" + segment.startOffset() + "-" + segment.endOffset()
            + " size=" + segment.segmentSizeInBytes() + ClosingLines.identify(segment));
    }

    /** Returns the time for a whole copy or delete, or for the next byte of a read. */
    WaitBudget newWaitBudget() {
        return new WaitBudget(supervisor.timeoutMs(operation) + SLACK_MS);
    }

    /** Sends a request on a new connection, waiting for a daemon if need be. */
    Connection send(Map<String, Object> request, WaitBudget budget) throws IOException {
        disconnect();
        Connection opened = supervisor.connect(budget);
        connection = opened;
        if (ended) {
            // Another thread has ended the call meanwhile, and did not see this connection.
            disconnect();
            throw new Failure(Failure.Kind.FAILED, "the stream is closed");
        }
        opened.send(Json.line(request), budget);
        return opened;
    }

    /** Makes a copy or a delete, and returns the payload of the daemon's last frame. */
    byte[] exchange(Map<String, Object> request) throws IOException {
        WaitBudget budget = newWaitBudget();
        while (true) {
            try {
                return awaitReply(send(request, budget), budget);
            } catch (Failure e) {
                // A copy that the daemon had begun is not sent again. Kafka deletes it, and repeats it under a new id.
                if (operation == Operation.COPY && !phase.equals(FIRST_PHASE)) {
                    throw e;
                }
                retryOrThrow(e);
            }
        }
    }

    private byte[] awaitReply(Connection from, WaitBudget budget) throws IOException {
        while (true) {
            byte type = from.nextFrame(budget);
            byte[] payload = from.payload(budget);
            if (type == Connection.DONE) {
                return payload;
            }
            if (type == Connection.STATUS) {
                budget.extendBy(Connection.longAt(payload));
                phase = Connection.textAt(payload, Long.BYTES);
            } else if (type == Connection.LOG) {
                Log.PLUGIN.relay(Connection.textAt(payload, 0));
            }
        }
    }

    /** Returns if the request should be sent again after this failure, and otherwise throws it. */
    void retryOrThrow(Failure failure) throws Failure {
        if (failure.kind != Failure.Kind.DAEMON_LOST || ended) {
            throw failure;
        }
        retries++;
        if (retries > MAX_RETRIES) {
            throw failure;
        }
        Log.PLUGIN.warn("retrying request=\"" + operation.label + "\" cause=\"" + failure.getMessage() + "\""
            + ClosingLines.identify(segment), null);
    }

    /** Notes that bytes have arrived, so earlier retries no longer count. */
    void resetRetries() {
        retries = 0;
    }

    void succeed(long bytes) {
        end(bytes, null);
    }

    void fail(Throwable cause) {
        end(ClosingLines.NO_SIZE, cause);
    }

    /** Writes the closing line, unless that has been done. If this throws, the call must still be closed by {@link #fail}. */
    private synchronized void end(long bytes, Throwable cause) {
        if (logged) {
            return;
        }
        ended = true;
        disconnect();

        long millis = (System.nanoTime() - started) / 1_000_000;
        closingLines.write(operation, segment, phase, millis, bytes, cause);
        logged = true;
    }

    private void disconnect() {
        Connection open = connection;
        if (open != null) {
            open.close();
        }
    }
}
