package io.yarder.kafka;

import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The broker's log. A logger that throws fails no call: the line goes to standard error instead. */
final class Log {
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

    /** Logs a line of the daemon's. One with no level is from a crash of its runtime. */
    void relay(String line) {
        if (line.length() > 2 && line.charAt(1) == ' ' && "DIWE".indexOf(line.charAt(0)) >= 0) {
            write(line.charAt(0), line.substring(2), null);
        } else if (!line.isBlank()) {
            write(WARN, "daemon: " + line, null);
        }
    }

    private void write(char level, String text, Throwable cause) {
        try {
            writeOrThrow(level, text, cause);
        } catch (Throwable t) {
            writeElsewhere(text);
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

    static void writeElsewhere(String text) {
        try {
            System.err.println("yarder (the logger failed): " + text);
        } catch (Throwable t) {
            // There is nowhere left.
        }
    }
}
