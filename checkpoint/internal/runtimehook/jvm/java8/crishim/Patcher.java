package crishim;

import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.security.ProtectionDomain;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * Loads the JDK's classes that have {@link Patches}, without initializing them, and patches each on its way in.
 *
 * <p>It is a transformer only meanwhile, since no class is loaded twice.
 * The patches are then part of the classes, and stay when another agent transforms those again.
 */
final class Patcher implements ClassFileTransformer {
    private volatile String wanted;
    private boolean isPatched;
    private RuntimeException failure;

    /** Fails if a class is not as expected, or was loaded before the hook. It may then have instances that the hook cannot renew. */
    static void install(Instrumentation instrumentation, Platform platform) throws ClassNotFoundException {
        List<String> names = new ArrayList<>(Arrays.asList(Patches.CLASSES));
        String algorithms = platform.packageOfAlgorithms();
        if (algorithms != null) {
            for (String algorithm : Patches.ALGORITHMS) {
                names.add(algorithms.replace('.', '/') + "/" + algorithm);
            }
        }
        Patcher patcher = new Patcher();
        instrumentation.addTransformer(patcher);
        try {
            for (String name : names) {
                patcher.load(name, platform);
            }
            for (String name : Patches.OPTIONAL_CLASSES) {
                patcher.loadIfPossible(name, platform);
            }
        } finally {
            instrumentation.removeTransformer(patcher);
        }
    }

    private void load(String name, Platform platform) throws ClassNotFoundException {
        isPatched = false;
        wanted = name;
        platform.loadFromJdk(name.replace('/', '.'));
        if (!isPatched) {
            throw new IllegalStateException(name + " was not patched", failure);
        }
    }

    private void loadIfPossible(String name, Platform platform) {
        try {
            load(name, platform);
        } catch (ClassNotFoundException | IllegalStateException otherJava) {
            // The hook renews all generators without this patch.
        }
    }

    @Override
    public byte[] transform(ClassLoader loader, String name, Class<?> redefined, ProtectionDomain domain, byte[] original) {
        if (name == null || !name.equals(wanted)) {
            return null;
        }
        try {
            ClassFile file = new ClassFile(name, original);
            Patches.apply(file);
            byte[] patched = file.toArray();
            isPatched = true;
            return patched;
        } catch (RuntimeException e) {
            // The JVM would drop it.
            failure = e;
            return null;
        }
    }
}
