//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/opencontainers/cgroups"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/test/internal/node"
)

func TestPodIsThawedThoughItsJournalEntryIsCutShort(t *testing.T) {
	p := newPod(t, "app").run()
	held := p.holdCheckpoint("app")
	entries, _ := filepath.Glob(node.StateDir + "/journal/checkpoint-*")
	require.Len(t, entries, 1)
	require.ErrorContains(t, n.Shim.Stop(syscall.SIGKILL), "killed")
	require.NoError(t, os.Truncate(entries[0], 20))
	require.Error(t, held.finish())
	require.NoError(t, n.Shim.Start(ctx(t)))

	p.expect("app", "6 * 7", "42")
	requireEmpty(t, held.dir)
	require.Empty(t, leftoverState())
}

// failThaw takes a checkpoint whose thaw fails until unmount is called.
func (p *pod) failThaw() (unmount func()) {
	t := p.t
	container, err := n.InspectContainer(ctx(t), p.ids["app"])
	require.NoError(t, err)
	cgroup, err := runtime.FindCgroup(p.ids["app"], container.Pid)
	require.NoError(t, err)
	control := filepath.Join(string(cgroup), "freezer.state")
	if cgroups.IsCgroup2UnifiedMode() {
		control = filepath.Join(string(cgroup), "cgroup.freeze")
	}

	held := p.holdCheckpoint("app")
	require.NoError(t, unix.Mount(control, control, "", unix.MS_BIND, ""))
	unmount = sync.OnceFunc(func() { require.NoError(t, unix.Unmount(control, unix.MNT_DETACH)) })
	t.Cleanup(unmount)
	require.NoError(t, unix.Mount("", control, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	require.Error(t, held.finish())
	require.Contains(t, n.Shim.Tail(3), "its pod may be frozen; retrying")
	return unmount
}

func TestThawThatFailsIsRetried(t *testing.T) {
	p := newPod(t, "app").run()
	unmount := p.failThaw()
	unmount()
	p.expect("app", "6 * 7", "42")
	eventually(t, func() error { return unless(len(leftoverState()) == 0, "left: %v", leftoverState()) })
}

func TestVolumeModeIsThatOfTheFrozenInstant(t *testing.T) {
	source := newPod(t, "app")
	volume := source.volume("empty-dir", "work")
	source.mount("app", volume, "/work")
	source.run()
	dir := t.TempDir()
	mountTmpfs(t, dir, "mode=700")
	atDump := pauseAt(t, dir, "inventory.img", 1)
	saved := async(func() error { return source.tryCheckpoint(dir) })
	<-atDump.reached
	// The volumes are archived while CRIU runs. This change stands for one that the pod, or its stop, makes just after the thaw.
	eventually(t, func() error {
		return unless(sizeOf(dir+"/volumes/0.tar") > 0 && sizeOf(dir+"/volumes/1.tar") > 0, "it is not archived")
	})
	require.NoError(t, os.Chmod(volume, 0o700))
	atDump.release()
	require.NoError(t, <-saved)

	require.Equal(t, "777", source.clone().restore(dir).sh("app", "stat -c %a /work"))
}
