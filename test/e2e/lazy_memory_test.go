//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// workers has a function that forks a child, which evaluates an expression whenever it is asked.
const workers = `
def worker(expression):
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        while theirs.recv(1):
            theirs.send(str(eval(expression)).encode())
        os._exit(0)
    theirs.close()
    return lambda: ours.send(b'?') and ours.recv(100).decode()
def anonymous_mib():
    rollups = [open('/proc/%s/smaps_rollup' % p).read() for p in os.listdir('/proc') if p.isdigit()]
    return sum(int(r.split('Pss_Anon:')[1].split()[0]) for r in rollups) >> 10`

// evalOnResume has a request waiting when the page server wakes, so that most pages are still to be loaded.
func (l *loading) evalOnResume(code string) string {
	conn, err := l.dial(l.agentPort("app"))
	require.NoError(l.t, err)
	defer conn.Close()
	fmt.Fprint(conn, code+"\x00")
	l.resume()
	var status, value string
	_, err = fmt.Fscan(conn, &status, &value)
	require.NoError(l.t, err)
	require.Equal(l.t, "ok", status, value)
	return value
}

func TestRestoreOfAReservationLargerThanTheNode(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app").run()
	source.eval("app", `
libc.mmap.restype = ctypes.c_void_p
base = libc.mmap(None, ctypes.c_size_t(256 << 30), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
def protect(offset, access): assert libc.mprotect(ctypes.c_void_p(base + offset), 1 << 20, access) == 0
for offset in 1 << 30, 2 << 30:
    protect(offset, 3)
    ctypes.memmove(base + offset, b'kept', 4)
protect(2 << 30, 0)
def read():
    protect(2 << 30, 3)
    protect(3 << 30, 3)
    return b''.join(ctypes.string_at(base + (i << 30), 4) for i in (1, 2, 3)).hex()`)
	const want = "6b6570746b65707400000000"
	clone := source.clone().lazily().restore(source.checkpoint())
	clone.expect("app", "read()", want)

	// With a forked child, an eager restore maps the reservation as a lazy one does.
	source.eval("app", "%s", workers)
	source.eval("app", "ask = worker('read()')")
	source.roundTrip().expect("app", "ask()", want)
}

func TestLazyRestoreKeepsTheSharingOfAPreForkServer(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app")
	source.container("app").Linux.Resources = &cri.LinuxContainerResources{MemoryLimitInBytes: 128 << 20}
	sum := source.run().eval("app", randomHeap, 24)
	source.eval("app", "%s", workers)
	source.eval("app", "pool = [worker('zlib.crc32(heap)') for _ in range(8)]")
	dir := source.checkpoint()
	source.remove()

	clone := source.clone().lazily().restore(dir)
	clone.awaitLoaded()
	clone.expect("app", "{ask() for ask in pool}", "{'"+sum+"'}")
	clone.expect("app", "anonymous_mib() < 48", "True")
}

func TestForksDuringALazyRestoreCostOneCopyAtMost(t *testing.T) {
	l := stallLoading(t, workers)
	l.evalOnResume("pool = [worker('zlib.crc32(heap)') for _ in range(3)]")
	l.awaitLoaded()
	l.expect("app", "{ask() for ask in pool}", "{'"+l.sum+"'}")
	l.expect("app", "anonymous_mib() // 256 <= 2", "True")
}

func TestLazyRestoreHidesFromAChildWhatItsParentHasSinceHidden(t *testing.T) {
	l := stallLoading(t, workers, `
WIPEONFORK, KEEPONFORK = 18, 19
def page(i): return heap[i << 20:(i << 20) + 4096]
base = ctypes.addressof(ctypes.c_char.from_buffer(heap))
sums = {i: zlib.crc32(page(i)) for i in range(250, 256)}
def state(i): return 'kept' if zlib.crc32(page(i)) == sums[i] else 'zero' if page(i) == bytes(4096) else 'wrong'
def child():
    heap.madvise(KEEPONFORK, 250 << 20, 4096)
    # This grows the area before the hole into it, for which the kernel sends no event.
    libc.mremap(ctypes.c_void_p(base + (253 << 20) - 4096), 4096, 8192, 0)
    heap.madvise(WIPEONFORK, 255 << 20, 4096)
    grandchild = worker("'-'.join(map(state, sums))")
    return '-'.join(map(state, sums)) + ',' + grandchild()
def parent():
    heap.madvise(WIPEONFORK, 250 << 20, 4096)
    heap.madvise(mmap.MADV_DONTFORK, 253 << 20, 4096)
    ask = worker('child()')
    heap.madvise(KEEPONFORK, 250 << 20, 4096)
    return ask()`)
	require.Equal(t, "zero-kept-kept-zero-kept-kept,zero-kept-kept-zero-kept-zero", l.evalOnResume("parent()"))
	l.expect("app", "zlib.crc32(heap)", l.sum)
}
