package crishim;

/** Tells which restore the process came from. The hook has no thread, so it notices a restore only when asked. */
final class Restores {
    private final Marker marker;
    private final ThreadSeeds threadSeeds;

    /** Reading this also keeps the compiler from moving the read of the marker out of a caller's loop. */
    private volatile long noticed;

    Restores(Marker marker, ThreadSeeds threadSeeds) {
        this.marker = marker;
        this.threadSeeds = threadSeeds;
    }

    /** Returns a value that is zero in a process that started cold, and differs after each restore. */
    long token() {
        long token = marker.token();
        if (token != noticed) {
            // Threads that race to get here each replace the seeds, which does no harm.
            threadSeeds.runQuietly();
            noticed = token;
        }
        return token;
    }
}
