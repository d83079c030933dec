//go:build e2e && vm

package e2e

import (
	"testing"

	"github.com/checkpoint-restore/go-criu/v7/crit"
	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// A twentieth of the heap is rewritten all the time, in one piece, since a huge page
// is dirty as a whole. Its pages count the passes, so one from an earlier round would show.
const changingHeap = `shared = mmap.mmap(-1, 1 << 20)
shared.write(b'kept')
passes, pause = 0, threading.Lock()
hot = range(0, len(heap) // 20, 4096)
def change():
    global passes
    with pause:
        passes += 1
        for at in hot: heap[at:at + 8] = passes.to_bytes(8)
    time.sleep(0.5)
def check():
    with pause:
        current = all(heap[at:at + 8] == passes.to_bytes(8) for at in hot)
        for at in hot: heap[at:at + 8] = bytes(8)
        return current, zlib.crc32(heap)
change()
wanted = check()
change()
background(change)`

func TestGuestPreCopyWritesLittleWhileFrozen(t *testing.T) {
	source := newPod(t, "app").run()
	source.eval("app", randomHeap, 128)
	source.eval("app", changingHeap)
	plain, err := crit.GetDumpStats(source.checkpoint() + "/containers/0")
	require.NoError(t, err)

	dir := t.TempDir()
	rounds := runJSON[struct{ PagesByRound []uint64 }](t, "checkpoint", source.id, "--pre-copy", "--output", dir).PagesByRound
	last, err := crit.GetDumpStats(dir + "/containers/0")
	require.NoError(t, err)
	share := float64(last.GetPagesWritten()) / float64(plain.GetPagesWritten())
	t.Logf("pre-copy wrote %v pages by round; while frozen, %.1f%% of a plain checkpoint's %d", rounds, 100*share, plain.GetPagesWritten())
	require.Equal(t, last.GetPagesWritten(), rounds[len(rounds)-1])
	require.Less(t, share, 0.1)
	require.Empty(t, mustRun(t, "find", dir, node.StateDir, "-type", "l", "-o", "-name", "staging"))

	source.remove()
	source.clone().restore(dir).expect("app", "check() == wanted, shared[:4]", "(True, b'kept')")
	source.clone().lazily().restore(dir).expect("app", "check() == wanted", "True")
}

func TestGuestPreCopyOfAnIdlePod(t *testing.T) {
	source := idlePod(t).run()
	source.options = map[string]string{"pre-copy": "true"}
	source.clone().restore(source.checkpoint()).requireRunning()
	source.requireRunning()
}
