package crishim;

import java.io.IOException;
import java.lang.instrument.Instrumentation;

/** Installs the parts of the hook. None of them changes a value that is drawn until the process has been restored. */
public final class Hook {
    private Hook() {
    }

    /** Called by {@link Agent}, before the application and its own agents start. */
    public static void install(Instrumentation instrumentation) throws IOException, ReflectiveOperationException {
        Platform platform = Platform.current();
        Internals internals = platform.openInternals(instrumentation);
        Marker marker = new Marker();
        Entropy entropy = new Entropy();
        Restores restores = new Restores(marker, new ThreadSeeds(entropy));

        ReseedingService.install(platform, restores, entropy);
        MathRandom.install(internals, restores, entropy);
        marker.publish();

        // This comes last, so that a JVM that keeps its environment in another way still gets fresh randomness.
        Environment.install(internals, restores);
    }
}
