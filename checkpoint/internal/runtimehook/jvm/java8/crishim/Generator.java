package crishim;

import java.security.SecureRandom;
import java.security.SecureRandomSpi;

/** One of the JDK's own generators. Their methods are protected, and a SecureRandom is the way to call them. */
final class Generator extends SecureRandom {
    private static final long serialVersionUID = 1;

    private final SecureRandomSpi spi;

    Generator(SecureRandomSpi spi) {
        super(spi, null);
        this.spi = spi;
    }

    SecureRandomSpi spi() {
        return spi;
    }
}
