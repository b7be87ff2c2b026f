package io.yarder.kafka;

import java.io.IOException;

/** Keeps one daemon running, from {@code configure} to {@code close}. Its thread outlives any Throwable. */
final class Supervisor {
    private static final long MIN_BACKOFF_MS = 50;
    private static final long MAX_BACKOFF_MS = 5_000;
    /** A daemon that lived this long is replaced without a pause. */
    private static final long STEADY_NANOS = 10_000_000_000L;

    private final Launcher launcher;
    private final ClosingLines closingLines;
    private final Thread thread = Threads.persistent("yarder-supervisor", this::run);

    /** The newest daemon, which may be dead. */
    private volatile Daemon daemon;
    /** Why there is no daemon, or null while there is one. */
    private volatile String trouble;
    private volatile boolean closed;

    private long launched = System.nanoTime();
    private long backoffMs;
    private StallReporter stallReporter;

    private Supervisor(Launcher launcher, ClosingLines closingLines) {
        this.launcher = launcher;
        this.closingLines = closingLines;
    }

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

    long limitMs(Operation operation) {
        return daemon.limitMs(operation);
    }

    /** Connects to the daemon, or to its replacement once there is one. */
    Connection connect(WaitBudget budget) throws Failure {
        while (!closed) {
            String obstacle = trouble;
            try {
                if (obstacle == null) {
                    return daemon.connect(budget);
                }
            } catch (IOException e) {
                obstacle = e.toString();
            }
            try {
                budget.pause();
            } catch (Failure e) {
                throw new Failure(e.kind, e.getMessage() + ": " + obstacle);
            }
        }
        throw new Failure(Failure.Kind.FAILED, "the plugin is closed");
    }

    private void run() throws IOException, InterruptedException {
        while (!closed) {
            if (trouble == null) {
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
        if (trouble == null) {
            daemon.stop();
        } else {
            daemon.kill();
        }
        launcher.jmxMetrics.close();
    }

    private void watch() throws IOException, InterruptedException {
        String fault = daemon.check();
        if (fault != null && !closed) {
            trouble = "the daemon " + fault;
            Log.PLUGIN.error(trouble + "; replacing it pid=" + daemon.pid());
        }
    }

    private void replace() throws InterruptedException {
        daemon.kill();
        boolean steady = System.nanoTime() - launched > STEADY_NANOS;
        backoffMs = steady ? 0 : Math.min(MAX_BACKOFF_MS, Math.max(MIN_BACKOFF_MS, 2 * backoffMs));
        Thread.sleep(backoffMs);
        launched = System.nanoTime();
        try {
            daemon = launcher.launch(true);
            trouble = null;
        } catch (IOException e) {
            trouble = "cannot start a new daemon: " + Failure.describe(e);
            if (!closed) {
                Log.PLUGIN.error(trouble);
            }
        }
    }

    /** Returns once the daemon has ended, or at once if the caller is interrupted. */
    void close() {
        closed = true;
        thread.interrupt();
        try {
            thread.join(15_000);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }
}
