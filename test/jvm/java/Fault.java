package io.yarder.test;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.Arrays;
import java.util.concurrent.Callable;

/** Makes a call of the plugin while its JVM is in trouble. Fault in driver.go describes the kinds of trouble. */
final class Fault {
    private static Object[] ballast;

    private final JsonNode spec;
    private final ObjectNode reply;

    Fault(JsonNode spec, ObjectNode reply) {
        this.spec = spec;
        this.reply = reply;
    }

    <T> T during(Callable<T> call) throws Exception {
        if (spec.has("error")) {
            Sabotage.Trap trap = new Sabotage.Trap(spec.get("error").asText(), "", Thread.currentThread(),
                spec.path("skip").asInt(), spec.path("times").asInt(1));
            Sabotage.set(trap);
            try {
                return call.call();
            } finally {
                Sabotage.set(null);
                reply.put("thrownIn", trap.thrownIn);
            }
        }
        if (spec.has("freeHeap")) {
            long millis = spec.path("fullMillis").asLong();
            // This links the call of sleep while there is still room for that.
            Thread.sleep(0);
            try {
                fillHeap(spec.get("freeHeap").asInt());
                Thread.sleep(millis);
                return call.call();
            } finally {
                ballast = null;
            }
        }
        if (spec.has("freeFrames")) {
            return new Descent<>(call, spec.get("freeFrames").asInt()).run();
        }
        if (spec.has("interrupted")) {
            Thread.currentThread().interrupt();
        }
        return call.call();
    }

    /** Sets some bytes aside, fills the rest of the heap, and then frees those bytes. */
    private static void fillHeap(int free) {
        Object[] reserve = {new byte[free]};
        for (int size = 1 << 20; size > 0; size /= 4) {
            try {
                while (true) {
                    Object[] more = new Object[size];
                    more[0] = ballast;
                    ballast = more;
                }
            } catch (OutOfMemoryError full) {
                // Go on with smaller pieces.
            }
        }
        Arrays.fill(reserve, null);
    }

    /** Goes down until the stack overflows, comes back some frames, and calls from there. */
    private static final class Descent<T> {
        private final Callable<T> call;
        private int frames;
        private boolean called;
        private T result;
        private Throwable thrown;

        Descent(Callable<T> call, int frames) {
            this.call = call;
            this.frames = frames;
        }

        T run() throws Exception {
            descend();
            if (thrown instanceof Error error) {
                throw error;
            }
            if (thrown instanceof Exception exception) {
                throw exception;
            }
            return result;
        }

        private void descend() {
            try {
                descend();
            } catch (StackOverflowError bottom) {
                // This is the deepest frame.
            }
            if (called) {
                return;
            }
            if (frames > 0) {
                frames--;
                return;
            }

            called = true;
            try {
                result = call.call();
            } catch (Throwable t) {
                thrown = t;
            }
        }
    }
}
