package crishim;

import java.security.Provider;
import java.util.concurrent.Delayed;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;

/** Hands each call from the JDK to the part of the hook that it concerns. */
final class CallHandler extends Calls {
    private final Marker marker;
    private final Observer observer;
    private final Generators generators;
    private final LocalHost localHost;
    private final SecureGenerators secureGenerators;

    CallHandler(Marker marker, Observer observer, SecureGenerators secureGenerators) {
        this.marker = marker;
        this.observer = observer;
        this.secureGenerators = secureGenerators;
        generators = new Generators(marker, observer);
        localHost = new LocalHost(marker, observer);
    }

    @Override
    public Object madeUnseeded(Object random, Object seed) {
        return generators.madeUnseeded(random, (AtomicLong) seed);
    }

    @Override
    public void seeded(long seed) {
        generators.seeded(seed);
    }

    @Override
    public void beforeDraw(Object state) {
        if (state != null) {
            observer.drew();
            ((UnseededRandom) state).renewFor(marker.token());
        }
    }

    @Override
    public boolean keepsGaussian(Object state, boolean hasOne) {
        return state == null ? hasOne : ((UnseededRandom) state).keepsGaussianFor(marker.token()) && hasOne;
    }

    @Override
    public void beforeLocalGaussian(ThreadLocal<?> cache) {
        generators.beforeLocalGaussian(cache);
    }

    @Override
    public long drawnLong(long value, boolean isUnseeded) {
        if (!isUnseeded) {
            return value;
        }
        observer.drew();
        return Permutation.ofLong(value, marker.token());
    }

    @Override
    public int drawnInt(int value, boolean isUnseeded) {
        if (!isUnseeded) {
            return value;
        }
        observer.drew();
        return Permutation.ofInt(value, marker.token());
    }

    @Override
    public void madeProvider(Object provider) {
        secureGenerators.installIn((Provider) provider);
    }

    @Override
    public void beforeLocalHost() {
        localHost.beforeLookUp();
    }

    @Override
    public void beforeInterfaceAddress(String name) {
        localHost.beforeInterfaceAddress(name);
    }

    @Override
    public void toldLocalAddress(Object address) {
        localHost.toldLocalAddress(address);
    }

    @Override
    public Object scheduled(long period) {
        return period > 0 ? new FixedRate(period, marker.resumeToken()) : null;
    }

    @Override
    public long nextRunNanos(Object state, long time) {
        return state == null ? time : ((FixedRate) state).nextRun(time, marker.resumeToken(), System.nanoTime());
    }

    @Override
    public long nextRunMillis(Object state, long time) {
        return state == null ? time : ((FixedRate) state).nextRun(time, marker.resumeToken(), System.currentTimeMillis());
    }

    @Override
    public long lastRunNanos(Object state, long time, Object task) {
        if (state == null) {
            return time;
        }
        // The pool's clock has an origin of its own.
        return ((FixedRate) state).lastRun(time, marker.resumeToken(), time - ((Delayed) task).getDelay(TimeUnit.NANOSECONDS));
    }

    @Override
    public Object scheduledOnOwnClock(long period, long time, Object task) {
        if (period <= 0) {
            return null;
        }
        // Only now does the delay show the clock's origin, as it never goes below zero.
        long origin = System.nanoTime() + ((Delayed) task).getDelay(TimeUnit.NANOSECONDS) - time;
        return new OwnClock(new FixedRate(period, marker.resumeToken()), origin);
    }

    @Override
    public long lastRunOnOwnClock(Object state, long time) {
        if (state == null) {
            return time;
        }
        OwnClock clock = (OwnClock) state;
        return clock.rate.lastRun(time, marker.resumeToken(), System.nanoTime() - clock.origin);
    }

    private static final class OwnClock {
        private final FixedRate rate;
        private final long origin;

        OwnClock(FixedRate rate, long origin) {
            this.rate = rate;
            this.origin = origin;
        }
    }
}
