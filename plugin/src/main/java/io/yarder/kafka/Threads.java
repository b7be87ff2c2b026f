package io.yarder.kafka;

import java.util.concurrent.locks.LockSupport;

/** The plugin's own threads, which a full heap must not end. */
final class Threads {
    private static final long PAUSE_NANOS = 100_000_000;

    interface Work {
        void run() throws Exception;
    }

    private Threads() {
    }

    /** Returns a thread that begins its work again, after a pause, whenever that throws. */
    static Thread persistent(String name, Work work) {
        Thread thread = new Thread(() -> persist(work), name);
        thread.setDaemon(true);
        return thread;
    }

    private static void persist(Work work) {
        for (long pause = 0; ; pause = PAUSE_NANOS) {
            try {
                if (pause > 0) {
                    Thread.interrupted();
                }
                LockSupport.parkNanos(pause);
                work.run();
                return;
            } catch (Throwable t) {
                // Nothing may be called here: even linking a first call takes memory.
            }
        }
    }
}
