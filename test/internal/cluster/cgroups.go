package cluster

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroup is a node's group in one hierarchy, and how the node mounts that hierarchy.
type cgroup struct {
	Mountpoint string
	FSType     string
	Options    string
	dir        string
}

type cgroups []cgroup

// createCgroups makes a group in each hierarchy, below the one that isolate removes at its end.
func createCgroups(name string) (cgroups, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return nil, err
	}
	var groups cgroups
	for _, mount := range mounts {
		if !strings.HasPrefix(mount.Mountpoint, cgroupRoot) {
			continue
		}
		options := slices.DeleteFunc(strings.Split(mount.VFSOptions, ","), func(option string) bool {
			return option == "clone_children" || strings.HasPrefix(option, "release_agent=")
		})
		group := cgroup{
			Mountpoint: mount.Mountpoint,
			FSType:     mount.FSType,
			Options:    strings.Join(options, ","),
			dir:        filepath.Join(mount.Mountpoint, name),
		}
		if err := group.create(); err != nil {
			return nil, err
		}
		groups = append(groups, group)
	}
	return groups, nil
}

func (g cgroup) create() error {
	if err := os.Mkdir(g.dir, 0o755); err != nil {
		return err
	}
	switch {
	case g.Mountpoint == cgroupRoot:
		// Under cgroup v2 a group has only the controllers that its parent hands down.
		return runScript(context.Background(), "enable cgroup controllers",
			`cd `+cgroupRoot+`; for name in $(cat cgroup.controllers); do echo "+$name" >cgroup.subtree_control; done`)
	case slices.Contains(strings.Split(g.Options, ","), "cpuset"):
		// A new v1 cpuset is empty, and so takes no process.
		return runScript(context.Background(), "fill the cpuset",
			`cd `+g.dir+`; cat ../cpuset.cpus >cpuset.cpus; cat ../cpuset.mems >cpuset.mems`)
	}
	return nil
}

func (groups cgroups) add(pid int) error {
	for _, g := range groups {
		if err := os.WriteFile(filepath.Join(g.dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0); err != nil {
			return err
		}
	}
	return nil
}

// dirs lists the groups and all below them, children first.
func (groups cgroups) dirs() []string {
	var dirs []string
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
func (groups cgroups) remove() error {
	return await(context.Background(), func(context.Context) error {
		var err error
		for _, dir := range groups.dirs() {
			err = errors.Join(err, os.Remove(dir))
		}
		return err
	})
}
