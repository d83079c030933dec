//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

const heapSize = 192 << 20

// heldCheckpoint is a checkpoint whose CRIU is stopped as it writes a container's heap.
type heldCheckpoint struct {
	dir    string
	criu   int
	cancel context.CancelFunc
	result <-chan error
}

func (h *heldCheckpoint) finish() error {
	return errors.Join(syscall.Kill(h.criu, syscall.SIGCONT), <-h.result)
}

func async(fn func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- fn() }()
	return result
}

func (p *pod) growHeap(container string) {
	p.eval(container, "heap = globals().get('heap') or os.urandom(1 << 20) * %d", heapSize>>20)
}

func (p *pod) holdCheckpoint(container string) *heldCheckpoint {
	return p.holdCheckpointAt(container, p.t.TempDir(), 0.1)
}

// holdCheckpointAt stops CRIU once it has written a share of the heap. If CRIU
// gets past the heap first, the checkpoint is thrown away and taken again.
func (p *pod) holdCheckpointAt(container, dir string, share float64) *heldCheckpoint {
	p.t.Helper()
	p.growHeap(container)
	index := slices.Index(p.containers, p.container(container))
	pattern := fmt.Sprintf("%s/containers/%d/checkpoint/pages-*.img", dir, index)
	for range 20 {
		c, cancel := context.WithCancel(ctx(p.t))
		h := &heldCheckpoint{dir: dir, cancel: cancel, result: async(func() error {
			_, err := n.CheckpointPod(c, p.checkpointRequest(dir))
			return err
		})}
		var pages string
		for ; len(h.result) == 0 && sizeOf(pages) < int64(share*heapSize); time.Sleep(time.Millisecond) {
			if files, _ := filepath.Glob(pattern); len(files) > 0 {
				pages = slices.MaxFunc(files, func(a, b string) int { return cmp.Compare(sizeOf(a), sizeOf(b)) })
			}
		}
		if h.criu = stopWriterOf(pages); h.criu != 0 {
			if sizeOf(pages) < heapSize {
				p.t.Cleanup(func() { _ = syscall.Kill(h.criu, syscall.SIGCONT) })
				return h
			}
			require.NoError(p.t, syscall.Kill(h.criu, syscall.SIGCONT))
		}
		require.NoError(p.t, <-h.result)
		mustRun(p.t, "find", dir, "-mindepth", "1", "-delete")
	}
	require.FailNow(p.t, "CRIU was never caught", "at %v of the heap", share)
	return nil
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return -1
	}
	return info.Size()
}

// stopWriterOf stops the CRIU, run by this node's cri-shim, that has a file open.
func stopWriterOf(path string) int {
	procs, _ := procfs.AllProcs()
	for _, p := range slices.Backward(procs) {
		if cwd, _ := p.Cwd(); !strings.HasPrefix(cwd, node.StateDir+"/") {
			continue
		}
		if files, _ := p.FileDescriptorTargets(); slices.Contains(files, path) && syscall.Kill(p.PID, syscall.SIGSTOP) == nil {
			for stat, err := p.Stat(); err == nil && stat.State != "T" && stat.State != "Z"; stat, err = p.Stat() {
				time.Sleep(time.Millisecond)
			}
			return p.PID
		}
	}
	return 0
}

func requireWaiting(t *testing.T, calls ...<-chan error) {
	t.Helper()
	time.Sleep(300 * time.Millisecond)
	for _, call := range calls {
		require.Empty(t, call, "the call must wait")
	}
}

func TestCallsDuringTheFreezeWaitForTheThaw(t *testing.T) {
	p, other := newPod(t, "app").run(), idlePod(t).run()
	id := p.ids["app"]
	held := p.holdCheckpoint("app")

	refused(t, p.tryCheckpoint(t.TempDir()), codes.Aborted, "already")
	_, err := n.CheckpointContainer(ctx(t), &cri.CheckpointContainerRequest{ContainerId: id[:12], Location: t.TempDir() + "/c.tar"})
	refused(t, err, codes.Aborted, "already")
	refused(t, other.tryCheckpoint(held.dir), codes.Aborted, "another checkpoint")

	// This probe's own timeout passes while it waits.
	probe := async(func() error {
		_, err := n.ExecSync(ctx(t), &cri.ExecSyncRequest{ContainerId: id, Cmd: []string{"touch", "/probed"}, Timeout: 2})
		return err
	})
	resize := async(func() error {
		_, err := n.UpdateContainerResources(ctx(t), &cri.UpdateContainerResourcesRequest{ContainerId: id[:12], Linux: &cri.LinuxContainerResources{CpuShares: 512}})
		return err
	})
	impatient, cancel := context.WithTimeout(ctx(t), 3*time.Second)
	defer cancel()
	_, err = n.ExecSync(impatient, &cri.ExecSyncRequest{ContainerId: id, Cmd: []string{"true"}})
	refused(t, err, codes.Unavailable, "frozen")
	other.requireRunning()
	other.checkpoint()
	requireWaiting(t, probe, resize)

	require.NoError(t, errors.Join(held.finish(), <-probe, <-resize))
	p.expect("app", "os.path.exists('/probed')", "True")
	p.clone().restore(held.dir).expect("app", "os.path.exists('/probed')", "False")
}

func TestRemovalDuringTheFreezeLeavesAGoodCheckpoint(t *testing.T) {
	p := newPod(t, "app").run()
	held := p.holdCheckpoint("app")
	stop := async(func() error {
		_, err := n.StopContainer(ctx(t), &cri.StopContainerRequest{ContainerId: p.ids["app"]})
		return err
	})
	requireWaiting(t, stop)
	remove := async(func() error {
		_, err := n.StopPodSandbox(ctx(t), &cri.StopPodSandboxRequest{PodSandboxId: p.id})
		return err
	})
	requireWaiting(t, remove)
	require.NoError(t, errors.Join(held.finish(), <-stop, <-remove))
	p.clone().restore(held.dir).expect("app", "len(heap)", fmt.Sprint(heapSize))
}

func TestCheckpointWaitsForARunningProbe(t *testing.T) {
	t.Parallel()
	p := idlePod(t).run()
	probe := async(func() error {
		_, err := n.Output(ctx(t), p.ids["app"], "sh", "-c", "touch /begun; sleep 2; touch /ended")
		return err
	})
	p.sh("app", "until [ -e /begun ]; do sleep 0.05; done")
	dir := p.checkpoint()
	require.NoError(t, <-probe)
	p.clone().restore(dir).sh("app", "test -e /ended")
}

func TestCheckpointsPerNodeAreBounded(t *testing.T) {
	serveWith(t, "--max-parallel-checkpoints", "1")
	first, second := newPod(t, "app").run(), idlePod(t).run()
	held, dir := first.holdCheckpoint("app"), t.TempDir()
	waiting := async(func() error { return second.tryCheckpoint(dir) })
	requireWaiting(t, waiting)
	second.requireRunning()
	requireEmpty(t, dir)
	require.NoError(t, errors.Join(held.finish(), <-waiting))
}
