package io.yarder.kafka;

/**
 * How much longer a thread may wait for the daemon.
 *
 * <p>It is a budget and not a point in time, so that a long pause of the JVM, as for garbage collection,
 * is not blamed on the daemon. The thread waits in short slices, and however long a slice really took,
 * it is charged as at most two.
 */
final class WaitBudget {
    private static final long SLICE_MS = 250;
    private static final long PAUSE_MS = 20;
    private static final long NANOS_PER_MS = 1_000_000;

    private final long allowedMs;
    private long extensionMs;
    private long spentNanos;
    private long lastChargedAtNanos = System.nanoTime();

    WaitBudget(long allowedMs) {
        this.allowedMs = allowedMs;
    }

    /** Sets the time to add to the allowance: how long, in all, the daemon's rate limit has held the call back. */
    void extendBy(long millis) {
        extensionMs = millis;
    }

    /** Charges the time since the last call, and returns how long to wait next. It fails if no time is left. */
    long nextWaitMs() throws Failure {
        checkInterrupt();
        long now = System.nanoTime();
        spentNanos += Math.min(now - lastChargedAtNanos, 2 * SLICE_MS * NANOS_PER_MS);
        lastChargedAtNanos = now;

        long left = allowedMs + extensionMs - spentNanos / NANOS_PER_MS;
        if (left <= 0) {
            throw new Failure(Failure.Kind.TIMED_OUT, "no answer from the daemon within " + allowedMs + " ms");
        }
        return Math.min(left, SLICE_MS);
    }

    /** Sleeps for a moment, for a caller that polls. It fails if no time is left. */
    void pause() throws Failure {
        try {
            Thread.sleep(Math.min(nextWaitMs(), PAUSE_MS));
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            checkInterrupt();
        }
    }

    /** Fails if the thread is interrupted, and leaves it so. */
    static void checkInterrupt() throws Failure {
        if (Thread.currentThread().isInterrupted()) {
            throw new Failure(Failure.Kind.INTERRUPTED, "the calling thread was interrupted");
        }
    }
}
