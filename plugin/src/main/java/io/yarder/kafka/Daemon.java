package io.yarder.kafka;

import java.io.BufferedReader;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.TimeUnit;

/**
 * One {@code yarder tier} process. It lives for as long as its standard input is open, and so never
 * outlives the JVM for long. internal/tier/protocol.go describes what passes through its pipes.
 */
final class Daemon {
    private static final long START_MS = 30_000;
    /** This is longer than the daemon takes to abort the uploads that it has under way. */
    private static final long STOP_MS = 5_000;
    private static final long LOG_DRAIN_MS = 1000;
    private static final long PING_INTERVAL_MS = 1000;
    private static final long PING_RETRY_MS = 50;
    /** The line that announces a daemon holds the word "ready", four timeouts and the socket's path. */
    private static final int READY_FIELDS = 6;

    private final Process process;
    private final JmxMetrics jmxMetrics;
    private final Thread logRelay;
    /** This is the daemon's answer to the hello. It is null until then, and empty if there was none. */
    private volatile String firstLine;

    // These come from the first line.
    private Path socket;
    private long copyTimeoutMs;
    private long fetchTimeoutMs;
    private long deleteTimeoutMs;
    private long pingTimeoutMs;

    private Daemon(Process process, JmxMetrics jmxMetrics) {
        this.process = process;
        this.jmxMetrics = jmxMetrics;
        logRelay = Threads.persistent("yarder-log", this::relayLog);
    }

    /** Starts a daemon, and returns once it has answered a ping. If this throws, it leaves no process running. */
    static Daemon start(Path binary, byte[] hello, JmxMetrics jmxMetrics) throws IOException {
        Process process;
        try {
            process = new ProcessBuilder(binary.toString(), "tier").start();
        } catch (IOException e) {
            throw new Failure(Failure.Kind.FAILED, e.getMessage());
        }
        try {
            Daemon daemon = new Daemon(process, jmxMetrics);
            daemon.logRelay.start();
            daemon.awaitReady(binary, hello);
            return daemon;
        } catch (Throwable t) {
            process.toHandle().destroyForcibly();
            throw t;
        }
    }

    private void awaitReady(Path binary, byte[] hello) throws IOException {
        // Pipes have no timeouts, so another thread uses them while this one keeps the time.
        Thread handshake = new Thread(() -> shakeHands(hello), "yarder-start");
        handshake.setDaemon(true);
        handshake.start();

        WaitBudget budget = new WaitBudget(START_MS);
        while (firstLine == null) {
            budget.pause();
        }

        String[] fields = firstLine.split("\t", READY_FIELDS);
        if (fields.length == 2 && fields[0].equals("refused")) {
            stop();
            throw new Failure(Failure.Kind.FAILED, fields[1]);
        }
        if (fields.length != READY_FIELDS || !fields[0].equals("ready")) {
            stop();
            throw new Failure(Failure.Kind.FAILED, binary + " " + describeState()
                + " without a greeting; is it the yarder binary of this jar's version, built for this machine?");
        }

        copyTimeoutMs = Long.parseLong(fields[1]);
        fetchTimeoutMs = Long.parseLong(fields[2]);
        deleteTimeoutMs = Long.parseLong(fields[3]);
        pingTimeoutMs = Long.parseLong(fields[4]);
        socket = Path.of(fields[5]);
        ping(budget);
    }

    private void shakeHands(byte[] hello) {
        String line = null;
        try {
            process.getOutputStream().write(hello);
            process.getOutputStream().flush();
            line = process.inputReader(StandardCharsets.UTF_8).readLine();
        } catch (IOException e) {
            // The daemon has ended, and its exit status says more than this exception.
        } finally {
            firstLine = line == null ? "" : line;
        }
    }

    private void relayLog() {
        try {
            // This returns the same reader each time, so no buffered line is lost if this method is run again.
            BufferedReader lines = process.errorReader(StandardCharsets.UTF_8);
            for (String line = lines.readLine(); line != null; line = lines.readLine()) {
                Log.PLUGIN.relay(line);
            }
        } catch (IOException e) {
            // The daemon has ended.
        }
    }

    long timeoutMs(Operation operation) {
        if (operation == Operation.COPY) {
            return copyTimeoutMs;
        }
        if (operation == Operation.DELETE) {
            return deleteTimeoutMs;
        }
        return fetchTimeoutMs;
    }

    Connection connect(WaitBudget budget) throws IOException {
        Connection connection = new Connection();
        try {
            connection.connect(socket, budget);
            return connection;
        } catch (Throwable t) {
            connection.close();
            throw t;
        }
    }

    /** Checks that the daemon answers. The answer carries the events for the MBeans. */
    private void ping(WaitBudget budget) throws IOException {
        Connection connection = connect(budget);
        byte[] events;
        try {
            connection.send(Json.line(Requests.ping()), budget);
            connection.nextFrame(budget);
            events = connection.payload(budget);
        } finally {
            connection.close();
        }
        try {
            jmxMetrics.record(Connection.textAt(events, 0));
        } catch (RuntimeException | LinkageError e) {
            Log.PLUGIN.warn("cannot record JMX metrics", e);
        }
    }

    /** Waits a second, unless the daemon ends, and pings it. Returns what is wrong with it, or null if it answers. */
    String check() throws IOException, InterruptedException {
        WaitBudget budget = new WaitBudget(pingTimeoutMs);
        long waitMs = PING_INTERVAL_MS;
        while (!process.waitFor(waitMs, TimeUnit.MILLISECONDS)) {
            try {
                budget.nextWaitMs();
                ping(budget);
                return null;
            } catch (IOException e) {
                WaitBudget.checkInterrupt();
                if (Failure.is(e, Failure.Kind.TIMED_OUT)) {
                    return "has not answered for " + pingTimeoutMs + " ms";
                }
            }
            waitMs = PING_RETRY_MS;
        }
        return describeState();
    }

    private String describeState() {
        return process.isAlive() ? "is stuck" : "ended with status " + process.exitValue();
    }

    long pid() {
        return process.pid();
    }

    /** Asks the daemon to stop by closing its standard input, and kills it if it takes too long. */
    void stop() {
        try {
            process.getOutputStream().close();
        } catch (IOException e) {
            // It has ended already.
        }
        awaitEnd();
        kill();
    }

    void kill() {
        // Unlike Process.destroyForcibly, this leaves the pipes open, so that the daemon's last log lines can be read.
        process.toHandle().destroyForcibly();
        awaitEnd();
        try {
            process.getOutputStream().close();
            if (socket != null) {
                Files.deleteIfExists(socket);
                Files.deleteIfExists(socket.getParent());
            }
        } catch (IOException e) {
            // An empty directory is left at worst.
        }
    }

    /** Waits for the process and its last log lines. It waits even on an interrupted thread, and leaves that interrupted. */
    private void awaitEnd() {
        boolean interrupted = Thread.interrupted();
        try {
            if (process.waitFor(STOP_MS, TimeUnit.MILLISECONDS)) {
                logRelay.join(LOG_DRAIN_MS);
            }
        } catch (InterruptedException e) {
            interrupted = true;
        } finally {
            if (interrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }
}
