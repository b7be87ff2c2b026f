package io.yarder.kafka;

import java.io.BufferedReader;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.TimeUnit;

/** One {@code yarder tier} process. It lives for as long as its standard input is open. */
final class Daemon {
    private static final long START_MS = 30_000;
    /** Longer than the daemon takes to abort the uploads that it has under way. */
    private static final long STOP_MS = 5_000;

    private final Process process;
    private final JmxMetrics jmxMetrics;
    private final Thread relay;
    private volatile String greeting;

    private Path socket;
    private long copyMs;
    private long fetchMs;
    private long deleteMs;
    private long silenceMs;

    private Daemon(Process process, JmxMetrics jmxMetrics) {
        this.process = process;
        this.jmxMetrics = jmxMetrics;
        relay = Threads.persistent("yarder-log", this::relayLog);
    }

    /** Returns a daemon that has answered a call, or leaves none running. */
    static Daemon start(Path binary, byte[] hello, JmxMetrics jmxMetrics) throws IOException {
        Process process;
        try {
            process = new ProcessBuilder(binary.toString(), "tier").start();
        } catch (IOException e) {
            throw new Failure(Failure.Kind.FAILED, e.getMessage());
        }
        try {
            Daemon daemon = new Daemon(process, jmxMetrics);
            daemon.relay.start();
            daemon.awaitReady(binary, hello);
            return daemon;
        } catch (Throwable t) {
            process.toHandle().destroyForcibly();
            throw t;
        }
    }

    private void awaitReady(Path binary, byte[] hello) throws IOException {
        // Pipes have no timeouts, so another thread does the talking.
        Thread greeter = new Thread(() -> greet(hello), "yarder-start");
        greeter.setDaemon(true);
        greeter.start();
        WaitBudget budget = new WaitBudget(START_MS);
        while (greeting == null) {
            budget.pause();
        }
        String[] fields = greeting.split("\t", 6);
        if (fields.length != 6 || !fields[0].equals("ready")) {
            stop();
            throw new Failure(Failure.Kind.FAILED, fields.length == 2 && fields[0].equals("refused") ? fields[1]
                : binary + " " + fate() + " without a greeting; is it the yarder binary of this jar's version, built for this machine?");
        }
        copyMs = Long.parseLong(fields[1]);
        fetchMs = Long.parseLong(fields[2]);
        deleteMs = Long.parseLong(fields[3]);
        silenceMs = Long.parseLong(fields[4]);
        socket = Path.of(fields[5]);
        ping(budget);
    }

    private void greet(byte[] hello) {
        String line = null;
        try {
            process.getOutputStream().write(hello);
            process.getOutputStream().flush();
            line = process.inputReader(StandardCharsets.UTF_8).readLine();
        } catch (IOException e) {
            // It has ended, and its exit status says more.
        } finally {
            greeting = line == null ? "" : line;
        }
    }

    private void relayLog() {
        try {
            BufferedReader lines = process.errorReader(StandardCharsets.UTF_8); // the same one each time
            for (String line = lines.readLine(); line != null; line = lines.readLine()) {
                Log.PLUGIN.relay(line);
            }
        } catch (IOException e) {
            // The daemon has ended.
        }
    }

    long limitMs(Operation operation) {
        return operation == Operation.COPY ? copyMs : operation == Operation.DELETE ? deleteMs : fetchMs;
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

    /** Watches the daemon for up to a second more than it may be silent. Returns what is wrong with it, or null. */
    String check() throws IOException, InterruptedException {
        WaitBudget budget = new WaitBudget(silenceMs);
        for (long waitMs = 1000; !process.waitFor(waitMs, TimeUnit.MILLISECONDS); waitMs = 50) {
            try {
                budget.slice();
                ping(budget);
                return null;
            } catch (IOException e) {
                WaitBudget.checkInterrupt();
                if (Failure.is(e, Failure.Kind.TIMED_OUT)) {
                    return "has not answered for " + silenceMs + " ms";
                }
            }
        }
        return fate();
    }

    private String fate() {
        return process.isAlive() ? "is stuck" : "ended with status " + process.exitValue();
    }

    long pid() {
        return process.pid();
    }

    /** Lets the daemon tidy up, and kills it if it takes too long. */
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
        // Unlike Process.destroyForcibly, this leaves its last words to be read.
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

    /** Waits even on an interrupted thread, and leaves it interrupted. */
    private void awaitEnd() {
        boolean interrupted = Thread.interrupted();
        try {
            if (process.waitFor(STOP_MS, TimeUnit.MILLISECONDS)) {
                relay.join(1000);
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
