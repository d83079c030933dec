package crishim;

import java.util.concurrent.atomic.AtomicLong;

/** Follows how the generators that are not secure get their seeds. One that will repeat in clones by accident counts as a draw. */
final class Generators {
    /** A seed that is this little behind a clock was read from it. */
    private static final long RECENT_MILLIS = 10_000;
    private static final long RECENT_NANOS = 1_000_000_000;
    private static final long MILLIS_PER_SECOND = 1_000;

    private final Marker marker;
    private final Observer observer;
    private final ThreadLocal<Long> localGaussianFor = new ThreadLocal<>();

    Generators(Marker marker, Observer observer) {
        this.marker = marker;
        this.observer = observer;
    }

    Object madeUnseeded(Object random, AtomicLong seed) {
        if (observer.seesDraws() && takesItsSeed(random.getClass())) {
            observer.drew();
        }
        return new UnseededRandom(seed);
    }

    /** Random's constructor hands the seed to setSeed. A subclass with its own may keep it where the hook cannot renew it. */
    private static boolean takesItsSeed(Class<?> type) {
        try {
            return !isJdk(type) && !isJdk(type.getMethod("setSeed", long.class).getDeclaringClass());
        } catch (NoSuchMethodException | LinkageError | SecurityException unknown) {
            return true;
        }
    }

    /** No other loader may define a class in these packages. */
    private static boolean isJdk(Class<?> type) {
        return type.getName().startsWith("java.");
    }

    /** A program that takes its seed from a clock wants numbers of its own, but the generator keeps its sequence as any seeded one does. */
    void seeded(long seed) {
        if (!observer.seesDraws()) {
            return;
        }
        long millis = System.currentTimeMillis();
        if (isRecent(seed, millis, RECENT_MILLIS) || isRecent(seed, System.nanoTime(), RECENT_NANOS)
            || isRecent(seed, millis / MILLIS_PER_SECOND, RECENT_MILLIS / MILLIS_PER_SECOND)) {
            observer.drew();
        }
    }

    private static boolean isRecent(long time, long now, long limit) {
        return time <= now && time > now - limit;
    }

    void beforeLocalGaussian(ThreadLocal<?> cache) {
        long token = marker.token();
        Long cachedFor = localGaussianFor.get();
        if (cachedFor == null || cachedFor != token) {
            cache.remove();
            localGaussianFor.set(token);
        }
    }
}
