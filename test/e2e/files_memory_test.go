//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fscommon"
	"github.com/opencontainers/cgroups/systemd"
	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// memoryCgroup is the directory of the pod's own cgroup, above its containers'.
func (p *pod) memoryCgroup() string {
	parent := p.config.GetLinux().GetCgroupParent()
	if strings.HasSuffix(parent, ".slice") {
		expanded, err := systemd.ExpandSlice(parent)
		require.NoError(p.t, err)
		parent = expanded
	}
	if cgroups.IsCgroup2UnifiedMode() {
		return filepath.Join("/sys/fs/cgroup", parent)
	}
	return filepath.Join("/sys/fs/cgroup/memory", parent)
}

// limitMemory does what kubelet does for a pod whose containers all have limits. The sandbox must exist.
func (p *pod) limitMemory(mebibytes int) {
	file := "memory.limit_in_bytes"
	if cgroups.IsCgroup2UnifiedMode() {
		file = "memory.max"
	}
	if slice := p.config.GetLinux().GetCgroupParent(); strings.HasSuffix(slice, ".slice") {
		mustRun(p.t, "systemctl", "set-property", "--runtime", slice, fmt.Sprintf("MemoryMax=%dM", mebibytes))
		return
	}
	require.NoError(p.t, cgroups.WriteFile(p.memoryCgroup(), file, strconv.Itoa(mebibytes<<20)))
}

// requireChargedForFiles checks what the pod pays for files in memory. The kernel updates that figure lazily.
func (p *pod) requireChargedForFiles(mebibytes int) {
	p.t.Helper()
	key := "total_shmem"
	if cgroups.IsCgroup2UnifiedMode() {
		key = "shmem"
	}
	eventually(p.t, func() error {
		charged, err := fscommon.GetValueByKey(p.memoryCgroup(), "memory.stat", key)
		require.NoError(p.t, err)
		return unless(int(charged>>20) >= mebibytes-1 && int(charged>>20) <= mebibytes+1, "the pod is charged %d bytes for files, not %d MiB", charged, mebibytes)
	})
	left, err := filepath.Glob(p.memoryCgroup() + "/cri-shim-*")
	require.NoError(p.t, err)
	require.Empty(p.t, left)
}

func TestFilesInMemoryAreChargedToThePod(t *testing.T) {
	config := allowWarmStarts(t)
	source := newPod(t, "a", "b")
	source.mount("b", source.volume("empty-dir", "work"), "/work")
	mountTmpfs(t, source.volume("empty-dir", "work"), "mode=777")
	source.run().eval("a", "kept = open('/dev/shm/saved', 'wb').write(bytes(8 << 20))")
	source.eval("b", "kept = open('/work/saved', 'wb').write(bytes(96 << 20))")
	for _, name := range []string{"good", "broken"} {
		mustRun(t, node.Binary(), "checkpoint", source.id, "--name", name, config)
	}
	source.remove()
	forge(t, storeDir+"/default/broken", "containers/1/checkpoint/fs-1.img", []byte("nonsense"))

	start := func(t *testing.T, checkpoint string, limit, initMebibytes int) *pod {
		clone := source.cloneFor(t).annotate("restore-from", checkpoint)
		mountTmpfs(t, clone.volume("empty-dir", "work"), "mode=777")
		require.NoError(t, clone.runSandbox())
		clone.limitMemory(limit)
		init := node.ContainerConfig("init", "python", "python3", "-c", fmt.Sprintf("open('/work/saved', 'wb').write(b'i' * (%d << 20))", initMebibytes))
		init.Mounts = clone.container("b").GetMounts()
		require.NoError(t, clone.runContainer(init))
		require.Zero(t, clone.awaitExit("init"))
		for _, c := range clone.containers {
			require.NoError(t, clone.runContainer(c))
		}
		clone.await("b", "True")
		return clone
	}
	const readSaved = "os.path.getsize('/work/saved') >> 20, open('/work/saved').read(1)"

	t.Run("warm, with no room for both the init container's file and the saved one", func(t *testing.T) {
		clone := start(t, "good", 170, 72)
		require.True(t, clone.isRestored("b"))
		clone.expect("b", readSaved, `(96, '\x00')`)
		clone.requireChargedForFiles(8 + 96)
	})
	t.Run("put back by the undo", func(t *testing.T) {
		clone := start(t, "broken", 256, 16)
		clone.requireCold("b", "CRIU")
		clone.expect("b", readSaved, "(16, 'i')")
		clone.requireChargedForFiles(8 + 16)
	})
	t.Run("over the limit", func(t *testing.T) {
		// Of all the pod's processes, the kernel would choose this one first.
		source.container("a").Linux.Resources.OomScoreAdj = 1000
		clone := start(t, "good", 80, 4)
		clone.requireCold("b", "the pod's memory limit")
		clone.expect("b", readSaved, "(4, 'i')")
		require.True(t, clone.isRestored("a"))
		require.Equal(t, cri.PodSandboxState_SANDBOX_READY, clone.status().GetState())
		clone.requireChargedForFiles(8 + 4)
	})
}

// sparseStores maps a file of 1 TiB with a few bytes at each end, wherever a pod can write.
const sparseStores = `
paths = ['/tmp/store', '/disk/store', '/memory/store', '/dev/shm/store']
kept = []
for path in paths:
    fd = os.open(path, os.O_RDWR | os.O_CREAT)
    os.ftruncate(fd, 1 << 40)
    os.pwrite(fd, b'head', 0)
    kept.append(mmap.mmap(fd, 4096, offset=(1 << 40) - 8192))
    kept[-1][:4] = b'tail'
def is_whole(path):
    fd = os.open(path, os.O_RDONLY)
    parts = [os.pread(fd, 4, offset) for offset in (0, 1 << 30, (1 << 40) - 8192)]
    return parts == [b'head', bytes(4), b'tail'] and os.fstat(fd).st_size == 1 << 40 and os.fstat(fd).st_blocks < 20000`

func TestFilesWithHolesKeepThem(t *testing.T) {
	config := allowWarmStarts(t)
	source := newPod(t, "app")
	for _, name := range []string{"disk", "memory"} {
		source.mount("app", source.volume("empty-dir", name), "/"+name)
	}
	mountTmpfs(t, source.volume("empty-dir", "memory"), "mode=777,size=16m")
	source.run().eval("app", sparseStores)
	for _, name := range []string{"good", "broken"} {
		mustRun(t, node.Binary(), "checkpoint", source.id, "--name", name, config)
	}
	source.remove()
	for _, archive := range []string{layerFile, "volumes/0.tar", "volumes/1.tar", "volumes/2.tar"} {
		size := sizeOf(storeDir + "/default/good/" + archive)
		require.Positive(t, size, archive)
		require.Less(t, size, int64(8<<20), archive)
	}
	forge(t, storeDir+"/default/broken", "containers/0/checkpoint/fs-1.img", []byte("nonsense"))

	start := func(checkpoint string) *pod {
		clone := source.clone().annotate("restore-from", checkpoint)
		mountTmpfs(t, clone.volume("empty-dir", "memory"), "mode=777,size=16m")
		// These go into the backup.
		for _, name := range []string{"disk", "memory"} {
			writeFile(t, clone.volume("empty-dir", name)+"/store", "init")
			require.NoError(t, os.Truncate(clone.volume("empty-dir", name)+"/store", 1<<39))
		}
		return clone.run()
	}
	start("good").expect("app", "[is_whole(path) and view[:4] == b'tail' for path, view in zip(paths, kept)]", "[True, True, True, True]")

	cold := start("broken")
	cold.requireCold("app", "CRIU")
	for _, path := range []string{"/disk/store", "/memory/store"} {
		cold.eval("app", "f = open(%q); stat = os.fstat(f.fileno())", path)
		cold.expect("app", "f.read(4), stat.st_size == 1 << 39, stat.st_blocks < 20000", "('init', True, True)")
	}
}
