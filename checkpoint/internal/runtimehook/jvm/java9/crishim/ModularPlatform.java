package crishim;

import java.lang.instrument.Instrumentation;
import java.security.SecureRandomSpi;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;

/** Java 9 and later. */
final class ModularPlatform extends Platform {
    private static final String[] PACKAGES = {
        "java.lang", "java.nio", "java.security", "java.util.concurrent", "jdk.internal.misc",
    };

    @Override
    Internals openInternals(Instrumentation instrumentation) throws ReflectiveOperationException {
        Map<String, Set<Module>> opens = new HashMap<>();
        for (String name : PACKAGES) {
            opens.put(name, Set.of(ModularPlatform.class.getModule()));
        }
        instrumentation.redefineModule(Object.class.getModule(), Set.of(), Map.of(), opens, Set.of(), Map.of());
        // sun.misc.Unsafe prints a warning from Java 24 on, and jlink may have left it out.
        return new Internals(Class.forName("jdk.internal.misc.Unsafe"));
    }

    @Override
    SecureRandomSpi wrap(Generator generator, Reseeder reseeder) {
        return new ParameterizedSpi(generator, reseeder);
    }
}
