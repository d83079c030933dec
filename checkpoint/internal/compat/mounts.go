package compat

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/mnt"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
)

var restrictions = map[string]uint32{
	"ro": unix.MS_RDONLY, "rro": unix.MS_RDONLY, "nosuid": unix.MS_NOSUID, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC,
}

// checkMounts compares the mount table in CRIU's images with the spec. CRIU rebuilds
// that table, flags included, and takes only the sources of binds from the spec.
func checkMounts(saved []*mnt.MntEntry, spec *specs.Spec, table mounts.Table) error {
	// A later mount at the same place covers an earlier one.
	top := map[string]*mnt.MntEntry{}
	for _, m := range saved {
		if err := checkSavedMount(m, spec, table); err != nil {
			return err
		}
		if under := top[m.GetMountpoint()]; under == nil || under.GetParentMntId() != m.GetMntId() {
			top[m.GetMountpoint()] = m
		}
	}
	for _, point := range slices.Sorted(maps.Keys(table)) {
		if top[point] == nil {
			return mismatch("the checkpoint lacks the requested mount %q", point)
		}
	}
	if root := top["/"]; root == nil || spec.Root.Readonly && root.GetFlags()&unix.MS_RDONLY == 0 {
		return mismatch("the root file system was not saved read-only")
	}
	return checkHidden(top, spec)
}

func checkSavedMount(m *mnt.MntEntry, spec *specs.Spec, table mounts.Table) error {
	point, key := m.GetMountpoint(), m.GetExtKey()
	if m.GetExtMount() { // An older spelling of the key.
		key = m.GetRoot()
	}
	want, inSpec := table[point]
	parent, _ := table.Locate(path.Dir(point))
	switch {
	case slices.Contains(spec.Linux.MaskedPaths, point) && (key == "/dev/null" || key == "" && fsName(m) == "tmpfs"):
		return nil
	case key != "" && key != point:
		return mismatch("mount %q was saved with the contents of %q", point, key)
	case want.Type == "cgroup" && key == "" && fsName(m) == "tmpfs": // Under cgroup v1 it only holds mount points.
		return nil
	case inSpec && (key != "") == mounts.IsBind(want) && (key != "" || strings.TrimSuffix(fsName(m), "2") == want.Type):
		return checkFlags(m, want)
	case !inSpec && parent.Type == "cgroup": // One per cgroup v1 hierarchy.
		return checkFlags(m, parent)
	case key == "" && (point == "/" || point == "/dev/console" && spec.Process.Terminal || slices.Contains(spec.Linux.ReadonlyPaths, point)):
		return nil
	}
	return mismatch("the request lacks the saved mount %q", point)
}

func fsName(m *mnt.MntEntry) string {
	if mnt.Fstype(m.GetFstype()) == mnt.Fstype_AUTO {
		return m.GetFsname()
	}
	return strings.ToLower(mnt.Fstype(m.GetFstype()).String())
}

func checkFlags(m *mnt.MntEntry, want specs.Mount) error {
	for _, option := range want.Options {
		if flag := restrictions[option]; m.GetFlags()&flag != flag {
			return mismatch("mount %q was saved without %q, which the request sets", m.GetMountpoint(), option)
		}
	}
	return nil
}

// checkHidden finds masked and read-only paths that the images leave open. runc
// skips those that do not exist, which in /proc and /sys depends on the kernel.
func checkHidden(top map[string]*mnt.MntEntry, spec *specs.Spec) error {
	exists := func(name string) bool {
		_, err := os.Lstat(name)
		return err == nil && (strings.HasPrefix(name, "/proc/") || strings.HasPrefix(name, "/sys/"))
	}
	for _, name := range spec.Linux.MaskedPaths {
		if top[name] == nil && exists(name) {
			return mismatch("the masked path %q was saved unmasked", name)
		}
	}
	for _, name := range spec.Linux.ReadonlyPaths {
		if m := top[name]; (m != nil || exists(name)) && m.GetFlags()&unix.MS_RDONLY == 0 {
			return mismatch("the read-only path %q was saved writable", name)
		}
	}
	return nil
}
