package reopen

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
)

// reach opens a path below a directory for inspection only, and follows no symlink. The last part may be one.
func reach(dir int, relative string) (fd int, _ error) {
	if relative == "." {
		return unix.FcntlInt(uintptr(dir), unix.F_DUPFD_CLOEXEC, 0) // It may be a mount of a single file.
	}
	return unix.Openat2(dir, relative, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS})
}

// inspect shows check the file at a path below a directory.
func inspect(dir int, relative string, check func(fd int, stat *unix.Stat_t) error) error {
	fd, err := reach(dir, relative)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	return check(fd, &stat)
}

func isMissing(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }

// nodeView finds a container's files on the node, before the container has its mounts.
type nodeView struct {
	table  mounts.Table
	rootfs string
}

// locate returns the volume or root file system that has a path. It is empty for a mount that CRIU makes, such as /dev.
func (v nodeView) locate(name string) (top, relative string) {
	mount, relative := v.table.Locate(name)
	switch {
	case mounts.IsBind(mount):
		return mount.Source, relative
	case mount.Destination == "":
		return v.rootfs, relative
	}
	return "", relative
}

// resolution is a path without symlinks, and what lay on the way to it.
type resolution struct {
	name string
	// hadVolumeSymlink says that a symlink was on a volume which a pod may change.
	hadVolumeSymlink bool
	// enteredKernelFS says that the way led into /proc or the like, whose links mean something else to CRIU.
	enteredKernelFS bool
}

// resolve follows symlinks as the container would. It takes a tmpfs to have none, as CRIU will follow none there.
func (v nodeView) resolve(name string) (resolution, error) {
	r := &resolver{view: v}
	var err error
	r.name, err = securejoin.SecureJoinVFS("/", name, r)
	if err != nil {
		return resolution{}, refuse(name, fmt.Errorf("cannot be reached: %w", err))
	}
	return r.resolution, nil
}

// resolver is a securejoin.VFS.
type resolver struct {
	view nodeView
	resolution
}

func (r *resolver) Lstat(name string) (fs.FileInfo, error) {
	top, relative := r.view.locate(name)
	if top == "" {
		mount, _ := r.view.table.Locate(name)
		r.enteredKernelFS = r.enteredKernelFS || mount.Type != "tmpfs"
	}
	if top == "" || relative == "." {
		return nil, fs.ErrNotExist // That is taken for anything but a symlink.
	}
	return os.Lstat(path.Join(top, relative))
}

func (r *resolver) Readlink(name string) (string, error) {
	mount, _ := r.view.table.Locate(name)
	r.hadVolumeSymlink = r.hadVolumeSymlink || mounts.IsBind(mount) && !mounts.IsProjected(mount)
	return os.Readlink(path.Join(r.view.locate(name)))
}
