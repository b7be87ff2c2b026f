package io.yarder.kafka;

import java.io.IOException;
import java.io.InputStream;
import java.util.Arrays;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.server.log.remote.storage.LogSegmentData;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata.CustomMetadata;
import org.apache.kafka.server.log.remote.storage.RemoteResourceNotFoundException;
import org.apache.kafka.server.log.remote.storage.RemoteStorageException;

/**
 * Tiers Kafka's segments through a child process, the daemon {@code yarder tier}. This class and its
 * package only pass calls on: all work on the bucket is done in Go. The life of a call, from Kafka
 * to the daemon and back, is told in internal/tier/doc.go.
 *
 * <p>Kafka's tasks catch only {@code Exception}, and a task that meets an {@code Error} is never run
 * again: its partition silently stops tiering. So every call here ends, within a deadline, in success
 * or a {@link RemoteStorageException}, and with one line in the log (see {@link ClosingLines}).
 *
 * <p>That is why each method repeats the same two nested {@code catch} blocks. They cannot move into a
 * helper, because on a full stack even the call of that helper would throw.
 */
public class RemoteStorageManager implements org.apache.kafka.server.log.remote.storage.RemoteStorageManager {
    /** This is thrown when the heap or the stack is too full to make another exception. */
    private final RemoteStorageException preallocatedFailure =
        new RemoteStorageException("the call failed, and the JVM has no memory or stack left to say why", null);

    private final ClosingLines closingLines = new ClosingLines();
    private volatile Supervisor supervisor;

    /** Kafka calls this, and then {@link #configure}. */
    public RemoteStorageManager() {
    }

    @Override
    public void configure(Map<String, ?> configs) {
        try {
            stopDaemon();
            loadClasses();
            supervisor = Supervisor.start(new Launcher(configs), closingLines);
        } catch (Failure e) {
            Log.PLUGIN.error("cannot start: " + e.getMessage());
            throw new KafkaException("Yarder cannot start: " + e.getMessage());
        } catch (Throwable t) {
            throw new KafkaException("Yarder cannot start: " + t, t);
        }
    }

    /** Loads now what calls will need, because a class that fails to initialize once, as on a full heap, never does. */
    private static void loadClasses() throws ClassNotFoundException {
        Class<?>[] classes = {
            Call.class, Connection.class, Failure.class, Failure.Kind.class, Json.class, Operation.class, WaitBudget.class,
            RemoteStream.class, Requests.class, RemoteResourceNotFoundException.class, CustomMetadata.class, IndexType.class,
        };
        for (Class<?> c : classes) {
            Class.forName(c.getName(), true, c.getClassLoader());
        }
    }

    @Override
    public Optional<CustomMetadata> copyLogSegmentData(RemoteLogSegmentMetadata segment, LogSegmentData data)
            throws RemoteStorageException {
        Call call = null;
        try {
            call = new Call(Operation.COPY, segment, supervisor, closingLines);
            call.logStart();
            if (supervisor != null) {
                supervisor.hasCopied = true;
            }
            byte[] reply = call.exchange(Requests.copy(segment, data));

            // The reply is the stored size, and then the custom metadata.
            byte[] custom = Arrays.copyOfRange(reply, Long.BYTES, reply.length);
            Optional<CustomMetadata> result = custom.length == 0 ? Optional.empty() : Optional.of(new CustomMetadata(custom));
            call.succeed(Connection.longAt(reply));
            return result;
        } catch (Throwable t) {
            RemoteStorageException failure = preallocatedFailure;
            try {
                failure = fail(call, Operation.COPY, segment, t);
            } catch (Throwable again) {
                // The preallocated exception is thrown instead.
            }
            throw failure;
        }
    }

    @Override
    public InputStream fetchLogSegment(RemoteLogSegmentMetadata segment, int startPosition) throws RemoteStorageException {
        return fetchLogSegment(segment, startPosition, Integer.MAX_VALUE);
    }

    @Override
    public InputStream fetchLogSegment(RemoteLogSegmentMetadata segment, int startPosition, int endPosition)
            throws RemoteStorageException {
        Call call = null;
        try {
            call = new Call(Operation.FETCH, segment, supervisor, closingLines);
            if (startPosition < 0 || endPosition < startPosition) {
                throw new Failure(Failure.Kind.FAILED, "positions " + startPosition + " to " + endPosition + " are not a range");
            }
            return RemoteStream.open(call, Requests.fetch(segment, endPosition), startPosition);
        } catch (Throwable t) {
            RemoteStorageException failure = preallocatedFailure;
            try {
                failure = fail(call, Operation.FETCH, segment, t);
            } catch (Throwable again) {
                // The preallocated exception is thrown instead.
            }
            throw failure;
        }
    }

    @Override
    public InputStream fetchIndex(RemoteLogSegmentMetadata segment, IndexType type) throws RemoteStorageException {
        Operation operation = type == IndexType.TRANSACTION ? Operation.TRANSACTION_INDEX : Operation.INDEX;
        Call call = null;
        try {
            call = new Call(operation, segment, supervisor, closingLines);
            return RemoteStream.open(call, Requests.index(segment, type), 0);
        } catch (Throwable t) {
            RemoteStorageException failure = preallocatedFailure;
            try {
                failure = fail(call, operation, segment, t);
            } catch (Throwable again) {
                // The preallocated exception is thrown instead.
            }
            throw failure;
        }
    }

    @Override
    public void deleteLogSegmentData(RemoteLogSegmentMetadata segment) throws RemoteStorageException {
        Call call = null;
        try {
            call = new Call(Operation.DELETE, segment, supervisor, closingLines);
            call.exchange(Requests.delete(segment));
            call.succeed(ClosingLines.NO_SIZE);
        } catch (Throwable t) {
            RemoteStorageException failure = preallocatedFailure;
            try {
                failure = fail(call, Operation.DELETE, segment, t);
            } catch (Throwable again) {
                // The preallocated exception is thrown instead.
            }
            throw failure;
        }
    }

    /** Ends a call that has failed, and returns what to throw. The call is null if it could not even be created. */
    private RemoteStorageException fail(Call call, Operation operation, RemoteLogSegmentMetadata segment, Throwable cause) {
        if (call != null) {
            call.fail(cause);
        } else {
            closingLines.write(operation, segment, Call.FIRST_PHASE, 0, ClosingLines.NO_SIZE, cause);
        }

        String message = operation.label + " failed: " + Failure.describe(cause);
        if (!(cause instanceof Failure failure)) {
            return new RemoteStorageException(message, cause);
        }
        if (failure.kind == operation.notFound) {
            return new RemoteResourceNotFoundException(message);
        }
        return new RemoteStorageException(message);
    }

    @Override
    public void close() throws IOException {
        try {
            stopDaemon();
            closingLines.writeDeferred();
        } catch (Throwable t) {
            // The daemon also ends when this process does.
            Log.PLUGIN.warn("cannot stop the daemon", t);
        }
    }

    private void stopDaemon() {
        Supervisor running = supervisor;
        if (running != null) {
            running.close();
        }
    }
}
