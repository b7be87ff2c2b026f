package io.yarder.test;

import java.io.IOException;
import java.io.PrintStream;
import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.ProtectionDomain;
import java.util.Set;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassVisitor;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.MethodVisitor;
import org.objectweb.asm.Opcodes;

/**
 * A Java agent that makes the plugin's methods, or its logger, throw an Error. The plugin's jar is
 * the released one: a call to {@link #enter} is put into each method as its class is loaded.
 */
public final class Sabotage {
    private static final String PACKAGE = "io/yarder/kafka/";
    /** Nothing can catch what is thrown before the first instruction of a method that Kafka calls. */
    private static final Set<String> CALLED_BY_KAFKA = Set.of("RemoteStorageManager", "RemoteStream");

    /** This marks the name of such a method. A trap throws there only if its prefix has the mark too. */
    private static final String UNGUARDED = "!";

    private static volatile Trap trap;
    private static volatile boolean loggerThrows;

    private Sabotage() {
    }

    /** Throws in the methods whose "Class.method" begins with a prefix, after letting {@code skip} of their calls pass. */
    static final class Trap {
        private final String error;
        private final String prefix;
        private final Thread thread;
        private int skip;
        private int times;
        String thrownIn = "";

        /** A null thread stands for any. */
        Trap(String error, String prefix, Thread thread, int skip, int times) {
            this.error = error;
            this.prefix = prefix;
            this.thread = thread;
            this.skip = skip;
            this.times = times;
        }

        synchronized void enter(String method) {
            boolean wanted = method.startsWith(prefix) && method.startsWith(UNGUARDED) == prefix.startsWith(UNGUARDED);
            boolean otherThread = thread != null && thread != Thread.currentThread();
            if (otherThread || !wanted) {
                return;
            }
            if (skip > 0) {
                skip--;
                return;
            }
            if (times <= 0) {
                return;
            }
            times--;

            if (thrownIn.isEmpty()) {
                thrownIn = method;
            }
            if (thread == null) {
                System.err.println("sabotage: " + error + " in " + method);
            }
            throw switch (error) {
                case "OutOfMemoryError" -> new OutOfMemoryError("sabotage");
                case "StackOverflowError" -> new StackOverflowError("sabotage");
                case "NoClassDefFoundError" -> new NoClassDefFoundError("sabotage");
                default -> new AssertionError("unknown error " + error);
            };
        }
    }

    /** Instruments the plugin, and obeys the orders that appear in the given file. */
    public static void premain(String orders, Instrumentation instrumentation) {
        instrumentation.addTransformer(new ClassFileTransformer() {
            @Override
            public byte[] transform(ClassLoader loader, String name, Class<?> old, ProtectionDomain domain, byte[] code) {
                return name != null && name.startsWith(PACKAGE) ? instrument(name.substring(PACKAGE.length()), code) : null;
            }
        });
        System.setErr(new PrintStream(System.err, true) {
            @Override
            public void println(String line) {
                if (loggerThrows && line.contains("io.yarder.kafka.RemoteStorageManager - ")) {
                    throw new NoClassDefFoundError("sabotage of the logger");
                }
                super.println(line);
            }
        });
        Thread watcher = new Thread(() -> watch(Path.of(orders)), "sabotage");
        watcher.setDaemon(true);
        watcher.start();
    }

    /** Every instrumented method calls this first. */
    public static void enter(String method) {
        Trap set = trap;
        if (set != null) {
            set.enter(method);
        }
    }

    static void set(Trap next) {
        trap = next;
    }

    private static void watch(Path orders) {
        while (true) {
            try {
                Thread.sleep(20);
                if (Files.exists(orders)) {
                    execute(Files.readString(orders).split(" "));
                    Files.delete(orders);
                }
            } catch (IOException | InterruptedException e) {
                throw new IllegalStateException(e);
            } catch (OutOfMemoryError e) {
                // A test has filled the heap.
            }
        }
    }

    private static void execute(String[] order) {
        if (order[0].equals("logger")) {
            loggerThrows = Boolean.parseBoolean(order[1]);
        } else {
            set(new Trap(order[0], order[1], null, 0, Integer.parseInt(order[2])));
        }
    }

    private static byte[] instrument(String className, byte[] code) {
        ClassWriter writer = new ClassWriter(ClassWriter.COMPUTE_MAXS);
        new ClassReader(code).accept(new ClassVisitor(Opcodes.ASM9, writer) {
            @Override
            public MethodVisitor visitMethod(int access, String name, String descriptor, String signature, String[] thrown) {
                MethodVisitor method = super.visitMethod(access, name, descriptor, signature, thrown);
                boolean unguarded = (access & Opcodes.ACC_PUBLIC) != 0 && CALLED_BY_KAFKA.contains(className);
                return new MethodVisitor(Opcodes.ASM9, method) {
                    @Override
                    public void visitCode() {
                        super.visitCode();
                        visitLdcInsn((unguarded ? UNGUARDED : "") + className + "." + name);
                        visitMethodInsn(Opcodes.INVOKESTATIC, "io/yarder/test/Sabotage", "enter", "(Ljava/lang/String;)V", false);
                    }
                };
            }
        }, 0);
        return writer.toByteArray();
    }
}
