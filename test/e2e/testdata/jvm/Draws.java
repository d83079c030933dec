import java.math.BigInteger;
import java.security.GeneralSecurityException;
import java.security.Provider;
import java.security.SecureRandom;
import java.security.Security;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.ThreadLocalRandom;

/** Serves values from every generator that must differ in clones. */
public final class Draws {
    private static final int COUNT = 1000;
    private static final int SEED_BYTES = 20;
    private static final Map<String, Callable<Object>> GENERATORS = new LinkedHashMap<>();

    private Draws() {
    }

    public static void main(String[] args) throws Exception {
        addUsed("Math.random", Math::random);
        addUsed("StrictMath.random", StrictMath::random);
        addUsed("UUID", UUID::randomUUID);
        addUsed("default", new SecureRandom()::nextLong);
        addUsed("strong", SecureRandom.getInstanceStrong()::nextLong);
        for (Provider provider : Security.getProviders()) {
            for (Provider.Service service : provider.getServices()) {
                if ("SecureRandom".equals(service.getType())) {
                    addAlgorithm(service.getAlgorithm(), provider.getName());
                }
            }
        }
        addSeededAtRandom();
        // It comes last, because it is fresh only once another generator has been used.
        addUsed("ThreadLocalRandom", () -> ThreadLocalRandom.current().nextLong());
        Server.serve(Draws::draw);
    }

    private static void addUsed(String name, Callable<Object> generator) throws Exception {
        generator.call();
        GENERATORS.put(name, generator);
    }

    private static void addAlgorithm(String algorithm, String provider) throws Exception {
        SecureRandom used = SecureRandom.getInstance(algorithm);
        addUsed(algorithm + " used", used::nextLong);
        addUsed(algorithm + " seeds", () -> new BigInteger(used.generateSeed(SEED_BYTES)));
        addUsed(algorithm + " new", () -> SecureRandom.getInstance(algorithm, provider).nextLong());
        GENERATORS.put(algorithm + " unused", SecureRandom.getInstance(algorithm)::nextLong);
    }

    /** These are given seeds, but not for the sake of a known sequence. */
    private static void addSeededAtRandom() throws Exception {
        SecureRandom seededLate = SecureRandom.getInstance("SHA1PRNG");
        seededLate.nextLong();
        seededLate.setSeed(1);
        addUsed("SHA1PRNG seeded after use", seededLate::nextLong);
        addUsed("SHA1PRNG with a generated seed", seededWith(SecureRandom.getSeed(SEED_BYTES))::nextLong);
        byte[] early = SecureRandom.getSeed(SEED_BYTES);
        ThreadLocal<SecureRandom> madeOnFirstUse = ThreadLocal.withInitial(() -> seededWith(early));
        GENERATORS.put("SHA1PRNG with a seed from before the capture", () -> madeOnFirstUse.get().nextLong());
    }

    private static SecureRandom seededWith(byte[] seed) {
        try {
            SecureRandom random = SecureRandom.getInstance("SHA1PRNG");
            random.setSeed(seed);
            return random;
        } catch (GeneralSecurityException e) {
            throw new IllegalStateException(e);
        }
    }

    private static Map<String, List<String>> draw() throws Exception {
        Map<String, List<String>> drawn = new LinkedHashMap<>();
        for (Map.Entry<String, Callable<Object>> generator : GENERATORS.entrySet()) {
            List<String> values = new ArrayList<>();
            while (values.size() < COUNT) {
                values.add(generator.getValue().call().toString());
            }
            drawn.put(generator.getKey(), values);
        }
        return drawn;
    }
}
