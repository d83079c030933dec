package reopen

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/mnt"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/compat"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/internal/thread"
)

// turnSymlinksOff has CRIU mount each volume with nosymfollow, and each tmpfs, whose content Arm cannot see.
// The kernel gave CRIU the saved paths, so they have no symlinks. Only those that kubelet wrote are needed.
func (g *Guard) turnSymlinksOff(saved []*mnt.MntEntry) error {
	visible, err := compat.VisibleMounts(saved)
	if err != nil {
		return err
	}
	g.points = map[string]bool{}
	for _, m := range visible {
		requested := g.table[m.GetMountpoint()]
		turnsOff := requested.Type == "tmpfs"
		if mounts.IsBind(requested) {
			// CRIU sets no flags, not even "ro", on a mount that it takes for a bind of an earlier one with the same flags.
			// It tells such mounts by their file system's options, for which a volume has no other use.
			m.Options = new(fmt.Sprintf("mount=%d,%s", m.GetMntId(), m.GetOptions()))
			source, err := os.Stat(requested.Source)
			if err != nil {
				return err
			}
			turnsOff = source.IsDir() && !mounts.IsProjected(requested)
		} else if !turnsOff {
			continue
		}
		g.points[m.GetMountpoint()] = turnsOff && m.GetFlags()&unix.MS_NOSYMFOLLOW == 0
		if turnsOff {
			m.Flags = new(m.GetFlags() | unix.MS_NOSYMFOLLOW)
		}
	}
	return nil
}

// volume is a mount of the restored container.
type volume struct {
	point string
	// top is a descriptor of its root.
	top int
	// device is its file system's.
	device uint64
}

// volumes has them by their mounts' IDs.
type volumes map[uint64]volume

func (all volumes) close() {
	for _, v := range all {
		_ = unix.Close(v.top)
	}
}

// turnSymlinksOn takes nosymfollow off the mounts of the container that has the process pid, and adds them to opened.
func (g *Guard) turnSymlinksOn(pid int, opened volumes) error {
	proc, err := os.OpenRoot("/proc")
	if err != nil {
		return err
	}
	defer proc.Close()
	return thread.Run(func() error {
		if err := mounts.Enter(pid); err != nil {
			return err
		}
		table, err := proc.Open("thread-self/mountinfo")
		if err != nil {
			return err
		}
		defer table.Close()
		infos, err := mountinfo.GetMountsFromReader(table, nil)
		if err != nil {
			return err
		}
		descriptors, err := proc.Open("thread-self/fd")
		if err != nil {
			return err
		}
		defer descriptors.Close()
		root, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(root)
		for point, isOff := range g.points {
			info, err := opened.add(root, point, infos)
			if err == nil && isOff {
				err = followSymlinks(descriptors, opened[uint64(info.ID)].top, info)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// add opens the mount at a point. A container can move a mount that lies in a volume, by renaming a directory above it.
func (all volumes) add(root int, point string, infos []*mountinfo.Info) (*mountinfo.Info, error) {
	top, err := reach(root, path.Join(".", point))
	if err != nil {
		return nil, refuse(point, fmt.Errorf("%w: %w", errMoved, err))
	}
	var stat unix.Statx_t
	err = unix.Statx(top, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &stat)
	i := slices.IndexFunc(infos, func(info *mountinfo.Info) bool { return uint64(info.ID) == stat.Mnt_id })
	_, isRepeated := all[stat.Mnt_id]
	if err != nil || i < 0 || isRepeated || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 {
		return nil, errors.Join(refuse(point, errMoved), err, unix.Close(top))
	}
	all[stat.Mnt_id] = volume{point: point, top: top, device: unix.Mkdev(uint32(infos[i].Major), uint32(infos[i].Minor))}
	return infos[i], nil
}

// keptFlags are those that a remount would clear. It keeps the flags for access times by itself.
var keptFlags = map[string]uintptr{"ro": unix.MS_RDONLY, "nosuid": unix.MS_NOSUID, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC}

// followSymlinks names the mount by its link among descriptors. Root may not enter the volume itself if an NFS server squashes it.
func followSymlinks(descriptors *os.File, top int, info *mountinfo.Info) error {
	options := strings.Split(info.Options, ",")
	if !slices.Contains(options, "nosymfollow") {
		return fmt.Errorf("CRIU mounted %q without nosymfollow; run `cri-shim doctor`", info.Mountpoint)
	}
	flags := uintptr(unix.MS_REMOUNT | unix.MS_BIND)
	for _, option := range options {
		flags |= keptFlags[option]
	}
	err := descriptors.Chdir()
	if err == nil {
		err = unix.Mount("", strconv.Itoa(top), "", flags, "")
	}
	if err != nil {
		return fmt.Errorf("allow symlinks on %q: %w", info.Mountpoint, err)
	}
	return nil
}
