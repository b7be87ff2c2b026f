package io.yarder.kafka;

import java.util.concurrent.locks.LockSupport;

/** Makes the plugin's own threads, which an Error such as a full heap must not end. */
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
        long pause = 0;
        while (true) {
            try {
                if (pause > 0) {
                    // A pending interrupt would cut the pause short.
                    Thread.interrupted();
                }
                LockSupport.parkNanos(pause);
                work.run();
                return;
            } catch (Throwable t) {
                // Nothing may be called here: even linking a first call takes memory.
                pause = PAUSE_NANOS;
            }
        }
    }
}
