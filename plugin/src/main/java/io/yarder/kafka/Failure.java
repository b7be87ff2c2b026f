package io.yarder.kafka;

import java.io.IOException;

/** A failure that the plugin expects. Its message explains it fully, so it has no stack trace. */
final class Failure extends IOException {
    private static final long serialVersionUID = 1;

    enum Kind {
        /** This is any failure that needs no special handling. */
        FAILED,
        /** An object does not exist. */
        MISSING,
        /** The manifest says that the segment has no transaction index. */
        NO_INDEX,
        /** The connection to the daemon broke. */
        DAEMON_LOST,
        /** The {@link WaitBudget} ran out. */
        TIMED_OUT,
        /** Kafka interrupted the calling thread, as it does at a change of leader and at shutdown. */
        INTERRUPTED,
    }

    final Kind kind;

    Failure(Kind kind, String message) {
        super(message);
        this.kind = kind;
    }

    static boolean is(Throwable t, Kind kind) {
        return t instanceof Failure failure && failure.kind == kind;
    }

    static String describe(Throwable t) {
        return t instanceof Failure ? t.getMessage() : t.toString();
    }

    @Override
    public synchronized Throwable fillInStackTrace() {
        return this;
    }
}
