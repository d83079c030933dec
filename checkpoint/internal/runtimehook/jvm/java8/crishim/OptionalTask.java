package crishim;

import java.io.IOException;
import java.security.AccessController;
import java.security.PrivilegedAction;

/** Work that runs within a call by the application, and must neither fail that call nor need its permissions. */
abstract class OptionalTask implements PrivilegedAction<Void> {
    abstract void perform() throws IOException, ReflectiveOperationException;

    final void runQuietly() {
        try {
            AccessController.doPrivileged(this);
        } catch (LinkageError noAccessController) {
            // The class is deprecated for removal, and a JDK without it has no security manager either.
            run();
        }
    }

    @Override
    public final Void run() {
        try {
            perform();
        } catch (IOException | ReflectiveOperationException | RuntimeException ignored) {
            // The application goes on as it would without the hook.
        }
        return null;
    }
}
