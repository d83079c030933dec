import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Timer;
import java.util.TimerTask;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ScheduledFuture;
import java.util.concurrent.TimeUnit;

/** Runs tasks at a fixed rate. At a request each of them falls behind once, and it serves the periods in which they were due. */
public final class Rates {
    private static final long PERIOD_MILLIS = 50;
    private static final long PERIOD_NANOS = TimeUnit.MILLISECONDS.toNanos(PERIOD_MILLIS);

    private final List<String> periods = new ArrayList<>();
    private Long firstDue;
    private boolean shouldStall;

    private Rates() {
    }

    public static void main(String[] args) throws Exception {
        Map<String, Rates> tasks = new TreeMap<>();
        tasks.put("Timer", onTimer());
        tasks.put("executor", onExecutor(Executors.newSingleThreadScheduledExecutor()));
        tasks.put("Netty", onNetty());
        // It can schedule from Java 25 on.
        Object pool = ForkJoinPool.commonPool();
        if (pool instanceof ScheduledExecutorService) {
            tasks.put("pool", onExecutor((ScheduledExecutorService) pool));
        }
        for (Rates task : tasks.values()) {
            task.awaitRuns(1);
        }
        Server.serve(() -> {
            Map<String, List<String>> runs = new TreeMap<>();
            for (Map.Entry<String, Rates> task : tasks.entrySet()) {
                runs.put(task.getKey(), task.getValue().stallOnce());
            }
            runs.put("new Timer", onTimer().stallOnce());
            runs.put("new executor", onExecutor(Executors.newSingleThreadScheduledExecutor()).stallOnce());
            runs.put("new Netty", onNetty().stallOnce());
            if (pool instanceof ScheduledExecutorService) {
                runs.put("new pool", onExecutor((ScheduledExecutorService) pool).stallOnce());
            }
            return runs;
        });
    }

    private static Rates onTimer() {
        Rates task = new Rates();
        new Timer().scheduleAtFixedRate(new TimerTask() {
            @Override
            public void run() {
                task.run(TimeUnit.MILLISECONDS.toNanos(scheduledExecutionTime()));
            }
        }, 0, PERIOD_MILLIS);
        return task;
    }

    private static Rates onExecutor(ScheduledExecutorService executor) {
        Rates task = new Rates();
        CompletableFuture<ScheduledFuture<?>> future = new CompletableFuture<>();
        Runnable run = () -> task.run(dueTime(future.join()));
        future.complete(executor.scheduleAtFixedRate(run, 0, PERIOD_NANOS, TimeUnit.NANOSECONDS));
        return task;
    }

    /** Netty's delays never go below zero, so the time at which a task was due is read from the task itself. */
    private static Rates onNetty() throws ReflectiveOperationException {
        ScheduledExecutorService executor =
            (ScheduledExecutorService) Class.forName("io.netty.util.concurrent.DefaultEventExecutor").getConstructor().newInstance();
        Field deadline = Class.forName("io.netty.util.concurrent.ScheduledFutureTask").getDeclaredField("deadlineNanos");
        deadline.setAccessible(true);
        Rates task = new Rates();
        CompletableFuture<ScheduledFuture<?>> future = new CompletableFuture<>();
        Runnable run = () -> {
            try {
                task.run(deadline.getLong(future.join()));
            } catch (IllegalAccessException e) {
                throw new IllegalStateException(e);
            }
        };
        future.complete(executor.scheduleAtFixedRate(run, 0, PERIOD_NANOS, TimeUnit.NANOSECONDS));
        return task;
    }

    /** It reads the clock again if the thread was held up meanwhile. */
    private static long dueTime(ScheduledFuture<?> future) {
        while (true) {
            long before = System.nanoTime();
            long delay = future.getDelay(TimeUnit.NANOSECONDS);
            if (System.nanoTime() - before < PERIOD_NANOS / 10) {
                return before + delay;
            }
        }
    }

    private synchronized void run(long due) {
        if (firstDue == null) {
            firstDue = due;
        }
        periods.add(Long.toString(Math.round((double) (due - firstDue) / PERIOD_NANOS)));
        notifyAll();
        if (shouldStall) {
            shouldStall = false;
            try {
                Thread.sleep(3 * PERIOD_MILLIS);
            } catch (InterruptedException e) {
                throw new IllegalStateException(e);
            }
        }
    }

    private synchronized void awaitRuns(int count) throws InterruptedException {
        int wanted = periods.size() + count;
        while (periods.size() < wanted) {
            wait();
        }
    }

    private synchronized List<String> stallOnce() throws InterruptedException {
        awaitRuns(2);
        shouldStall = true;
        awaitRuns(3);
        return new ArrayList<>(periods);
    }
}
