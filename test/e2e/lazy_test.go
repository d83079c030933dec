//go:build e2e

package e2e

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// Every page of the heap differs, so that one in the wrong place shows.
const randomHeap = `heap = mmap.mmap(-1, %d << 20, flags=mmap.MAP_PRIVATE)
for _ in range(len(heap) >> 20): heap.write(os.urandom(1 << 20))
zlib.crc32(heap)`

func (p *pod) lazily() *pod {
	p.options = map[string]string{"memory": "lazy"}
	return p
}

// helper returns the ID of a container's lazy-page-server or lazy-supervisor, or 0.
func (p *pod) helper(role string) int {
	procs, err := procfs.AllProcs()
	require.NoError(p.t, err)
	for _, proc := range procs {
		if args, _ := proc.CmdLine(); len(args) > 2 && slices.Equal(args[len(args)-2:], []string{role, p.ids["app"]}) {
			return proc.PID
		}
	}
	return 0
}

func (p *pod) awaitLoaded() {
	eventually(p.t, func() error {
		return unless(p.helper("lazy-page-server")+p.helper("lazy-supervisor") == 0, "it is still loading")
	})
}

// loading is a lazily restored pod whose page server has been stopped part-way.
type loading struct {
	*pod
	// dir is its checkpoint, and sum the CRC of its heap.
	dir, sum string
	// server is the process ID of the page server.
	server int
}

// stallLoading saves an agent with a heap of 256 MiB, after it has run the setup, and restores it lazily.
func stallLoading(t *testing.T, setup ...string) *loading {
	source := newPod(t, "app").run()
	l := &loading{sum: source.eval("app", randomHeap, 256)}
	for _, code := range setup {
		source.eval("app", "%s", code)
	}
	l.dir = source.checkpoint()
	source.remove()
	// The server may finish before it can be stopped, if this process is not scheduled.
	for range 10 {
		l.pod = source.clone().lazily().prepare(l.dir)
		started := async(func() error { return l.tryStart("app") })
		eventually(t, func() error {
			l.server = l.helper("lazy-page-server")
			return unless(l.server != 0 || len(started) > 0, "no page server")
		})
		stopped := stopOnceLoading(l.server)
		require.NoError(t, <-started)
		if stopped && l.resident() < 128<<20 {
			t.Cleanup(l.resume)
			return l
		}
		l.resume()
		l.remove()
	}
	require.FailNow(t, "most of the memory was always there at the start")
	return nil
}

// stopOnceLoading stops a page server when it has begun to load pages in the background, which it does
// only after CRIU has finished. It returns false if the server ends first.
func stopOnceLoading(server int) bool {
	const moreThanCRIUAsksFor = 16 << 20
	for {
		proc, err := procfs.NewProc(server)
		if err != nil {
			return false
		}
		counts, err := proc.IO()
		if err != nil {
			return false
		}
		if counts.RChar > moreThanCRIUAsksFor {
			return syscall.Kill(server, syscall.SIGSTOP) == nil
		}
		time.Sleep(time.Millisecond)
	}
}

func (l *loading) resume() {
	if l.server != 0 && l.helper("lazy-page-server") == l.server {
		_ = syscall.Kill(l.server, syscall.SIGCONT)
	}
}

func (l *loading) resident() int {
	ctr, err := n.Direct.InspectContainer(ctx(l.t), l.ids["app"])
	require.NoError(l.t, err)
	return residentBytes(l.t, ctr.Pid)
}

func residentBytes(t testing.TB, pid int) int {
	proc, err := procfs.NewProc(pid)
	require.NoError(t, err)
	stat, err := proc.Stat()
	require.NoError(t, err)
	return stat.ResidentMemory()
}

func (l *loading) requireKilled(reason string) {
	require.EqualValues(l.t, 137, l.awaitExit("app"))
	require.Equal(l.t, "LazyRestoreFailed", l.statusOf("app").GetReason())
	require.Contains(l.t, l.statusOf("app").GetMessage(), reason)
	l.awaitLoaded()
	l.remove()
	require.Empty(l.t, mustRun(l.t, "find", node.StateDir, "-ignore_readdir_race", "-name", "*"+l.ids["app"]+"*"))
}

func TestLazyRestoreSurvivesARestartAndTheLossOfItsCheckpoint(t *testing.T) {
	l := stallLoading(t)
	require.NoError(t, os.RemoveAll(l.dir))
	restart(t, n.Shim, syscall.SIGKILL)
	restart(t, n.Containerd, syscall.SIGKILL)
	l.resume()
	l.awaitLoaded()
	require.Greater(t, l.resident(), 256<<20, "the pages were loaded in the background")
	l.expect("app", "zlib.crc32(heap)", l.sum)
}

func TestLazyRestoreBlocksAndThenKillsIfThePageServerDies(t *testing.T) {
	l := stallLoading(t)
	supervisor := l.helper("lazy-supervisor")
	require.NoError(t, syscall.Kill(supervisor, syscall.SIGSTOP))
	require.NoError(t, syscall.Kill(l.server, syscall.SIGKILL))
	answer := async(func() error {
		_, err := l.tryEval("app", "zlib.crc32(heap)")
		return err
	})
	requireWaiting(t, answer)
	require.Equal(t, cri.ContainerState_CONTAINER_RUNNING, l.statusOf("app").GetState(), "it waits, where zeros would have crashed it")
	require.NoError(t, syscall.Kill(supervisor, syscall.SIGCONT))
	require.Error(t, <-answer)
	l.requireKilled("the page server died")
}

func TestLazyRestoreGoesOnWithoutItsSupervisor(t *testing.T) {
	l := stallLoading(t)
	require.NoError(t, syscall.Kill(l.helper("lazy-supervisor"), syscall.SIGKILL))
	l.resume()
	l.expect("app", "zlib.crc32(heap)", l.sum)
}

func TestLazyRestoreThatLostBothHelpersIsNotCheckpointed(t *testing.T) {
	l := stallLoading(t)
	supervisor := l.helper("lazy-supervisor")
	require.NoError(t, errors.Join(syscall.Kill(supervisor, syscall.SIGTERM), syscall.Kill(supervisor, syscall.SIGSTOP)))
	ctr, err := n.InspectContainer(ctx(t), l.ids["app"])
	require.NoError(t, err)
	l.options = nil
	saved := async(func() error { return l.tryCheckpoint(t.TempDir()) })
	requireWaiting(t, saved)
	require.Equal(t, supervisor, l.helper("lazy-supervisor"), "SIGTERM does not end it")
	require.NoError(t, errors.Join(syscall.Kill(ctr.Pid, syscall.SIGSTOP), syscall.Kill(supervisor, syscall.SIGKILL), syscall.Kill(l.server, syscall.SIGKILL)))
	refused(t, <-saved, codes.DataLoss, "not whole")
}

func TestLazyRestoreStopsAtAChangedCheckpoint(t *testing.T) {
	l := stallLoading(t)
	flipByte(t, l.dir+"/containers/0/checkpoint/pages-1.img")
	l.resume()
	l.requireKilled("changed after it was checked")
	l.clone().lazily().refusesRestore(l.dir, codes.DataLoss, "checksum")
}

func TestCheckpointWaitsForALazyRestore(t *testing.T) {
	l := stallLoading(t)
	l.options = nil
	dir := t.TempDir()
	saved := async(func() error { return l.tryCheckpoint(dir) })
	requireWaiting(t, saved)
	l.resume()
	require.NoError(t, <-saved)
	l.clone().restore(dir).expect("app", "zlib.crc32(heap)", l.sum)
}

func TestLazyRestoreFollowsForksAndChangesOfMappings(t *testing.T) {
	l := stallLoading(t, `
def churn():
    heap.madvise(mmap.MADV_DONTNEED, 250 << 20, 1 << 20)
    heap.resize(2 << 30)
    heap.resize(254 << 20)
    libc.mprotect(ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(heap)) + (200 << 20) + 8192), 4096, mmap.PROT_READ)
    r, w = os.pipe()
    if os.fork() == 0:
        os.write(w, b'%d' % zlib.crc32(heap))
        os._exit(0)
    return int(os.read(r, 20)) == zlib.crc32(heap) == wanted
wanted = zlib.crc32(heap[:250 << 20] + bytes(1 << 20) + heap[251 << 20:254 << 20])`)
	require.Equal(t, "True", l.evalOnResume("churn()"))
	l.awaitLoaded()
}

// CRIU marks none of such a process's pages as lazy.
func TestLazyRestoreOfAThreadWhoseStackPointerStartsAPage(t *testing.T) {
	// Both are x86-64 code.
	const align = "4881e400f0ffff"
	const pauseForever = "b8220000000f05ebf7"
	l := stallLoading(t, `
code = mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE, prot=7)
code.write(bytes.fromhex('`+align+pauseForever+`'))
assert libc.pthread_create(ctypes.byref(ctypes.c_long()), None, ctypes.byref(ctypes.c_char.from_buffer(code)), None) == 0`)
	l.resume()
	l.expect("app", "zlib.crc32(heap)", l.sum)
}

func TestLazyRestoreOfManyProcesses(t *testing.T) {
	t.Parallel()
	source := nginxPod(t, "root").run()
	eventually(t, func() error { return getRoot(source) })
	dir := source.checkpoint()
	clone := source.clone().lazily().restore(dir)
	require.NoError(t, getRoot(clone))
}
