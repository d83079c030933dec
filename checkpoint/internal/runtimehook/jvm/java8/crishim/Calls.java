package crishim;

/**
 * What the patched classes call. This is the one class of the hook that is defined in the boot loader, where they can see it.
 *
 * <p>It names none of those classes, since a class can be patched only before it is loaded.
 */
public abstract class Calls {
    private static Calls hook;

    /** There is one instance, so that no program can take the hook's place. */
    protected Calls() {
        if (hook != null) {
            throw new IllegalStateException("the hook is installed already");
        }
        hook = this;
    }

    public static Calls hook() {
        return hook;
    }

    /** Returns the state that a Random keeps for as long as the program gives it no seed. */
    public abstract Object madeUnseeded(Object random, Object seed);

    /** The program has given a generator a seed. */
    public abstract void seeded(long seed);

    /** A Random is about to draw. Its state is null if it has the program's seed. */
    public abstract void beforeDraw(Object state);

    /** Reports whether a Random has the second of a pair of Gaussians, and may hand it out. */
    public abstract boolean keepsGaussian(Object state, boolean hasOne);

    /** ThreadLocalRandom is about to look into its cache of Gaussians, which it has up to Java 17. */
    public abstract void beforeLocalGaussian(ThreadLocal<?> cache);

    /** Returns what a generator hands out in place of a value. */
    public abstract long drawnLong(long value, boolean isUnseeded);

    /** The same, for a generator of 32 bits. */
    public abstract int drawnInt(int value, boolean isUnseeded);

    /** A SUN provider has registered its algorithms. */
    public abstract void madeProvider(Object provider);

    /** InetAddress.getLocalHost is about to run. */
    public abstract void beforeLocalHost();

    /** An address of the named network interface is about to be read. */
    public abstract void beforeInterfaceAddress(String name);

    /** A socket tells its own InetAddress. */
    public abstract void toldLocalAddress(Object address);

    /** Returns the state that a task keeps. Its period is positive if it runs at a fixed rate. */
    public abstract Object scheduled(long period);

    /** Returns when an executor's task runs next, given when it would. */
    public abstract long nextRunNanos(Object state, long time);

    /** The same for a Timer's task, which goes by the wall clock. */
    public abstract long nextRunMillis(Object state, long time);

    /** Returns when a pool's task, which is a Delayed, counts as having been due, given when it was. */
    public abstract long lastRunNanos(Object state, long time, Object task);

    /** Returns the state of a task that is a Delayed, and first due at a time of its scheduler's own clock. */
    public abstract Object scheduledOnOwnClock(long period, long time, Object task);

    /** Returns when such a task counts as having been due, given when it was. */
    public abstract long lastRunOnOwnClock(Object state, long time);
}
