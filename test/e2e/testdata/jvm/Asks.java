import java.io.File;
import java.lang.management.ManagementFactory;
import java.math.BigInteger;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.net.NetworkInterface;
import java.nio.file.Files;
import java.security.SecureRandom;
import java.time.Instant;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.Random;
import java.util.Scanner;
import java.util.SplittableRandom;
import java.util.UUID;
import java.util.concurrent.ThreadLocalRandom;
import javax.crypto.KeyGenerator;
import javax.net.ssl.SSLContext;

/** Asks for the pod's name, its address and random numbers, in a method for each way. It serves the pod's name. */
public final class Asks {
    private static final int DISCARD_PORT = 9;
    private static final int MANY = 20_000;

    private Asks() {
    }

    public static void main(String[] args) throws Exception {
        takeNothing();
        for (String way : args) {
            Asks.class.getDeclaredMethod(way).invoke(null);
        }
        Server.serve(() -> Collections.singletonMap("name", Collections.singletonList(afterStart())));
    }

    private static String afterStart() throws Exception {
        Math.random();
        return InetAddress.getLocalHost().getHostName();
    }

    /** Nothing of this counts. */
    private static void takeNothing() throws Exception {
        System.getenv("PATH");
        System.getenv().keySet().toArray();
        NetworkInterface.getByName("lo").getInetAddresses();
        new Random().hashCode();
        new SplittableRandom().split();
        new Random(1).nextLong();
        new SplittableRandom(1).nextLong();
        SecureRandom seeded = SecureRandom.getInstance("SHA1PRNG");
        seeded.setSeed(1);
        seeded.nextLong();
        Files.delete(File.createTempFile("asks", null).toPath());
        Files.delete(Files.createTempFile("asks", null));
        BigInteger.valueOf(Integer.MAX_VALUE).isProbablePrime(1);
        SSLContext.getDefault().createSSLEngine();
    }

    static void localHost() throws Exception {
        InetAddress.getLocalHost();
    }

    static void jvmName() {
        ManagementFactory.getRuntimeMXBean().getName();
    }

    static void variable() {
        System.getenv("HOSTNAME");
    }

    static void copyOfVariables() {
        new HashMap<>(System.getenv()).clear();
    }

    static void file() throws Exception {
        try (Scanner scanner = new Scanner(new File("/etc/hostname"), "UTF-8")) {
            scanner.next();
        }
    }

    static void interfaceAddresses() throws Exception {
        NetworkInterface.getByName("eth0").getInetAddresses();
    }

    static void hardwareAddress() throws Exception {
        NetworkInterface.getByName("eth0").getHardwareAddress();
    }

    /** It sends nothing. */
    static void socketAddress() throws Exception {
        try (DatagramSocket socket = new DatagramSocket()) {
            socket.connect(InetAddress.getByName("own-address"), DISCARD_PORT);
            socket.getLocalAddress();
        }
    }

    static void secureRandom() {
        new SecureRandom().nextLong();
    }

    static void secureSeed() {
        SecureRandom.getSeed(1);
    }

    static void uuid() {
        UUID.randomUUID();
    }

    static void key() throws Exception {
        KeyGenerator.getInstance("AES").generateKey();
    }

    static void random() {
        new Random().nextInt();
    }

    static void splittableRandom() {
        new SplittableRandom().nextInt();
    }

    static void threadLocalRandom() {
        ThreadLocalRandom.current().nextInt();
    }

    static void mathRandom() {
        Math.random();
    }

    static void shuffle() {
        Collections.shuffle(Arrays.asList(1, 2));
    }

    static void seedFromMillis() {
        new Random(System.currentTimeMillis()).hashCode();
    }

    static void seedFromSeconds() {
        new Random(Instant.now().getEpochSecond()).hashCode();
    }

    static void interrupted() {
        Thread.currentThread().interrupt();
        Math.random();
        Thread.interrupted();
    }

    static void subclassWithItsOwnSeed() {
        new OwnSeed().hashCode();
    }

    static void manyDraws() {
        for (int i = 0; i < MANY; i++) {
            Math.random();
        }
    }

    private static final class OwnSeed extends Random {
        private static final long serialVersionUID = 1;

        private long state;

        @Override
        public void setSeed(long seed) {
            state = seed;
        }

        @Override
        protected int next(int bits) {
            return (int) ++state >>> Integer.SIZE - bits;
        }
    }
}
