package io.yarder.kafka;

import java.io.IOException;

/**
 * Keeps one daemon running, from {@code configure} to {@code close}.
 *
 * <p>The supervisor's thread pings the daemon every second. If the daemon has ended, or has not answered
 * for {@code yarder.daemon.timeout.ms}, the thread kills it, waits for it to end, and starts another.
 * It backs off while daemons keep dying young. The thread starts over after any Throwable (see
 * {@link Threads}), so its state is kept in fields.
 *
 * <p>A call that arrives while there is no daemon waits for the next one, within its own deadline. A call
 * that was under way sees its connection break, and {@link Call} decides what follows: a delete is sent
 * again, a read resumes where it was, and a copy that had begun fails, for Kafka to repeat. The new
 * daemon finds the old one's unfinished uploads in the upload journal, and aborts them.
 *
 * <p>If the JVM itself dies, the daemon's standard input closes, and the daemon stops by itself.
 */
final class Supervisor {
    private static final long MIN_BACKOFF_MS = 50;
    private static final long MAX_BACKOFF_MS = 5_000;
    /** A daemon that lived this long is replaced without a pause. */
    private static final long STABLE_NANOS = 10_000_000_000L;
    private static final long CLOSE_MS = 15_000;

    private final Launcher launcher;
    private final ClosingLines closingLines;
    private final Thread thread = Threads.persistent("yarder-supervisor", this::run);

    /** This is the newest daemon, which may be dead. */
    private volatile Daemon daemon;
    /** This says why there is no daemon. It is null while there is one. */
    private volatile String outage;
    private volatile boolean closed;
    /** Kafka has asked for a copy, so the broker has led a partition, even if only between two of the stall reporter's looks. */
    volatile boolean hasCopied;

    // Only the supervisor's thread uses these.
    private long launchedAtNanos = System.nanoTime();
    private long backoffMs;
    private StallReporter stallReporter;

    private Supervisor(Launcher launcher, ClosingLines closingLines) {
        this.launcher = launcher;
        this.closingLines = closingLines;
    }

    /** Starts the first daemon on the caller's thread, so that wrong settings fail {@code configure}. */
    static Supervisor start(Launcher launcher, ClosingLines closingLines) throws IOException {
        Supervisor supervisor = new Supervisor(launcher, closingLines);
        supervisor.daemon = launcher.launch(false);
        try {
            supervisor.thread.start();
        } catch (Throwable t) {
            supervisor.daemon.kill();
            throw t;
        }
        return supervisor;
    }

    long timeoutMs(Operation operation) {
        return daemon.timeoutMs(operation);
    }

    /** Connects to the daemon, or to its replacement once there is one. */
    Connection connect(WaitBudget budget) throws Failure {
        while (!closed) {
            String reason = outage;
            try {
                if (reason == null) {
                    return daemon.connect(budget);
                }
            } catch (IOException e) {
                reason = e.toString();
            }
            try {
                budget.pause();
            } catch (Failure e) {
                throw new Failure(e.kind, e.getMessage() + ": " + reason);
            }
        }
        throw new Failure(Failure.Kind.FAILED, "the plugin is closed");
    }

    private void run() throws IOException, InterruptedException {
        while (!closed) {
            if (outage == null) {
                watch();
            } else {
                replace();
            }
            closingLines.writeDeferred();
            if (stallReporter == null) {
                stallReporter = StallReporter.start(this, launcher.settings);
            }
        }

        if (stallReporter != null) {
            stallReporter.close();
        }
        if (outage == null) {
            daemon.stop();
        } else {
            daemon.kill();
        }
        launcher.jmxMetrics.close();
    }

    private void watch() throws IOException, InterruptedException {
        String fault = daemon.check();
        if (fault != null && !closed) {
            outage = "the daemon " + fault;
            Log.PLUGIN.error(outage + "; replacing it pid=" + daemon.pid());
        }
    }

    private void replace() throws InterruptedException {
        daemon.kill();

        if (System.nanoTime() - launchedAtNanos > STABLE_NANOS) {
            backoffMs = 0;
        } else {
            backoffMs = Math.min(MAX_BACKOFF_MS, Math.max(MIN_BACKOFF_MS, 2 * backoffMs));
        }
        Thread.sleep(backoffMs);

        launchedAtNanos = System.nanoTime();
        try {
            daemon = launcher.launch(true);
            outage = null;
        } catch (IOException e) {
            outage = "cannot start a new daemon: " + Failure.describe(e);
            if (!closed) {
                Log.PLUGIN.error(outage);
            }
        }
    }

    /** Returns once the daemon has ended, or at once if the caller is interrupted. */
    void close() {
        closed = true;
        thread.interrupt();
        try {
            thread.join(CLOSE_MS);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }
}
