package crishim;

import java.lang.instrument.ClassFileTransformer;
import java.security.ProtectionDomain;

/**
 * Patches the tasks of Netty's scheduler, on which Vert.x and Quarkus have their timers, as {@link Patches} does the JDK's.
 *
 * <p>It stays a transformer, since a program may load Netty at any time, and in several copies that have other package names.
 */
final class NettyPatcher implements ClassFileTransformer {
    private static final String TASK = "/util/concurrent/ScheduledFutureTask";
    private static final String STATE = "crishim$state";
    private static final String OBJECT = "Ljava/lang/Object;";

    private final Marker marker;

    NettyPatcher(Marker marker) {
        this.marker = marker;
    }

    @Override
    public byte[] transform(ClassLoader loader, String name, Class<?> redefined, ProtectionDomain domain, byte[] original) {
        if (name == null || !name.endsWith(TASK) || !name.contains("netty")) {
            return null;
        }
        try {
            // A loader of OSGi does not pass this name on, and the patched class would fail.
            Class.forName("crishim.Calls", false, loader);
            ClassFile file = new ClassFile(name, original);
            patch(file);
            return file.toArray();
        } catch (ClassNotFoundException | RuntimeException | LinkageError cannotPatch) {
            // Its tasks would make up every run, so the process must count as having no hook.
            marker.erase();
            return null;
        }
    }

    /** The method run adds a period and queues the task in one go, so it is the time of the last run that moves. */
    private static void patch(ClassFile file) {
        String task = file.name();
        String executor = task.substring(0, task.lastIndexOf('/')).concat("/AbstractScheduledEventExecutor");
        file.addField(STATE, OBJECT);
        noteSchedule(file, "(L" + executor + ";Ljava/util/concurrent/Callable;JJ)V");
        String withRunnable = "(L" + executor + ";Ljava/lang/Runnable;JJ)V";
        if (file.hasMethod("<init>", withRunnable)) {
            noteSchedule(file, withRunnable);
        }
        file.wrap("run", "()V")
            .self().hook().self().get(task, STATE, OBJECT).getOwn("deadlineNanos", "J")
            .call("lastRunOnOwnClock", "(" + OBJECT + "J)J").put(task, "deadlineNanos", "J")
            .self().callOriginal().op(Code.RETURN);
    }

    private static void noteSchedule(ClassFile file, String constructor) {
        file.extendConstructor(constructor)
            .self().hook().getOwn("periodNanos", "J").getOwn("deadlineNanos", "J").self()
            .call("scheduledOnOwnClock", "(JJ" + OBJECT + ")" + OBJECT).put(file.name(), STATE, OBJECT).op(Code.RETURN);
    }
}
