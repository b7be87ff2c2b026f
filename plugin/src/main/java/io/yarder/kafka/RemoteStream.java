package io.yarder.kafka;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.Map;
import java.util.Objects;

/**
 * Bytes of a log or an index.
 *
 * <p>Kafka takes an early end for the end of the segment and skips the rest, so this stream knows its
 * length, and anything short of it is an {@link IOException}, now and at every later read. It resumes
 * where it was if the daemon is replaced. Once it has thrown or ended it holds no connection.
 */
final class RemoteStream extends InputStream {
    /** Thrown when no other exception can be made. */
    private static final IOException SPARE =
        new IOException("the read failed, and the JVM has no memory or stack left to say why", null);

    private final Call call;
    private final Map<String, Object> request;
    private final long start;
    private final byte[] single = new byte[1];

    private Connection connection;
    private long length = -1;
    private long delivered;
    private Throwable broken;
    private volatile boolean closed;

    private RemoteStream(Call call, Map<String, Object> request, long start) {
        this.call = call;
        this.request = request;
        this.start = start;
    }

    static RemoteStream open(Call call, Map<String, Object> request, long start) throws IOException {
        RemoteStream stream = new RemoteStream(call, request, start);
        WaitBudget budget = call.newWaitBudget();
        while (stream.connection == null) {
            try {
                stream.connect(budget);
            } catch (Failure e) {
                call.survive(e);
            }
        }
        stream.endIfDone();
        return stream;
    }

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
        if (closed || broken != null) {
            throw new Failure(Failure.Kind.FAILED, closed ? "the stream is closed" : Failure.describe(broken));
        } else if (wanted == 0) {
            return 0;
        } else if (delivered == length) {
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
                call.progress();
                endIfDone();
                return n;
            } catch (Failure e) {
                connection = null;
                call.survive(e);
            }
        }
    }

    /** Ends the call, and returns what to throw. */
    private IOException fail(Throwable cause) {
        try {
            call.fail(cause);
            return cause instanceof IOException known ? known : new IOException("the read failed: " + cause, cause);
        } catch (Throwable again) {
            return SPARE;
        }
    }

    @Override
    public int read(byte[] into, int offset, int wanted) throws IOException {
        Objects.checkFromIndexSize(offset, wanted, into.length);
        try {
            return receive(into, offset, wanted);
        } catch (Throwable t) {
            // Bytes may have been taken and not counted, so there is no going on.
            broken = broken == null ? t : broken;
            IOException failure = SPARE;
            try {
                failure = fail(t);
            } catch (Throwable again) {
                // The spare will do.
            }
            throw failure;
        }
    }

    @Override
    public int read() throws IOException {
        try {
            return read(single, 0, 1) < 0 ? -1 : single[0] & 0xff;
        } catch (Error e) {
            throw failInherited(e);
        }
    }

    // These inherited methods allocate, so they can fail outside read.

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
        broken = cause;
        return fail(cause);
    }

    @Override
    public int available() {
        return closed || broken != null ? 0 : (int) (length - delivered);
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
