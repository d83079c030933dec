package crishim;

import java.lang.instrument.Instrumentation;
import java.security.SecureRandomSpi;

/** What differs between versions of Java. This class is for Java 8, and ModularPlatform overrides it for later ones. */
class Platform {
    static Platform current() throws ReflectiveOperationException {
        if ("1.8".equals(System.getProperty("java.specification.version"))) {
            return new Platform();
        }
        return Class.forName("crishim.ModularPlatform").asSubclass(Platform.class).getDeclaredConstructor().newInstance();
    }

    Internals openInternals(Instrumentation instrumentation) throws ReflectiveOperationException {
        return new Internals(Class.forName("sun.misc.Unsafe"));
    }

    SecureRandomSpi wrap(Generator generator, Reseeder reseeder) {
        return new ReseedingSpi(generator, reseeder);
    }
}
