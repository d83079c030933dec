package crishim;

/** The changes to the JDK's classes. Each only tells {@link Calls} what happens, and keeps what that returns. */
final class Patches {
    private static final String RANDOM = "java/util/Random";
    private static final String THREAD_LOCAL_RANDOM = "java/util/concurrent/ThreadLocalRandom";
    private static final String SPLITTABLE_RANDOM = "java/util/SplittableRandom";
    private static final String SUN = "sun/security/provider/Sun";
    private static final String INET_ADDRESS = "java/net/InetAddress";
    private static final String NETWORK_INTERFACE = "java/net/NetworkInterface";
    private static final String DATAGRAM_SOCKET = "java/net/DatagramSocket";
    private static final String TIMER_TASK = "java/util/TimerTask";
    private static final String TIMER_QUEUE = "java/util/TaskQueue";
    private static final String EXECUTOR_TASK = "java/util/concurrent/ScheduledThreadPoolExecutor$ScheduledFutureTask";
    /** It is a ForkJoinPool's task from Java 25 on. */
    private static final String POOL_TASK = "java/util/concurrent/DelayScheduler$ScheduledForkJoinTask";

    /** Every version of Java has these. A class comes after those whose new fields it uses. */
    static final String[] CLASSES = {
        RANDOM, THREAD_LOCAL_RANDOM, SPLITTABLE_RANDOM, SUN, INET_ADDRESS, NETWORK_INTERFACE, DATAGRAM_SOCKET,
        TIMER_TASK, TIMER_QUEUE, EXECUTOR_TASK,
    };
    /** A Java may lack these. */
    static final String[] OPTIONAL_CLASSES = {POOL_TASK};
    /** The algorithms of RandomGenerator, which came with Java 17. */
    static final String[] ALGORITHMS = {
        "L32X64MixRandom", "L64X128MixRandom", "L64X128StarStarRandom", "L64X256MixRandom", "L64X1024MixRandom",
        "L128X128MixRandom", "L128X256MixRandom", "L128X1024MixRandom", "Xoroshiro128PlusPlus", "Xoshiro256PlusPlus",
    };

    /** The fields that patches add. */
    private static final String STATE = "crishim$state";
    private static final String IS_UNSEEDED = "crishim$isUnseeded";
    private static final String OBJECT = "Ljava/lang/Object;";

    private Patches() {
    }

    /** Patches one of the classes above. */
    static void apply(ClassFile file) {
        switch (file.name()) {
            case INET_ADDRESS:
                file.wrap("getLocalHost", "()Ljava/net/InetAddress;")
                    .hook().call("beforeLocalHost", "()V").callOriginal().op(Code.RETURN_OBJECT);
                break;
            case NETWORK_INTERFACE:
                patchNetworkInterface(file);
                break;
            case DATAGRAM_SOCKET:
                file.wrap("getLocalAddress", "()Ljava/net/InetAddress;")
                    .self().callOriginal().op(Code.DUPLICATE).hook().op(Code.SWAP).call("toldLocalAddress", "(" + OBJECT + ")V")
                    .op(Code.RETURN_OBJECT);
                break;
            case TIMER_TASK:
                patchTimerTask(file);
                break;
            case TIMER_QUEUE:
                patchTimerQueue(file);
                break;
            case EXECUTOR_TASK:
                patchExecutorTask(file);
                break;
            case POOL_TASK:
                patchPoolTask(file);
                break;
            default:
                patchGenerator(file);
        }
    }

    private static void patchGenerator(ClassFile file) {
        switch (file.name()) {
            case RANDOM:
                patchRandom(file);
                break;
            case THREAD_LOCAL_RANDOM:
                patchThreadLocalRandom(file);
                break;
            case SPLITTABLE_RANDOM:
                patchSplittableRandom(file);
                break;
            case SUN:
                file.extendConstructor("()V").hook().self().call("madeProvider", "(" + OBJECT + ")V").op(Code.RETURN);
                break;
            default:
                patchAlgorithm(file);
        }
    }

    /** Math.random and Collections.shuffle use an unseeded Random too. */
    private static void patchRandom(ClassFile file) {
        file.addField(STATE, OBJECT);
        file.extendConstructor("()V")
            .self().hook().self().getOwn("seed", "Ljava/util/concurrent/atomic/AtomicLong;")
            .call("madeUnseeded", "(" + OBJECT + OBJECT + ")" + OBJECT).put(RANDOM, STATE, OBJECT).op(Code.RETURN);
        tellSeed(file.extendConstructor("(J)V")).op(Code.RETURN);
        tellSeed(file.wrap("setSeed", "(J)V"))
            .self().op(Code.NULL).put(RANDOM, STATE, OBJECT)
            .self().op(Code.LONG_ARGUMENT).callOriginal().op(Code.RETURN);
        file.wrap("next", "(I)I")
            .hook().self().get(RANDOM, STATE, OBJECT).call("beforeDraw", "(" + OBJECT + ")V")
            .self().op(Code.INT_ARGUMENT).callOriginal().op(Code.RETURN_INT);
        file.wrap("nextGaussian", "()D")
            .self().hook().self().get(RANDOM, STATE, OBJECT).getOwn("haveNextNextGaussian", "Z")
            .call("keepsGaussian", "(" + OBJECT + "Z)Z").put(RANDOM, "haveNextNextGaussian", "Z")
            .self().callOriginal().op(Code.RETURN_DOUBLE);
    }

    private static Code tellSeed(Code code) {
        return code.hook().op(Code.LONG_ARGUMENT).call("seeded", "(J)V");
    }

    private static void patchThreadLocalRandom(ClassFile file) {
        file.wrap("nextSeed", "()J").hook().self().callOriginal().op(Code.TRUE).call("drawnLong", "(JZ)J").op(Code.RETURN_LONG);
        if (file.hasField("nextLocalGaussian", "Ljava/lang/ThreadLocal;")) {
            file.wrap("nextGaussian", "()D")
                .hook().getOwnStatic("nextLocalGaussian", "Ljava/lang/ThreadLocal;")
                .call("beforeLocalGaussian", "(Ljava/lang/ThreadLocal;)V")
                .self().callOriginal().op(Code.RETURN_DOUBLE);
        }
    }

    private static void patchSplittableRandom(ClassFile file) {
        markUnseeded(file);
        tellSeed(file.extendConstructor("(J)V")).op(Code.RETURN);
        permuteLongs(file, "nextSeed");
        handDownMark(file, "split");
    }

    private static void patchAlgorithm(ClassFile file) {
        markUnseeded(file);
        permuteLongs(file, "nextLong");
        // Only the algorithm of 32 bits has this method. The others make an int of a long.
        if (file.hasMethod("nextInt", "()I")) {
            file.wrap("nextInt", "()I")
                .hook().self().callOriginal().self().get(file.name(), IS_UNSEEDED, "Z").call("drawnInt", "(IZ)I").op(Code.RETURN_INT);
        }
        if (file.hasMethod("copy", "()L" + file.name() + ";")) {
            handDownMark(file, "copy");
        }
    }

    private static void markUnseeded(ClassFile file) {
        file.addField(IS_UNSEEDED, "Z");
        file.extendConstructor("()V").self().op(Code.TRUE).put(file.name(), IS_UNSEEDED, "Z").op(Code.RETURN);
    }

    private static void permuteLongs(ClassFile file, String method) {
        file.wrap(method, "()J")
            .hook().self().callOriginal().self().get(file.name(), IS_UNSEEDED, "Z").call("drawnLong", "(JZ)J").op(Code.RETURN_LONG);
    }

    /** The generator that a method makes of this one is unseeded if this one is. */
    private static void handDownMark(ClassFile file, String method) {
        file.wrap(method, "()L" + file.name() + ";")
            .self().callOriginal().op(Code.DUPLICATE).self().get(file.name(), IS_UNSEEDED, "Z").put(file.name(), IS_UNSEEDED, "Z")
            .op(Code.RETURN_OBJECT);
    }

    private static void patchNetworkInterface(ClassFile file) {
        tellInterface(file, "getInetAddresses", "()Ljava/util/Enumeration;");
        tellInterface(file, "getInterfaceAddresses", "()Ljava/util/List;");
        tellInterface(file, "getHardwareAddress", "()[B");
        if (file.hasMethod("inetAddresses", "()Ljava/util/stream/Stream;")) {
            tellInterface(file, "inetAddresses", "()Ljava/util/stream/Stream;");
        }
    }

    private static void tellInterface(ClassFile file, String method, String type) {
        file.wrap(method, type)
            .hook().getOwn("name", "Ljava/lang/String;").call("beforeInterfaceAddress", "(Ljava/lang/String;)V")
            .self().callOriginal().op(Code.RETURN_OBJECT);
    }

    private static void patchTimerTask(ClassFile file) {
        if (!file.hasField("period", "J")) {
            throw new IllegalArgumentException(TIMER_TASK + " has no member period");
        }
        file.addField(STATE, OBJECT);
    }

    private static void patchTimerQueue(ClassFile file) {
        file.wrap("add", "(L" + TIMER_TASK + ";)V")
            .op(Code.OBJECT_ARGUMENT).hook().op(Code.OBJECT_ARGUMENT).get(TIMER_TASK, "period", "J")
            .call("scheduled", "(J)" + OBJECT).put(TIMER_TASK, STATE, OBJECT)
            .self().op(Code.OBJECT_ARGUMENT).callOriginal().op(Code.RETURN);
        file.wrap("rescheduleMin", "(J)V")
            .self().hook().callOwn("getMin", "()L" + TIMER_TASK + ";").get(TIMER_TASK, STATE, OBJECT).op(Code.LONG_ARGUMENT)
            .call("nextRunMillis", "(" + OBJECT + "J)J").callOriginal().op(Code.RETURN);
    }

    private static void patchExecutorTask(ClassFile file) {
        file.addField(STATE, OBJECT);
        // A periodic task is made with its first time and its period, and from Java 9 on with its sequence number.
        String parameters = "(Ljava/util/concurrent/ScheduledThreadPoolExecutor;Ljava/lang/Runnable;" + OBJECT + "JJ";
        file.extendConstructor(file.hasMethod("<init>", parameters + "J)V") ? parameters + "J)V" : parameters + ")V")
            .self().hook().getOwn("period", "J").call("scheduled", "(J)" + OBJECT).put(EXECUTOR_TASK, STATE, OBJECT).op(Code.RETURN);
        file.wrap("setNextRunTime", "()V")
            .self().callOriginal()
            .self().hook().self().get(EXECUTOR_TASK, STATE, OBJECT).getOwn("time", "J")
            .call("nextRunNanos", "(" + OBJECT + "J)J").put(EXECUTOR_TASK, "time", "J").op(Code.RETURN);
    }

    /** The method postExec adds a period and queues the task in one go, so it is the time of the last run that moves. */
    private static void patchPoolTask(ClassFile file) {
        file.addField(STATE, OBJECT);
        file.extendConstructor("(JJZLjava/lang/Runnable;Ljava/util/concurrent/Callable;Ljava/util/concurrent/ForkJoinPool;)V")
            .self().hook().getOwn("nextDelay", "J").call("scheduled", "(J)" + OBJECT).put(POOL_TASK, STATE, OBJECT).op(Code.RETURN);
        file.wrap("postExec", "()Z")
            .self().hook().self().get(POOL_TASK, STATE, OBJECT).getOwn("when", "J").self()
            .call("lastRunNanos", "(" + OBJECT + "J" + OBJECT + ")J").put(POOL_TASK, "when", "J")
            .self().callOriginal().op(Code.RETURN_INT);
    }
}
