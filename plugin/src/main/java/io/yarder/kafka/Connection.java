package io.yarder.kafka;

import java.io.IOException;
import java.lang.ref.Cleaner;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.ClosedSelectorException;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;

/**
 * One call's connection to the daemon, which carries a request and then frames in reply. No method
 * waits longer than its {@link WaitBudget} allows.
 */
final class Connection {
    // These are the types of frame. internal/tier/protocol.go says what each holds.
    static final byte LOG = 'L';
    static final byte STATUS = 'S';
    static final byte LENGTH = 'N';
    static final byte DATA = 'D';
    static final byte DONE = 'K';
    static final byte ERROR = 'E';

    // These are the kinds of error that are more than a plain failure.
    private static final byte ERROR_MISSING = 'M';
    private static final byte ERROR_NO_INDEX = 'X';

    /** A frame's header is its type and a 32-bit length. */
    private static final int HEADER_BYTES = 5;
    private static final int BUFFER_BYTES = 8 << 10;
    /** Reads and writes are limited, because NIO keeps for each thread a direct buffer as large as its largest transfer. */
    private static final int MAX_TRANSFER = 256 << 10;
    /** This limits the frames that are read into the heap whole, which is all but the data frames. */
    private static final int MAX_MESSAGE = 1 << 20;
    /** The cleaner frees the connection of a stream that Kafka drops without closing it. */
    private static final Cleaner CLEANER = Cleaner.create();

    private final Handles handles = new Handles();
    private final Cleaner.Cleanable cleanable = CLEANER.register(this, handles);
    private final ByteBuffer buffer = ByteBuffer.allocate(BUFFER_BYTES).flip();
    private final byte[] header = new byte[HEADER_BYTES];
    private SelectionKey key;
    /** This many bytes of the current frame's payload have not been read. */
    private int frameLeft;

    /** Connects. If that fails, the caller must still call {@link #close}. */
    void connect(Path socket, WaitBudget budget) throws IOException {
        handles.channel = SocketChannel.open(StandardProtocolFamily.UNIX);
        handles.selector = Selector.open();
        key = handles.channel.configureBlocking(false).register(handles.selector, 0);
        handles.channel.connect(UnixDomainSocketAddress.of(socket));
        while (!handles.channel.finishConnect()) {
            await(SelectionKey.OP_CONNECT, budget);
        }
    }

    void send(byte[] request, WaitBudget budget) throws IOException {
        int sent = 0;
        while (sent < request.length) {
            int n;
            try {
                n = handles.channel.write(ByteBuffer.wrap(request, sent, Math.min(request.length - sent, MAX_TRANSFER)));
            } catch (IOException e) {
                throw lost(e.toString());
            }
            sent += n;
            if (n == 0) {
                await(SelectionKey.OP_WRITE, budget);
            }
        }
    }

    /** Begins the next frame and returns its type, or throws the failure that it carries. */
    byte nextFrame(WaitBudget budget) throws IOException {
        // This fails a call that is interrupted or out of time, even if frames keep coming.
        budget.nextWaitMs();
        readFully(header, budget);
        frameLeft = ByteBuffer.wrap(header).getInt(1);
        if (header[0] != ERROR) {
            return header[0];
        }

        byte[] error = payload(budget);
        Failure.Kind kind = switch (error[0]) {
            case ERROR_MISSING -> Failure.Kind.MISSING;
            case ERROR_NO_INDEX -> Failure.Kind.NO_INDEX;
            default -> Failure.Kind.FAILED;
        };
        throw new Failure(kind, textAt(error, 1));
    }

    int frameLeft() {
        return frameLeft;
    }

    /** Returns the rest of a frame that is not data. */
    byte[] payload(WaitBudget budget) throws IOException {
        if (frameLeft < 0 || frameLeft > MAX_MESSAGE) {
            throw new Failure(Failure.Kind.FAILED, "the daemon sent a frame of " + frameLeft + " bytes");
        }
        byte[] payload = new byte[frameLeft];
        readFully(payload, budget);
        frameLeft = 0;
        return payload;
    }

    /** Reads at least one byte of a data frame. */
    int readData(byte[] into, int offset, int length, WaitBudget budget) throws IOException {
        int n = read(into, offset, Math.min(length, frameLeft), budget);
        frameLeft -= n;
        return n;
    }

    static long longAt(byte[] payload) {
        return ByteBuffer.wrap(payload).getLong();
    }

    static String textAt(byte[] payload, int offset) {
        return new String(payload, offset, payload.length - offset, StandardCharsets.UTF_8);
    }

    private void readFully(byte[] into, WaitBudget budget) throws IOException {
        int filled = 0;
        while (filled < into.length) {
            filled += read(into, filled, into.length - filled, budget);
        }
    }

    /** Reads at least one byte. Small reads go through the buffer, and large ones straight into the caller's array. */
    private int read(byte[] into, int offset, int length, WaitBudget budget) throws IOException {
        if (!buffer.hasRemaining()) {
            if (length >= buffer.capacity()) {
                return receive(ByteBuffer.wrap(into, offset, Math.min(length, MAX_TRANSFER)), budget);
            }
            try {
                receive(buffer.clear(), budget);
            } finally {
                buffer.flip();
            }
        }
        int n = Math.min(length, buffer.remaining());
        buffer.get(into, offset, n);
        return n;
    }

    private int receive(ByteBuffer into, WaitBudget budget) throws IOException {
        while (true) {
            int n;
            try {
                n = handles.channel.read(into);
            } catch (IOException e) {
                throw lost(e.toString());
            }
            if (n > 0) {
                return n;
            }
            if (n < 0) {
                throw lost("it closed the connection");
            }
            await(SelectionKey.OP_READ, budget);
        }
    }

    /** Waits a while for the channel to be ready. It takes a selector, because a Unix channel has no timeout of its own. */
    private void await(int readiness, WaitBudget budget) throws IOException {
        try {
            key.interestOps(readiness);
            handles.selector.select(budget.nextWaitMs());
            handles.selector.selectedKeys().clear();
        } catch (ClosedSelectorException e) {
            throw lost("the connection was closed");
        }
    }

    private static Failure lost(String how) {
        return new Failure(Failure.Kind.DAEMON_LOST, "the daemon died or was replaced: " + how);
    }

    /** Cancels the call. If this fails, as on a full heap, the cleaner tries again. */
    void close() {
        try {
            handles.close();
            cleanable.clean();
        } catch (Throwable t) {
            // The cleaner is still registered.
        }
    }

    /** These are what must be closed. They are apart from the connection, since a cleaner's action must not refer to it. */
    private static final class Handles implements Runnable {
        volatile SocketChannel channel;
        volatile Selector selector;

        void close() throws IOException {
            try {
                if (channel != null) {
                    channel.close();
                }
            } finally {
                if (selector != null) {
                    selector.close();
                }
            }
        }

        @Override
        public void run() {
            try {
                close();
            } catch (IOException e) {
                // This runs for a connection that is no longer used, so the error concerns nobody.
            }
        }
    }
}
