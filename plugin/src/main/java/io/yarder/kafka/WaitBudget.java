package io.yarder.kafka;

/**
 * How much longer a thread may wait for the daemon. It is spent in short slices, and a slice that
 * overruns is charged as two, so that a long pause of the JVM is not blamed on the daemon.
 */
final class WaitBudget {
    private static final long SLICE_MS = 250;
    private static final long NANOS_PER_MS = 1_000_000;

    private final long allowedMs;
    private long grantedMs;
    private long spentNanos;
    private long mark = System.nanoTime();

    WaitBudget(long allowedMs) {
        this.allowedMs = allowedMs;
    }

    /** Sets the time, beyond the allowance, that the rate limit has held the call so far. */
    void grant(long millis) {
        grantedMs = millis;
    }

    /** Returns how many milliseconds to wait before asking again, or fails if there are none. */
    long slice() throws Failure {
        checkInterrupt();
        long now = System.nanoTime();
        spentNanos += Math.min(now - mark, 2 * SLICE_MS * NANOS_PER_MS);
        mark = now;
        long left = allowedMs + grantedMs - spentNanos / NANOS_PER_MS;
        if (left <= 0) {
            throw new Failure(Failure.Kind.TIMED_OUT, "no answer from the daemon within " + allowedMs + " ms");
        }
        return Math.min(left, SLICE_MS);
    }

    /** Sleeps for a moment. */
    void pause() throws Failure {
        try {
            Thread.sleep(Math.min(slice(), 20));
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
