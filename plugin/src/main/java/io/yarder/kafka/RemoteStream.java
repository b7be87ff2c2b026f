package io.yarder.kafka;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.Map;
import java.util.Objects;

/**
 * The bytes of a log or an index, as Kafka reads them.
 *
 * <p>If a stream ends early, Kafka takes that for the end of the segment, and the consumer skips the
 * remaining records. So this stream is told its length first, and ending short of it is an
 * {@link IOException}, now and at every later read. If the daemon is replaced, the stream asks the new
 * one for the bytes that it has yet to deliver. Once it has thrown or ended it holds no connection.
 */
final class RemoteStream extends InputStream {
    /** This is thrown when the heap or the stack is too full to make another exception. */
    private static final IOException PREALLOCATED_FAILURE =
        new IOException("the read failed, and the JVM has no memory or stack left to say why", null);

    private final Call call;
    private final Map<String, Object> request;
    private final long start;
    private final byte[] oneByte = new byte[1];

    /** This is null while the stream has to connect again. */
    private Connection connection;
    /** This is the stream's whole length, or -1 until the daemon has first said it. */
    private long length = -1;
    private long delivered;
    /** Once this is set, every read fails. */
    private Throwable firstFailure;
    private volatile boolean closed;

    private RemoteStream(Call call, Map<String, Object> request, long start) {
        this.call = call;
        this.request = request;
        this.start = start;
    }

    /** Returns a stream once its length is known. From then on it is the stream that ends the call. */
    static RemoteStream open(Call call, Map<String, Object> request, long start) throws IOException {
        RemoteStream stream = new RemoteStream(call, request, start);
        WaitBudget budget = call.newWaitBudget();
        while (stream.connection == null) {
            try {
                stream.connect(budget);
            } catch (Failure e) {
                call.retryOrThrow(e);
            }
        }
        stream.endIfDone();
        return stream;
    }

    /** Asks the daemon for the bytes that have not been delivered. */
    private void connect(WaitBudget budget) throws IOException {
        request.put("start", start + delivered);
        Connection opened = call.send(request, budget);
        expect(Connection.LENGTH, opened.nextFrame(budget));
        long total = delivered + Connection.longAt(opened.payload(budget));
        if (length >= 0 && total != length) {
            throw new Failure(Failure.Kind.FAILED, "the length changed from " + length + " to " + total + " during the read");
        }
        length = total;
        connection = opened;
    }

    private void expect(byte wanted, byte type) throws Failure {
        if (type != wanted) {
            throw new Failure(Failure.Kind.FAILED, "the daemon's reply ended after " + delivered + " of " + length + " bytes");
        }
    }

    private void endIfDone() {
        if (delivered == length) {
            call.succeed(delivered);
        }
    }

    private int receive(byte[] into, int offset, int wanted) throws IOException {
        if (closed) {
            throw new Failure(Failure.Kind.FAILED, "the stream is closed");
        }
        if (firstFailure != null) {
            throw new Failure(Failure.Kind.FAILED, Failure.describe(firstFailure));
        }
        if (wanted == 0) {
            return 0;
        }
        if (delivered == length) {
            return -1;
        }

        WaitBudget.checkInterrupt();
        WaitBudget budget = call.newWaitBudget();
        while (true) {
            try {
                if (connection == null) {
                    connect(budget);
                }
                while (connection.frameLeft() == 0) {
                    expect(Connection.DATA, connection.nextFrame(budget));
                }
                int n = connection.readData(into, offset, (int) Math.min(wanted, length - delivered), budget);
                delivered += n;
                call.resetRetries();
                endIfDone();
                return n;
            } catch (Failure e) {
                connection = null;
                call.retryOrThrow(e);
            }
        }
    }

    /** Ends the call, and returns what to throw. */
    private IOException fail(Throwable cause) {
        try {
            call.fail(cause);
            if (cause instanceof IOException known) {
                return known;
            }
            return new IOException("the read failed: " + cause, cause);
        } catch (Throwable again) {
            return PREALLOCATED_FAILURE;
        }
    }

    @Override
    public int read(byte[] into, int offset, int wanted) throws IOException {
        Objects.checkFromIndexSize(offset, wanted, into.length);
        try {
            return receive(into, offset, wanted);
        } catch (Throwable t) {
            // Bytes may have been taken from the connection and not counted, so the stream cannot go on.
            if (firstFailure == null) {
                firstFailure = t;
            }
            IOException failure = PREALLOCATED_FAILURE;
            try {
                failure = fail(t);
            } catch (Throwable again) {
                // The preallocated exception is thrown instead.
            }
            throw failure;
        }
    }

    @Override
    public int read() throws IOException {
        try {
            if (read(oneByte, 0, 1) < 0) {
                return -1;
            }
            return oneByte[0] & 0xff;
        } catch (Error e) {
            throw failInherited(e);
        }
    }

    // These inherited methods allocate, so they can throw an Error outside read. Kafka must get an IOException instead.

    @Override
    public byte[] readNBytes(int wanted) throws IOException {
        try {
            return super.readNBytes(wanted);
        } catch (Error e) {
            throw failInherited(e);
        }
    }

    @Override
    public long skip(long count) throws IOException {
        try {
            return super.skip(count);
        } catch (Error e) {
            throw failInherited(e);
        }
    }

    @Override
    public long transferTo(OutputStream out) throws IOException {
        try {
            return super.transferTo(out);
        } catch (Error e) {
            throw failInherited(e);
        }
    }

    private IOException failInherited(Error cause) {
        firstFailure = cause;
        return fail(cause);
    }

    @Override
    public int available() {
        if (closed || firstFailure != null) {
            return 0;
        }
        return (int) (length - delivered);
    }

    @Override
    public void close() {
        closed = true;
        try {
            call.succeed(delivered);
        } catch (Throwable t) {
            // The connection's cleaner frees it.
        }
    }
}
