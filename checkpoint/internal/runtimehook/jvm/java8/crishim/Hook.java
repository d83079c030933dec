package crishim;

import java.io.File;
import java.io.IOException;
import java.lang.instrument.Instrumentation;
import java.util.zip.ZipFile;

/** Installs the parts of the hook. None of them changes a value that is drawn until the process has been restored. */
public final class Hook {
    private Hook() {
    }

    /** Called by {@link Agent}, before the application and its own agents start. */
    public static void install(Instrumentation instrumentation, File jar) throws IOException, ReflectiveOperationException {
        Platform platform = Platform.current();
        Internals internals = platform.openInternals(instrumentation);
        try (ZipFile classes = new ZipFile(jar)) {
            internals.defineInBootLoader("crishim.Calls", Streams.readAll(classes.getInputStream(classes.getEntry("crishim/Calls.class"))));
        }
        Marker marker = new Marker();
        Observer observer = new Observer(marker, platform);
        // It makes itself the instance that patched classes call.
        new CallHandler(marker, observer, new SecureGenerators(platform, marker, observer, new Entropy()));
        Patcher.install(instrumentation, platform);
        instrumentation.addTransformer(new NettyPatcher(marker));
        Environment.install(internals, marker, observer);
        marker.publish();
    }
}
