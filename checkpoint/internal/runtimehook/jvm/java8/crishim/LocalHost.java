package crishim;

import java.net.InetAddress;

/** Observes who asks the JDK for the pod's name and address, and keeps a clone from being told its source's. */
final class LocalHost extends Refresher {
    private static final String LOOPBACK_INTERFACE = "lo";

    private final Observer observer;

    LocalHost(Marker marker, Observer observer) {
        super(marker);
        this.observer = observer;
    }

    /** The answer has both the name and the address, and nothing shows which of them the caller keeps. */
    void beforeLookUp() {
        observer.asked(Observer.HOSTNAME);
        observer.asked(Observer.ADDRESS);
        refreshIfRestored();
    }

    void beforeInterfaceAddress(String name) {
        if (!LOOPBACK_INTERFACE.equals(name)) {
            observer.asked(Observer.ADDRESS);
        }
    }

    /** A UDP socket that is connected tells the pod's address, though it has sent nothing. */
    void toldLocalAddress(Object told) {
        InetAddress address = (InetAddress) told;
        if (address != null && !address.isAnyLocalAddress() && !address.isLoopbackAddress()) {
            observer.asked(Observer.ADDRESS);
        }
    }

    /** The JDK keeps its answer for five seconds, and a checkpoint can be younger. */
    @Override
    void refresh() {
        new OptionalTask() {
            @Override
            void perform() throws ReflectiveOperationException {
                Internals.field(InetAddress.class, "cachedLocalHost").set(null, null);
            }
        }.runQuietly();
    }
}
