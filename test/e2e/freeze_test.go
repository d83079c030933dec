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
		held := &heldCheckpoint{dir: dir, cancel: cancel}
		held.result = async(func() error {
			_, err := n.CheckpointPod(c, p.checkpointRequest(dir))
			return err
		})
		var pages string
		for len(held.result) == 0 && sizeOf(pages) < int64(share*heapSize) {
			time.Sleep(time.Millisecond)
			pages = largestFile(pattern)
		}
		held.criu = stopWriterOf(pages)
		if held.criu != 0 && sizeOf(pages) < heapSize {
			p.t.Cleanup(func() { _ = syscall.Kill(held.criu, syscall.SIGCONT) })
			return held
		}
		if held.criu != 0 {
			require.NoError(p.t, syscall.Kill(held.criu, syscall.SIGCONT))
		}
		require.NoError(p.t, <-held.result)
		mustRun(p.t, "find", dir, "-mindepth", "1", "-delete")
	}
	require.FailNow(p.t, "CRIU was never caught", "at %v of the heap", share)
	return nil
}

// largestFile returns "" if no file matches.
func largestFile(pattern string) string {
	files, _ := filepath.Glob(pattern)
	if len(files) == 0 {
		return ""
	}
	return slices.MaxFunc(files, func(a, b string) int { return cmp.Compare(sizeOf(a), sizeOf(b)) })
}

// sizeOf returns -1 for a file that does not exist.
func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return -1
	}
	return info.Size()
}

// stopWriterOf stops the CRIU, run by this node's cri-shim, that has a file open. It returns its ID, or 0.
func stopWriterOf(path string) int {
	procs, _ := procfs.AllProcs()
	for _, p := range slices.Backward(procs) {
		cwd, _ := p.Cwd()
		if !strings.HasPrefix(cwd, node.StateDir+"/") {
			continue
		}
		files, _ := p.FileDescriptorTargets()
		if !slices.Contains(files, path) {
			continue
		}
		if err := syscall.Kill(p.PID, syscall.SIGSTOP); err == nil {
			awaitStoppedOrGone(p)
			return p.PID
		}
	}
	return 0
}

func awaitStoppedOrGone(p procfs.Proc) {
	for {
		stat, err := p.Stat()
		if err != nil || stat.State == "T" || stat.State == "Z" {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// requireWaiting gives calls time to end, and asserts that none has.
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
	short, cancel := context.WithTimeout(ctx(t), 3*time.Second)
	defer cancel()
	_, err = n.ExecSync(short, &cri.ExecSyncRequest{ContainerId: id, Cmd: []string{"true"}})
	refused(t, err, codes.Unavailable, "frozen")
	other.requireRunning()
	other.checkpoint()
	requireWaiting(t, probe, resize)

	require.NoError(t, errors.Join(held.finish(), <-probe, <-resize))
	p.expect("app", "os.path.exists('/probed')", "True")
	p.clone().restore(held.dir).expect("app", "os.path.exists('/probed')", "False")
}

func TestRemovalDuringTheFreezeLeavesAGoodCheckpoint(t *testing.T) {
	for _, c := range []struct {
		name string
		call func(context.Context, *pod) error
		// left is the states of the pod's containers afterwards.
		left []cri.ContainerState
	}{
		{name: "RemovePodSandbox", call: func(ctx context.Context, p *pod) error {
			_, err := n.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: p.id})
			return err
		}},
		{name: "RemoveContainer", call: func(ctx context.Context, p *pod) error {
			_, err := n.RemoveContainer(ctx, &cri.RemoveContainerRequest{ContainerId: p.ids["app"]})
			return err
		}},
		{name: "StopPodSandbox", left: []cri.ContainerState{cri.ContainerState_CONTAINER_EXITED}, call: func(ctx context.Context, p *pod) error {
			_, err := n.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: p.id})
			return err
		}},
		{name: "StopContainer", left: []cri.ContainerState{cri.ContainerState_CONTAINER_EXITED}, call: func(ctx context.Context, p *pod) error {
			_, err := n.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: p.ids["app"]})
			return err
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := newPod(t, "app").run()
			p.growHeap("app")
			sum := p.eval("app", "open('/file', 'w').write('saved'); zlib.crc32(heap)")
			held := p.holdCheckpoint("app")
			removal := async(func() error { return c.call(ctx(t), p) })
			requireWaiting(t, removal)

			require.NoError(t, held.finish(), "the checkpoint")
			require.NoError(t, <-removal)
			require.Equal(t, c.left, p.containerStates())
			p.clone().restore(held.dir).expect("app", "zlib.crc32(heap), open('/file').read()", "("+sum+", 'saved')")
		})
	}
}

// containerStates asks containerd about all the containers that the pod still has.
func (p *pod) containerStates() (states []cri.ContainerState) {
	list, err := n.Direct.ListContainers(ctx(p.t), &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: p.id}})
	require.NoError(p.t, err)
	for _, container := range list.GetContainers() {
		states = append(states, container.GetState())
	}
	return states
}

func TestCheckpointWaitsForARunningProbe(t *testing.T) {
	t.Parallel()
	p := idlePod(t)
	flags := t.TempDir()
	p.mount("app", flags, "/flags")
	p.run()
	probe := async(func() error {
		_, err := n.Output(ctx(t), p.ids["app"], "sh", "-c", "touch /flags/begun; until [ -e /flags/end ]; do sleep 0.05; done; touch /ended")
		return err
	})
	eventually(t, func() error { return unless(sizeOf(flags+"/begun") == 0, "the probe has not begun") })
	dir := t.TempDir()
	saved := async(func() error { return p.tryCheckpoint(dir) })
	requireWaiting(t, saved)
	writeFile(t, flags+"/end", "")
	require.NoError(t, errors.Join(<-probe, <-saved))
	p.clone().restore(dir).sh("app", "test -e /ended")
}

func TestCheckpointsPerNodeAreBounded(t *testing.T) {
	serveWith(t, "--max-parallel-checkpoints", "1")
	first, second := newPod(t, "app").run(), idlePod(t).run()
	held := first.holdCheckpoint("app")
	dir := t.TempDir()
	waiting := async(func() error { return second.tryCheckpoint(dir) })
	requireWaiting(t, waiting)
	second.requireRunning()
	requireEmpty(t, dir)
	require.NoError(t, errors.Join(held.finish(), <-waiting))
}
