package crishim;

import java.util.Collections;
import java.util.Map;
import java.util.WeakHashMap;

/**
 * Remembers the arrays that generateSeed returned. A program that calls {@code random.setSeed(random.generateSeed(20))}
 * wants an unpredictable sequence, though it seeds the generator before use.
 */
final class GeneratedSeeds {
    /** Arrays are compared by identity, so a seed that was stored and read back counts as the program's own. */
    private static final Map<byte[], Long> TOKENS = Collections.synchronizedMap(new WeakHashMap<>());

    private GeneratedSeeds() {
    }

    static void add(byte[] seed, long token) {
        TOKENS.put(seed, token);
    }

    /** Returns the token from when the seed was generated, or null for a seed that is the program's own. */
    static Long tokenOf(byte[] seed) {
        return TOKENS.get(seed);
    }
}
