package crishim;

import java.util.Random;

/** The generator behind Math.random and StrictMath.random, which no program can seed. */
final class MathRandom extends Random {
    private static final long serialVersionUID = 1;

    private final transient Refresher refresher;

    private MathRandom(Restores restores, Entropy entropy) {
        refresher = new Refresher(restores) {
            @Override
            void refresh() {
                setSeed(entropy.nextLong());
            }
        };
    }

    static void install(Internals internals, Restores restores, Entropy entropy) throws ReflectiveOperationException {
        String[] holders = {"java.lang.Math$RandomNumberGeneratorHolder", "java.lang.StrictMath$RandomNumberGeneratorHolder"};
        for (String holder : holders) {
            internals.replaceConstant(holder, "randomNumberGenerator", new MathRandom(restores, entropy));
        }
    }

    @Override
    public double nextDouble() {
        refresher.refreshIfRestored();
        return super.nextDouble();
    }
}
