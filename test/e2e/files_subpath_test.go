//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// mountBySubPath binds a name in the emptyDir "work" as kubelet does before it creates the container, which gets it at /NAME.
func (p *pod) mountBySubPath(container, name string) {
	work := p.volume("empty-dir", "work")
	bind := filepath.Join(work, "../../../volume-subpaths/work", container, fmt.Sprint(len(p.container(container).GetMounts())))
	if _, err := os.Lstat(work + "/" + name); err != nil {
		require.NoError(p.t, os.MkdirAll(work+"/"+name, 0o777))
	}
	info, err := os.Stat(work + "/" + name)
	require.NoError(p.t, err)
	if info.IsDir() {
		require.NoError(p.t, os.MkdirAll(bind, 0o750))
	} else {
		writeFile(p.t, bind, "")
	}
	require.NoError(p.t, unix.Mount(work+"/"+name, bind, "", unix.MS_BIND, ""))
	p.t.Cleanup(func() { require.NoError(p.t, unix.Unmount(bind, unix.MNT_DETACH)) })
	p.mount(container, bind, "/"+name)
}

// subPathPod describes a pod after its init container, which has written text to the files that "a" and "b" mount.
func subPathPod(t *testing.T, like *pod, text string) *pod {
	p := like.cloneFor(t)
	work := p.volume("empty-dir", "work")
	mountTmpfs(t, work, "mode=777")
	for _, name := range []string{"conf/app.ini", "data/seed", "later.ini"} {
		writeFile(t, work+"/"+name, text)
	}
	p.mountBySubPath("a", "conf/app.ini")
	p.mountBySubPath("a", "data")
	p.mountBySubPath("a", "made-by-kubelet")
	// kubelet has bound it this early if an earlier round of starts failed.
	p.mountBySubPath("b", "later.ini")
	return p
}

func TestFilesMountedBySubPath(t *testing.T) {
	config := allowWarmStarts(t)
	bare := newPod(t, "a", "b")
	source := subPathPod(t, bare, "the source's init").run()
	source.eval("a", `
kept = open('/conf/app.ini', 'w'); kept.write('saved'); kept.flush()
for path in ('/data/seed', '/data/saved-1', '/made-by-kubelet/saved-2'): open(path, 'w').write('saved')`)
	source.eval("b", "kept = open('/later.ini', 'w'); kept.write('saved'); kept.flush()")
	for _, name := range []string{"good", "broken"} {
		mustRun(t, node.Binary(), "checkpoint", source.id, "--name", name, config)
	}
	source.remove()
	forge(t, storeDir+"/default/broken", "containers/0/checkpoint/fs-1.img", []byte("nonsense"))

	const readAll = "open('/conf/app.ini').read(), open('/data/seed').read(), sorted(os.listdir('/data')), os.listdir('/made-by-kubelet')"
	requireWarm := func(clone *pod) {
		require.True(clone.t, clone.isRestored("a") && clone.isRestored("b"))
		clone.expect("a", readAll, "('saved', 'saved', ['saved-1', 'seed'], ['saved-2'])")
		clone.expect("b", "kept.write(' and more'); kept.flush(); open('/later.ini').read()", "saved and more")
		require.Equal(clone.t, "saved and more", readFile(clone.t, clone.volume("empty-dir", "work")+"/later.ini"))
	}

	t.Run("warm", func(t *testing.T) {
		requireWarm(subPathPod(t, bare, "the clone's init").annotate("restore-from", "good").run())
	})
	t.Run("falls back", func(t *testing.T) {
		clone := subPathPod(t, bare, "init").annotate("restore-from", "broken").run()
		clone.requireCold("a", "CRIU")
		clone.expect("a", readAll, "('init', 'init', ['seed'], [])")
		clone.expect("b", "open('/later.ini').read()", "init")
	})
	t.Run("undone by the daemon", func(t *testing.T) {
		clone := subPathPod(t, bare, "init").annotate("restore-from", "good", "on-restore-failure", "fail")
		require.NoError(t, clone.runSandbox())
		at := pauseAt(t, clone.volume("empty-dir", "work"), "saved-?", 2)
		start := async(func() error { return clone.runContainer(clone.container("a")) })
		<-at.reached
		killRunningWrapper(t)
		require.Error(t, <-start)
		at.release()
		require.Equal(t, "init", readFile(t, clone.container("a").GetMounts()[0].GetHostPath()))
		eventually(t, func() error { return clone.syncOnce(ctx(t)) })
		requireWarm(clone)
	})
	t.Run("a directory in the place of a saved file", func(t *testing.T) {
		clone := bare.cloneFor(t).annotate("restore-from", "good")
		for _, name := range []string{"conf/app.ini", "data", "made-by-kubelet"} {
			clone.mountBySubPath("a", name)
		}
		clone.mountBySubPath("b", "later.ini")
		clone.run().requireCold("a", "is mounted by subPath")
		clone.expect("a", "os.listdir('/conf/app.ini'), os.listdir('/data')", "([], [])")
	})
}
