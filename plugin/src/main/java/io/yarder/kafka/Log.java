package io.yarder.kafka;

import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The broker's log. A logger that throws fails no call: the line goes to standard error instead. */
final class Log {
    // These are the levels, as they begin the daemon's lines.
    static final char DEBUG = 'D';
    static final char INFO = 'I';
    static final char WARN = 'W';
    static final char ERROR = 'E';

    static final Log PLUGIN = new Log();

    private volatile Logger logger;

    private Log() {
    }

    private Logger logger() {
        if (logger == null) {
            logger = LoggerFactory.getLogger(RemoteStorageManager.class);
        }
        return logger;
    }

    boolean isDebugEnabled() {
        try {
            return logger().isDebugEnabled();
        } catch (Throwable t) {
            return false;
        }
    }

    void info(String text) {
        write(INFO, text, null);
    }

    void warn(String text, Throwable cause) {
        write(WARN, text, cause);
    }

    void error(String text) {
        write(ERROR, text, null);
    }

    /** Logs a line from the daemon. A line with no level comes from Go's runtime, which writes such lines when it crashes. */
    void relay(String line) {
        boolean hasLevel = line.length() > 2 && line.charAt(1) == ' ' && "DIWE".indexOf(line.charAt(0)) >= 0;
        if (hasLevel) {
            write(line.charAt(0), line.substring(2), null);
        } else if (!line.isBlank()) {
            write(WARN, "daemon: " + line, null);
        }
    }

    private void write(char level, String text, Throwable cause) {
        try {
            writeOrThrow(level, text, cause);
        } catch (Throwable t) {
            writeToStandardError(text);
        }
    }

    void writeOrThrow(char level, String text, Throwable cause) {
        switch (level) {
            case DEBUG -> logger().debug(text, cause);
            case INFO -> logger().info(text, cause);
            case WARN -> logger().warn(text, cause);
            default -> logger().error(text, cause);
        }
    }

    static void writeToStandardError(String text) {
        try {
            System.err.println("yarder (the logger failed): " + text);
        } catch (Throwable t) {
            // There is nowhere else to write the line.
        }
    }
}
