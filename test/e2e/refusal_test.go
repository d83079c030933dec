//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Each remedy is what the refusal advises. At the end, all of them together must lead to a clone.
type refusal struct{ cause, words, remedy string }

func testRefusals(t *testing.T, p *pod, refusals []refusal) {
	p.run().eval("app", "import pty, struct, subprocess")
	for _, r := range refusals {
		p.eval("app", r.cause)
		err := p.tryCheckpoint(t.TempDir())
		refused(t, err, codes.FailedPrecondition, `container "app"`, `process "python3" (PID `, r.words)
		require.NotContains(t, err.Error(), "doctor")
		p.eval("app", r.remedy)
	}
	p.requireRunning()
	p.roundTrip().requireRunning()
}

func TestWhatCRIUCannotSaveIsNamed(t *testing.T) {
	t.Parallel()
	p := newPod(t, "app")
	p.security("app").Seccomp = nil // The default profile forbids io_uring.
	p.container("app").Devices = []*cri.Device{{HostPath: "/dev/fuse", ContainerPath: "/dev/gpu", Permissions: "w"}}
	p.mount("app", t.TempDir(), "/shared")
	p.mount("app", p.volume("empty-dir", "own"), "/own")
	testRefusals(t, p, []refusal{
		{cause: "s = socket.socket(socket.AF_INET, socket.SOCK_STREAM, 262); s.listen()", words: "Multipath TCP socket, which CRIU cannot save; start the pod with the annotation cri-shim/warm-start", remedy: "s.close()"},
		{cause: "fd = libc.syscall(425, 4, ctypes.create_string_buffer(120)); assert fd > 0", words: "io_uring, which CRIU cannot save; start the pod with the annotation cri-shim/warm-start", remedy: "os.close(fd)"},
		{cause: "fd = os.open('/dev/gpu', os.O_WRONLY)", words: `device "/dev/gpu"`, remedy: "os.close(fd)"},
		{cause: "fd = libc.syscall(323, 1); assert fd > 0", words: `kind "userfaultfd"`, remedy: "os.close(fd)"},
		{cause: "fd = os.eventfd(2, os.EFD_SEMAPHORE)", words: "semaphore mode", remedy: "os.close(fd)"},
		{
			cause:  "fd = libc.inotify_init(); libc.inotify_add_watch(fd, b'/usr', ctypes.c_uint(0x80000100))",
			words:  "IN_ONESHOT",
			remedy: "libc.inotify_add_watch(fd, b'/usr', 0x100)",
		},
		{
			cause:  "s = socket.create_server('/shared/s', family=socket.AF_UNIX)",
			words:  `Unix socket "/shared/s" on a volume that is not saved`,
			remedy: "s = socket.create_server('/own/s', family=socket.AF_UNIX)",
		},
		{
			cause:  "os.chdir('/tmp'); r = socket.create_server('new', family=socket.AF_UNIX); os.rename('new', 'final')",
			words:  `relative name "new"`,
			remedy: "r = socket.create_server('/tmp/new', family=socket.AF_UNIX); os.rename('new', 'final')",
		},
	})
}

func TestRareSettingsAreNamed(t *testing.T) {
	t.Parallel()
	testRefusals(t, newPod(t, "app"), []refusal{
		{cause: "s = socket.socket(type=socket.SOCK_DGRAM); s.setsockopt(socket.SOL_UDP, 1, 1)", words: "UDP_CORK", remedy: "s.setsockopt(socket.SOL_UDP, 1, 0)"},
		{cause: "fd = os.eventfd(0); os.eventfd_write(fd, 1 << 32)", words: "over 32 bits", remedy: "os.eventfd_read(fd)"},
		{
			cause:  "long = socket.create_server('/tmp/s', family=socket.AF_UNIX); os.rename('/tmp/s', '/tmp/' + 's' * 200)",
			words:  "too long to bind",
			remedy: "os.rename('/tmp/' + 's' * 200, '/tmp/short')",
		},
		{
			cause:  "f = open('/tmp/log', 'w'); w = libc.inotify_init(); libc.inotify_add_watch(w, b'/tmp/log', 2); os.unlink('/tmp/log')",
			words:  "has no name in the container",
			remedy: "f.close(); os.read(w, 4096)",
		},
	})
}

func TestMessageQueueIsNamed(t *testing.T) {
	t.Parallel()
	p := newPod(t, "app").run()
	p.eval("app", "fd = libc.mq_open(b'/jobs', os.O_CREAT | os.O_RDWR, 0o600, None); assert fd > 0")
	p.refusesCheckpoint(codes.FailedPrecondition, `container "app"`, `POSIX message queue "jobs"`)
	p.eval("app", "os.close(fd); libc.mq_unlink(b'/jobs')")
	p.checkpoint()
}

func TestUnreadDataThatCRIUWouldLoseIsNamed(t *testing.T) {
	t.Parallel()
	testRefusals(t, newPod(t, "app"), []refusal{
		{
			cause:  "nl = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW); nl.send(struct.pack('IHHII8x', 24, 22, 0x301, 1, 0)); nl.recv(65536)",
			words:  "netlink",
			remedy: "import select\nwhile select.select([nl], [], [], 0)[0]: nl.recv(65536)",
		},
		{
			cause:  "master, slave = pty.openpty(); os.write(slave, b'one\\ntwo\\n'); select.select([master], [], [])",
			words:  "from the pty /dev/pts/0",
			remedy: "data = b''\nwhile len(data) < 10: data += os.read(master, 99)\nassert data == b'one\\r\\ntwo\\r\\n' and not select.select([master, slave], [], [], 0)[0], data",
		},
		{
			cause:  "s = socket.create_server('/tmp/s', family=socket.AF_UNIX); c = socket.socket(socket.AF_UNIX); c.connect('/tmp/s'); c.send(b'x')",
			words:  "not accepted yet",
			remedy: "accepted = s.accept()",
		},
		{
			cause:  "w = libc.inotify_init(); libc.inotify_add_watch(w, b'/tmp', 0x100); open('/tmp/new', 'w').close()",
			words:  "inotify events",
			remedy: "os.read(w, 4096)",
		},
	})
}

func TestThreadsThatCRIUCannotSaveAreNamed(t *testing.T) {
	t.Parallel()
	testRefusals(t, newPod(t, "app"), []refusal{
		{
			cause:  "t = threading.Thread(target=time.sleep, args=[1e6]); t.start(); f = open(f'/proc/self/task/{t.native_id}/stat')",
			words:  "a thread's file in /proc",
			remedy: "f.close()",
		},
		{
			cause: `timer = ctypes.c_int()
t = threading.Thread(target=lambda: libc.timer_create(1, struct.pack('qiii44x', 0, signal.SIGUSR1, 4, threading.get_native_id()), ctypes.byref(handle)))
handle = ctypes.c_void_p(); t.start(); t.join()`,
			words:  "a thread which has ended",
			remedy: "assert libc.timer_delete(handle) == 0",
		},
		{
			cause: `child = subprocess.Popen(['python3', '-c', 'import ctypes, threading, time; threading.Thread(target=time.sleep, args=[1e6]).start(); ctypes.CDLL(None).pthread_exit(0)'])
while open(f'/proc/{child.pid}/stat').read().split()[2] != 'Z': time.sleep(0.01)`,
			words:  "has ended its main thread",
			remedy: "child.kill(); child.wait()",
		},
	})
}

// blockInSpawn leaves a thread inside posix_spawn until the FIFO is opened. ctypes lets the other threads run meanwhile.
const blockInSpawn = `
os.mkfifo('/tmp/gate')
actions = ctypes.create_string_buffer(256)
libc.posix_spawn_file_actions_init(actions)
libc.posix_spawn_file_actions_addopen(actions, 9, b'/tmp/gate', os.O_RDONLY, 0)
spawner = threading.Thread(target=libc.posix_spawn, args=[ctypes.byref(ctypes.c_int()), b'/busybox/true', actions, None, (ctypes.c_char_p * 2)(b'true'), None])
spawner.start()
while sum(name.isdigit() for name in os.listdir('/proc')) < 2: time.sleep(0.01)`

func TestTransientStateIsWaitedOut(t *testing.T) {
	t.Parallel()
	p := newPod(t, "app").run()
	p.eval("app", blockInSpawn)
	p.refusesCheckpoint(codes.FailedPrecondition, "inside vfork or posix_spawn")

	// The spawn ends only once the pod has been frozen, which cuts epoll_wait short.
	p.eval("app", `
poller = libc.epoll_create1(0)
def open_after_a_freeze():
    libc.epoll_wait(poller, ctypes.create_string_buffer(16), 1, -1)
    open('/tmp/gate', 'w').close()
opener = threading.Thread(target=open_after_a_freeze)
opener.start()
while open(f'/proc/self/task/{opener.native_id}/syscall').read().split()[1:2] != [hex(poller)]: time.sleep(0.01)`)
	p.roundTrip().expect("app", "spawner.join(); spawner.is_alive()", "False")
}
