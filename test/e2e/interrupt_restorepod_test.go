//go:build e2e

package e2e

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/server"
	"github.com/cri-shim/cri-shim/test/internal/node"
)

func TestFailedRestorePodLeavesNoSandbox(t *testing.T) {
	mountTmpfs(t, plansDir, "mode=700")
	source := idlePod(t)
	source.add("second", "busybox", "sleep", "1000")
	dir := source.run().checkpoint()
	// The call still needs containerd at the first of these, and has only its plans to write at the last.
	for _, c := range []struct {
		name, file string
		count      int
		how        interruption
	}{
		{name: "kill containerd at the first container", file: "fs-1.img", count: 1, how: func(t *testing.T, _, release func()) {
			require.ErrorContains(t, n.Containerd.Stop(syscall.SIGKILL), "killed")
			release()
			eventually(t, func() error { return unless(strings.Contains(n.Shim.Tail(2), "RestorePod failed"), "it goes on") })
			require.NoError(t, n.Containerd.Start(ctx(t)))
			eventually(t, func() error { return n.Shim.Ready(ctx(t)) })
		}},
		{name: "cancel at the second container", file: "fs-1.img", count: 2, how: cancelCall},
		{name: "kill cri-shim at the second container", file: "fs-1.img", count: 2, how: killDaemon(n.Shim)},
		{name: "kill cri-shim at the last plan", file: "pod.json*", count: 1, how: killDaemon(n.Shim)},
	} {
		t.Run(c.name, func(t *testing.T) {
			clone := source.cloneFor(t)
			call, cancel := context.WithCancel(ctx(t))
			defer cancel()
			at := pauseAt(t, plansDir, c.file, c.count)
			result := async(func() error {
				_, err := n.RestorePod(call, clone.restoreRequest(dir))
				return err
			})
			<-at.reached
			require.Len(t, clone.sandboxes(), 1)
			c.how(t, cancel, at.release)
			require.Error(t, <-result)
			eventually(t, func() error {
				return unless(len(clone.sandboxes())+len(leftoverState()) == 0, "left: %v %v", clone.sandboxes(), leftoverState())
			})
		})
	}
}

func TestRestorePodPastItsDeadlineLeavesNoSandbox(t *testing.T) {
	mountTmpfs(t, plansDir, "mode=700")
	source := idlePod(t).run()
	dir := source.checkpoint()
	clone := source.clone()
	call, cancel := context.WithTimeout(ctx(t), node.WaitTimeout()/6)
	defer cancel()
	at := pauseAt(t, plansDir, "fs-1.img", 1)
	_, err := n.RestorePod(call, clone.restoreRequest(dir))
	refused(t, err, codes.DeadlineExceeded)
	require.Len(t, at.reached, 1)
	require.Len(t, clone.sandboxes(), 1)
	at.release()
	eventually(t, func() error {
		return unless(len(clone.sandboxes())+len(leftoverState()) == 0, "left: %v %v", clone.sandboxes(), leftoverState())
	})
}

func TestInterruptedStartOfARestoredPodLeavesNoProcessOrMount(t *testing.T) {
	mountTmpfs(t, plansDir, "mode=700")
	source := newPod(t, "app").run()
	dir := source.checkpoint()
	source.remove()
	clone := source.clone().prepare(dir)
	at := pauseAt(t, plansDir, "fs-1.img", 1)
	result := async(func() error { return clone.tryStart("app") })
	<-at.reached
	killRunningWrapper(t)
	// CRIU is still held, and holds the container's pipes, so it is the undo that must end it.
	require.Error(t, <-result)
	left, _ := command(t, "sh", "-c", `grep -sl "$0" /proc/[0-9]*/cgroup`, clone.ids["app"])
	require.Empty(t, left)
	clone.remove()
	require.NotContains(t, readFile(t, "/proc/self/mountinfo"), clone.ids["app"])
	require.Empty(t, leftoverState())
}

func TestDaemonServesWhileContainerdHangsDuringRecovery(t *testing.T) {
	mountTmpfs(t, plansDir, "mode=700")
	source := idlePod(t).run()
	dir := source.checkpoint()
	clone := source.clone()
	at := pauseAt(t, plansDir, "fs-1.img", 1)
	result := async(func() error { return clone.tryPrepare(dir) })
	<-at.reached
	require.ErrorContains(t, n.Shim.Stop(syscall.SIGKILL), "killed")
	at.release()
	require.Error(t, <-result)

	require.NoError(t, syscall.Kill(n.Containerd.Pid(), syscall.SIGSTOP))
	logged := len(n.Shim.Log())
	require.NoError(t, n.Shim.Launch())
	served := node.Await(ctx(t), func(ctx context.Context) error { return server.CheckHealth(ctx, n.Client) })
	sinceStart := n.Shim.Log()[logged:]
	require.NoError(t, errors.Join(served, syscall.Kill(n.Containerd.Pid(), syscall.SIGCONT)))
	require.NotContains(t, sinceStart, "could not remove", "it served only after giving up on containerd")
	eventually(t, func() error { return unless(len(clone.sandboxes()) == 0, "the pod is still there") })
}
