package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	libcgroups "github.com/opencontainers/cgroups"
)

// cgroup is the node's own group in one hierarchy.
type cgroup struct {
	mount *mountinfo.Info
	dir   string
}

type cgroups []cgroup

// findCgroups places the group below our own, to stay within our limits. Under
// cgroup v2 a group with processes can have no children that use controllers,
// so there it goes below the root.
func findCgroups(name string) (cgroups, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return nil, err
	}
	own, err := libcgroups.ParseCgroupFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var groups cgroups
	for _, m := range mounts {
		if !strings.HasPrefix(m.Mountpoint, "/sys/fs/cgroup") {
			continue
		}
		parent := ""
		for option := range strings.SplitSeq(m.VFSOptions, ",") {
			if path, ok := own[option]; ok {
				parent = strings.TrimPrefix(path, m.Root)
			}
		}
		groups = append(groups, cgroup{mount: m, dir: filepath.Join(m.Mountpoint, parent, name)})
	}
	return groups, nil
}

func makeCgroups(name string) (cgroups, error) {
	groups, err := findCgroups(name)
	if err != nil {
		return nil, err
	}
	for _, g := range groups {
		if err := os.Mkdir(g.dir, 0o755); err != nil {
			return groups, err
		}
		if err := g.inheritCpuset(); err != nil {
			return groups, err
		}
	}
	return groups, nil
}

// inheritCpuset fills a new v1 cpuset, which is empty and so takes no process.
func (g cgroup) inheritCpuset() error {
	if g.mount.FSType != "cgroup" {
		return nil
	}
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, err := os.ReadFile(filepath.Join(g.dir, "..", file))
		if errors.Is(err, fs.ErrNotExist) {
			return nil // This is another controller's hierarchy.
		}
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(g.dir, file), value, 0); err != nil {
			return err
		}
	}
	return nil
}

// dirs lists the groups and all below them, children first.
func (groups cgroups) dirs() (dirs []string) {
	for _, g := range groups {
		_ = filepath.WalkDir(g.dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	slices.Reverse(dirs)
	return dirs
}

func (groups cgroups) thaw() {
	for _, dir := range groups.dirs() {
		// Only the freezer's groups have the file.
		_ = os.WriteFile(filepath.Join(dir, "freezer.state"), []byte("THAWED"), 0)
	}
}

// remove retries because the kernel lets go of dead processes a moment late.
func (groups cgroups) remove() (err error) {
	for range 50 {
		err = nil
		for _, dir := range groups.dirs() {
			err = errors.Join(err, os.Remove(dir))
		}
		if err == nil {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	return err
}
