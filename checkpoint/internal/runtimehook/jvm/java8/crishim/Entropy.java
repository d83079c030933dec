package crishim;

import java.io.DataInputStream;
import java.io.FileInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.security.ProviderException;

/** The kernel's random numbers, with no buffer that a clone could inherit. */
final class Entropy {
    /** It stays open, because a clone may have no file descriptor to spare, or a security manager. */
    private final DataInputStream device;

    Entropy() throws IOException {
        device = new DataInputStream(new FileInputStream("/dev/urandom"));
    }

    byte[] nextBytes(int count) {
        byte[] bytes = new byte[count];
        try {
            device.readFully(bytes);
        } catch (IOException e) {
            // The JDK's own generators fail in this way too, and that is safer than repeating another pod's values.
            throw new ProviderException("read /dev/urandom", e);
        }
        return bytes;
    }

    long nextLong() {
        return ByteBuffer.wrap(nextBytes(Long.BYTES)).getLong();
    }
}
