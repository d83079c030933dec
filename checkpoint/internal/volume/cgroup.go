package volume

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fscommon"
	"github.com/opencontainers/cgroups/systemd"
	"golang.org/x/sys/unix"
)

const (
	// spareBytes of the pod's limit are left to the processes that already run in it.
	spareBytes = 2 << 20
	// unlimitedBytes is less than what either version of cgroups reports for no limit.
	unlimitedBytes = math.MaxInt64 / 2
)

// cgroup is the directory of a memory cgroup just below the pod's, which exists while a volume is
// unpacked. The pod keeps the charges when it is removed. Its limit is what the pod has left, so an
// archive that is too large has the kernel kill the process that unpacks it, and no other.
type cgroup string

// memoryFiles names what the two versions of cgroups name differently.
type memoryFiles struct {
	mount, limit, usage, events string
	// statPrefix starts the keys of memory.stat that include the cgroups below.
	statPrefix string
}

func nodeMemoryFiles() memoryFiles {
	if cgroups.IsCgroup2UnifiedMode() {
		return memoryFiles{mount: "/sys/fs/cgroup", limit: "memory.max", usage: "memory.current", events: "memory.events"}
	}
	return memoryFiles{mount: "/sys/fs/cgroup/memory", limit: "memory.limit_in_bytes", usage: "memory.usage_in_bytes", events: "memory.oom_control", statPrefix: "total_"}
}

// Pod is what places a pod among the node's cgroups.
type Pod struct {
	SandboxID string
	// CgroupsPath is from the OCI spec of one of its containers.
	CgroupsPath string
	IsSystemd   bool
}

// CgroupFor returns the cgroup in which to unpack into dir. It is empty if the
// volume is not in memory, or the pod has no memory cgroup.
func CgroupFor(dir string, pod Pod) (string, error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil || disk.Type != unix.TMPFS_MAGIC {
		return "", err
	}
	parent := filepath.Dir(pod.CgroupsPath)
	if pod.IsSystemd {
		slice, _, _ := strings.Cut(pod.CgroupsPath, ":")
		expanded, err := systemd.ExpandSlice(cmp.Or(slice, "system.slice"))
		if err != nil {
			return "", err
		}
		parent = expanded
	}
	files := nodeMemoryFiles()
	podDir := filepath.Join(files.mount, parent)
	_, err := os.Stat(filepath.Join(podDir, files.limit))
	if !filepath.IsAbs(parent) || errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	// Pods that were given no cgroup parent share one. With the whole ID, monitors would take this for a container.
	return filepath.Join(podDir, fmt.Sprintf("cri-shim-unpack-%.12s", pod.SandboxID)), err
}

// create returns the limit that it has set, or unlimitedBytes.
func (c cgroup) create() (limit int64, err error) {
	limit, err = c.podHeadroom()
	if err != nil {
		return 0, err
	}
	if err := os.Mkdir(string(c), 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return 0, err
	}
	if limit == unlimitedBytes {
		return limit, nil
	}
	return limit, cgroups.WriteFile(string(c), nodeMemoryFiles().limit, strconv.FormatInt(limit, 10))
}

// podHeadroom counts the pod's page cache as free, since the kernel can drop it.
func (c cgroup) podHeadroom() (int64, error) {
	files := nodeMemoryFiles()
	pod := filepath.Dir(string(c))
	limit, err := fscommon.GetCgroupParamUint(pod, files.limit)
	if err != nil || limit >= unlimitedBytes {
		return unlimitedBytes, err
	}
	usage, usageErr := fscommon.GetCgroupParamUint(pod, files.usage)
	active, activeErr := fscommon.GetValueByKey(pod, "memory.stat", files.statPrefix+"active_file")
	inactive, inactiveErr := fscommon.GetValueByKey(pod, "memory.stat", files.statPrefix+"inactive_file")
	used := usage - min(usage, active+inactive)
	return max(0, int64(limit)-int64(used)-spareBytes), errors.Join(usageErr, activeErr, inactiveErr)
}

func (c cgroup) add(pid int) error { return cgroups.WriteCgroupProc(string(c), pid) }

func (c cgroup) hadOOMKill() bool {
	kills, _ := fscommon.GetValueByKey(string(c), nodeMemoryFiles().events, "oom_kill")
	return kills > 0
}

// remove needs no check: an empty cgroup does no harm, and goes with the pod's.
func (c cgroup) remove() { _ = unix.Rmdir(string(c)) }
