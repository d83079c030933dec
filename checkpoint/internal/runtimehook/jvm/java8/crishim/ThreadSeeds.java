package crishim;

import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Replaces the seeds of ThreadLocalRandom.
 *
 * <p>The class has no place for a hook, so this happens only at a clone's first use of SecureRandom, Math.random or
 * System.getenv. It misses virtual threads that exist by then, and a thread that is in the middle of a draw.
 */
final class ThreadSeeds extends OptionalTask {
    private final Entropy entropy;

    ThreadSeeds(Entropy entropy) {
        this.entropy = entropy;
    }

    @Override
    void perform() throws ReflectiveOperationException {
        AtomicLong seedOfNewThreads = (AtomicLong) Internals.field(ThreadLocalRandom.class, "seeder").get(null);
        seedOfNewThreads.set(entropy.nextLong());
        Field seed = Internals.field(Thread.class, "threadLocalRandomSeed");
        for (Thread thread : liveThreads()) {
            seed.setLong(thread, entropy.nextLong());
        }
    }

    /** The public ways take the locks of thread groups, or stop every thread for its stack trace. */
    private static Thread[] liveThreads() throws ReflectiveOperationException {
        Method list;
        try {
            list = Thread.class.getDeclaredMethod("getAllThreads");
        } catch (NoSuchMethodException beforeJava19) {
            list = Thread.class.getDeclaredMethod("getThreads");
        }
        list.setAccessible(true);
        return (Thread[]) list.invoke(null);
    }
}
