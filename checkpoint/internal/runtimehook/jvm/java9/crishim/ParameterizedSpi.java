package crishim;

import java.security.SecureRandomParameters;

/** Adds the methods that came with DRBG in Java 9. */
final class ParameterizedSpi extends ReseedingSpi {
    private static final long serialVersionUID = 1;

    ParameterizedSpi(Generator generator, Reseeder reseeder) {
        super(generator, reseeder);
    }

    @Override
    protected void engineNextBytes(byte[] bytes, SecureRandomParameters parameters) {
        reseeder.beforeDraw();
        generator.nextBytes(bytes, parameters);
    }

    /** A DRBG reseeds itself from another DRBG, whose state a clone has copied too. */
    @Override
    protected void engineReseed(SecureRandomParameters parameters) {
        if (parameters == null) {
            generator.reseed();
        } else {
            generator.reseed(parameters);
        }
        reseeder.afterReseed();
    }

    @Override
    protected SecureRandomParameters engineGetParameters() {
        return generator.getParameters();
    }
}
