//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

func TestSharedMemoryFileStaysShared(t *testing.T) {
	t.Parallel()
	source := newPod(t, "a", "b").run()
	for name := range source.ids {
		source.eval(name, "f = os.open('/dev/shm/board', os.O_RDWR | os.O_CREAT); os.ftruncate(f, 4096); board = mmap.mmap(f, 4096)")
	}
	source.eval("a", "board[:5] = b'saved'")
	dir := source.checkpoint()
	source.eval("a", "board[:5] = b'later'")
	archives, _ := filepath.Glob(dir + "/volumes/*")
	require.Len(t, archives, 1)

	clone := source.clone().prepare(dir).start("b")
	clone.expect("b", "seen = board[:5]; board[:5] = b'fresh'; seen", "b'saved'")
	clone.start("a").expect("a", "board[:5]", "b'fresh'")
	source.expect("b", "board[:5]", "b'later'")
}

func TestSysVObjectsAreRestoredOnce(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app", "sidecar").run()
	source.eval("app", `
at = libc.shmat(libc.shmget(1, 4096, 0o1600), None, 0); ctypes.memmove(at, b'attached', 8)
loose = libc.shmat(libc.shmget(2, 4096, 0o1600), None, 0); ctypes.memmove(loose, b'loose', 5); libc.shmdt(ctypes.c_void_p(loose))
semaphore = libc.semget(3, 1, 0o1600); libc.semctl(semaphore, 0, 16, 9)
queue = libc.msgget(4, 0o1600); libc.msgsnd(queue, (1).to_bytes(8, sys.byteorder) + b'hello', 5, 0)`)
	dir := source.checkpoint()

	for _, order := range [][]string{{"app", "sidecar"}, {"sidecar", "app"}} {
		clone := source.clone()
		clone.config.Linux.Sysctls = map[string]string{"kernel.msgmax": "5000"}
		clone.prepare(dir).start(order...)
		clone.expect("app", "ctypes.string_at(at), libc.semctl(semaphore, 0, 12)", "(b'attached', 9)")
		clone.expect("sidecar", "[ctypes.string_at(libc.shmat(libc.shmget(key, 0, 0), None, 0)) for key in (1, 2)]", "[b'attached', b'loose']")
		clone.expect("app", "message = ctypes.create_string_buffer(16); libc.msgrcv(queue, message, 8, 0, 0o4000); message.raw[8:13]", "b'hello'")
		require.Equal(t, "5000", clone.sh("app", "cat /proc/sys/kernel/msgmax"), "the limits are the request's")
	}

	source.eval("sidecar", "libc.shmat(libc.shmget(1, 0, 0), None, 0)")
	source.refusesCheckpoint(codes.FailedPrecondition, `"app" and "sidecar" share`, "SysV")
}

func TestReadOnlyRootWithEmptyDir(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app")
	source.security("app").ReadonlyRootfs = true
	source.mount("app", source.volume("empty-dir", "tmp"), "/tmp")
	source.run().eval("app", "f = open('/tmp/.wh.file', 'w+b', 0); f.write(b'before'); view = mmap.mmap(f.fileno(), 6)")
	dir := source.checkpoint()

	clone := source.clone().restore(dir)
	clone.eval("app", "view[:2] = b'BE'; f.write(b' after')")
	require.Equal(t, "BEfore after", readFile(t, clone.volume("empty-dir", "tmp")+"/.wh.file"))
	require.Equal(t, "before", readFile(t, source.volume("empty-dir", "tmp")+"/.wh.file"))
	clone.expect("app", "os.access('/', os.W_OK)", "False")

	for _, hostPath := range []string{copyOf(t, source.volume("empty-dir", "tmp")), source.volume("empty-dir", "tmp")} {
		elsewhere := source.clone()
		elsewhere.container("app").Mounts[0].HostPath = hostPath
		elsewhere.refusesRestore(dir, codes.FailedPrecondition, `"/tmp"`, "emptyDir")
	}
	used := source.clone()
	writeFile(t, used.volume("empty-dir", "tmp")+"/precious", "")
	used.refusesRestore(dir, codes.FailedPrecondition, "in use")

	source.options = map[string]string{"max-volume-size": "5"}
	source.refusesCheckpoint(codes.ResourceExhausted, `volume "tmp"`, "max-volume-size")
}

func TestImageVolumeIsSaved(t *testing.T) {
	t.Parallel()
	busybox, err := node.Busybox()
	require.NoError(t, err)
	image, err := node.NewImage(v1.Config{Volumes: map[string]struct{}{"/data": {}}}, busybox, node.Layer(node.File{Name: "data/seed"}))
	require.NoError(t, err)
	require.NoError(t, n.Registry.Push("with-volume", image))
	source := idlePod(t)
	source.container("app").Image.Image = node.Image("with-volume")
	_, err = n.Images.PullImage(ctx(t), &cri.PullImageRequest{Image: source.container("app").GetImage()})
	require.NoError(t, err)

	source.run().sh("app", "mv /data/seed /data/grown; chown 7:8 /data; chmod 700 /data")
	require.Equal(t, "grown\n7:8 700", source.roundTrip().sh("app", "ls /data; stat -c '%u:%g %a' /data"))
}

func TestFilesSharedBetweenContainers(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app", "tailer").run()
	source.eval("app", "log = open('/dev/shm/log', 'ab', 0); log.write(b'one ')")
	source.eval("tailer", "log = open('/dev/shm/log', 'rb', 0)")
	clone := source.clone().prepare(source.checkpoint()).start("app")
	clone.eval("app", "log.write(b'two')")
	clone.start("tailer").expect("tailer", "log.read()", "b'one two'")

	source.eval("app", "fcntl.flock(log, fcntl.LOCK_EX)")
	source.refusesCheckpoint(codes.FailedPrecondition, `"app" and "tailer" share`, "/dev/shm/log")
	source.eval("app", "log.close(); os.mkfifo('/dev/shm/fifo'); fifo = os.open('/dev/shm/fifo', os.O_RDWR)")
	source.eval("tailer", "fifo = os.open('/dev/shm/fifo', os.O_RDONLY)")
	source.refusesCheckpoint(codes.FailedPrecondition, "/dev/shm/fifo")
}

func TestLocksAndDeletedFiles(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app").run()
	sum := source.eval("app", `
import multiprocessing
from _multiprocessing import SemLock
whole = open('/tmp/flock', 'w'); fcntl.flock(whole, fcntl.LOCK_EX)
part = open('/tmp/posix', 'w'); fcntl.lockf(part, fcntl.LOCK_EX)
lock = multiprocessing.Lock(); lock.acquire()
named = SemLock(1, 1, 1, '/named', False); named.acquire()
gone = open('/tmp/gone', 'w+b', 0); gone.write(os.urandom(8 << 20)); os.unlink('/tmp/gone')
def taken(path, how):
    if (child := os.fork()) == 0:
        try:
            how(open(path, 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] != 0
zlib.crc32(os.pread(gone.fileno(), 8 << 20, 0))`)
	source.sh("app", "ln /dev/shm/sem.named /dev/shm/link_remap.9") // As a killed CRIU leaves it.
	dir := source.checkpoint()
	require.Equal(t, "sem.named", source.sh("app", "ls /dev/shm"))

	for range 2 {
		clone := source.clone().restore(dir)
		clone.expect("app", "zlib.crc32(os.pread(gone.fileno(), 8 << 20, 0)), os.path.exists('/tmp/gone')", "("+sum+", False)")
		clone.expect("app", "taken('/tmp/flock', fcntl.flock), taken('/tmp/posix', fcntl.lockf)", "(True, True)")
		clone.expect("app", "lock.acquire(False), lock.release(), lock.acquire(False)", "(False, None, True)")
		clone.expect("app", "again = SemLock._rebuild(0, 1, 1, '/named'); again.acquire(False), named.release(), again.acquire(False)", "(False, None, True)")
		require.Equal(t, "sem.named", clone.sh("app", "ls /dev/shm"))
	}
}

func TestLocksOnMappedFiles(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app").run()
	source.eval("app", `
import sqlite3
def hold(path):
    f = open(path, 'w+b'); f.truncate(4096)
    fcntl.lockf(f, fcntl.LOCK_EX, 10, 5); fcntl.lockf(f, fcntl.LOCK_SH, 0, 100)
    return f, mmap.mmap(f.fileno(), 4096)
if os.fork() == 0:
    held = hold('/tmp/child'); open('/tmp/done', 'w')
    while True: time.sleep(3600)
held = hold('/tmp/parent')
db = sqlite3.connect('/tmp/db', isolation_level=None); db.execute('pragma journal_mode=wal'); db.execute('create table t (n)')
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]); signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)`)
	source.await("app", "os.path.exists('/tmp/done')")
	// The seventh field has the device and the inode.
	const describe = `grep POSIX /proc/[0-9]*/fdinfo/* | awk '{$2 = $7 = ""; print}' | sort; grep -e SigPnd -e SigBlk /proc/1/status`
	before := source.sh("app", describe)
	require.Equal(t, 10, strings.Count(before, "POSIX"), before)
	dir := source.checkpoint()

	eager := source.clone().restore(dir)
	require.Equal(t, before, eager.sh("app", describe))
	eager.expect("app", "db.execute('insert into t values (1)').rowcount", "1")
	lazy := source.clone().lazily().restore(dir)
	require.Equal(t, before, lazy.sh("app", describe))
}

func TestSharedPIDNamespace(t *testing.T) {
	t.Parallel()
	source := newPod(t, "a", "b").namespaces(func(o *cri.NamespaceOption) { o.Pid = cri.NamespaceMode_POD }).run()
	pid := source.eval("b", "os.getpid()")
	clone := source.clone().prepare(source.checkpoint()).start("a")
	// These would take b's process ID if it were not reserved.
	clone.eval("a", "for _ in range(40): background(lambda: time.sleep(100))")
	clone.start("b").expect("b", "os.getpid()", pid)
	clone.expect("a", fmt.Sprintf("os.path.exists('/proc/%s')", pid), "True")
}

func TestZombieIsStillThereToBeReaped(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app").namespaces(func(o *cri.NamespaceOption) { o.Pid = cri.NamespaceMode_POD }).run()
	source.eval("app", "child = os.fork() or os._exit(7); os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)")
	dir := source.checkpoint()
	for _, clone := range []*pod{source.clone(), source.clone().lazily()} {
		clone.restore(dir).expect("app", "os.WEXITSTATUS(os.waitpid(child, 0)[1])", "7")
	}
}

func TestSleepIsNotCutShort(t *testing.T) {
	t.Parallel()
	source := newPod(t)
	source.add("app", "busybox", "sh", "-c", "sleep 5 && touch /woke & exec sleep 3600")
	source.run()
	// An earlier stop changes how the sleep looks from outside.
	source.sh("app", "until [ $(pidof sleep | wc -w) = 2 ]; do usleep 10000; done")
	ctr, err := n.InspectContainer(ctx(t), source.ids["app"])
	require.NoError(t, err)
	mustRun(t, "sh", "-c", fmt.Sprintf("kill -STOP %d; sleep 0.1; kill -CONT %[1]d", ctr.Pid))
	source.checkpoint()
	for _, p := range []*pod{source, source.clone().restore(source.checkpoint())} {
		p.sh("app", "until [ -e /woke ]; do usleep 100000; done")
		require.Equal(t, cri.ContainerState_CONTAINER_RUNNING, p.statusOf("app").GetState())
	}
}

func TestMemoryAndFilesComeFromOneInstant(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app")
	source.mount("app", source.volume("empty-dir", "scratch"), "/scratch")
	source.run().eval("app", `
files = [os.open(dir + '/count', os.O_RDWR | os.O_CREAT) for dir in ('/tmp', '/dev/shm', '/scratch')]
count, torn = 0, 0
def step():
    global count, torn
    torn += sum(int(os.pread(f, 20, 0) or 0) != count for f in files)
    count += 1
    for f in files:
        os.pwrite(f, b'%20d' % count, 0)
    time.sleep(0.0001)
background(step)`)
	source.await("app", "count > 10")
	clone := source.roundTrip()
	clone.await("app", "count > 10 + "+clone.eval("app", "count"))
	clone.expect("app", "torn", "0")
}

// project writes a token as kubelet does.
func project(t *testing.T, dir, generation, token string) {
	writeFile(t, filepath.Join(dir, generation, "token"), token)
	require.NoError(t, os.Symlink(generation, dir+"/..data"))
	require.NoError(t, os.Symlink("..data/token", dir+"/token"))
}

func TestCloneReadsItsOwnMountedFiles(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app")
	project(t, source.volume("projected", "api"), "..2026_01_01_00_00_00.111", "old")
	source.mount("app", source.volume("projected", "api"), "/var/run/secrets/api").Readonly = true
	hosts := source.mount("app", t.TempDir()+"/hosts", "/etc/hosts")
	writeFile(t, hosts.HostPath, "old hosts")
	source.config.DnsConfig = &cri.DNSConfig{Servers: []string{"192.0.2.1"}}
	source.run().expect("app", "held = [open(p) for p in ('/var/run/secrets/api/token', '/etc/hosts', '/etc/resolv.conf')]; os.path.islink('/var/run')", "True")
	dir := source.checkpoint()

	clone := source.clone()
	project(t, clone.volume("projected", "api"), "..2026_02_02_00_00_00.222", "a new token")
	clone.container("app").Mounts[1].HostPath = t.TempDir() + "/hosts"
	writeFile(t, clone.container("app").Mounts[1].HostPath, "the new hosts")
	clone.config.DnsConfig = &cri.DNSConfig{Servers: []string{"192.0.2.200"}}
	clone.restore(dir)
	clone.expect("app", "[f.read().strip() for f in held]", "['a new token', 'the new hosts', 'nameserver 192.0.2.200']")
	clone.expect("app", "open('/var/run/secrets/api/token').read(), open('/etc/hostname').read().strip()", fmt.Sprintf("('a new token', '%s')", clone.config.GetHostname()))
}

func TestPersistentVolumeIsNeitherSavedNorWritten(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app")
	volume := t.TempDir()
	writeFile(t, volume+"/table", "rows")
	source.mount("app", volume, "/data")
	source.run().eval("app", "table = open('/data/table', 'r+')")
	dir := source.checkpoint()
	archives, _ := filepath.Glob(dir + "/volumes/*")
	require.Len(t, archives, 1, "only /dev/shm")

	writeFile(t, volume+"/table", "ROWS")
	before := snapshot(t, volume)
	source.clone().restore(dir).expect("app", "table.read()", "ROWS")
	require.Equal(t, before, snapshot(t, volume))

	writeFile(t, volume+"/table", "more rows")
	source.clone().refusesRestore(dir, codes.FailedPrecondition, `container "app"`, "/data/table", "9 bytes")
	require.Equal(t, "more rows", readFile(t, volume+"/table"))
	require.NoError(t, os.Remove(volume+"/table"))
	source.clone().refusesRestore(dir, codes.FailedPrecondition, "/data/table", "gone")
	source.refusesCheckpoint(codes.FailedPrecondition, "/data/table", "not saved")
	requireEmpty(t, volume)
}

func TestCloneLivesInItsOwnCgroup(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app")
	source.container("app").Linux.Resources.MemoryLimitInBytes = 512 << 20
	dir := source.run().checkpoint()
	clone := source.clone()
	clone.container("app").Linux.Resources.MemoryLimitInBytes = 128 << 20
	clone.restore(dir)
	source.remove()

	ctr, err := n.InspectContainer(ctx(t), clone.ids["app"])
	require.NoError(t, err)
	groups := readFile(t, fmt.Sprintf("/proc/%d/cgroup", ctr.Pid))
	require.Contains(t, groups, clone.ids["app"])
	require.NotContains(t, groups, source.ids["app"])
	require.Equal(t, fmt.Sprint(128<<20), clone.sh("app", readMemoryLimit))
	if node.InGuest() {
		clone.expect("app", "open('/proc/self/cgroup').read().strip()", "0::/")
	}
	_, _ = clone.tryEval("app", "heap = b'x' * (256 << 20)")
	require.EqualValues(t, 137, clone.awaitExit("app"))
}
