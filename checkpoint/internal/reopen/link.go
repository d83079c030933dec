package reopen

import (
	"errors"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/podstate"
)

// Link makes a hard link, given a directory on the node and two paths below it. It follows no symlink, and one of
// the container's users must be able to reach the file, and to write to the link's directory.
// A kind other than zero is what the file must be. If that user may remove it, an old socket gives way: an init container or an interrupted restore may have left one.
func (g *Guard) Link(dir, oldName, newName string, kind uint32) error {
	top, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open %s: %w", dir, err)
	}
	defer unix.Close(top)
	err = withActor(func(a actor) error {
		return a.asAnyOf(g.users, func(user Credentials) error {
			return inspect(top, oldName, func(file int, stat *unix.Stat_t) error {
				if kind != 0 && stat.Mode&unix.S_IFMT != kind {
					return refuse(oldName, errOtherKind)
				}
				return inspect(top, path.Dir(newName), func(parent int, _ *unix.Stat_t) error {
					return a.link(user, file, stat, parent, path.Base(newName))
				})
			})
		})
	})
	switch {
	case errors.Is(err, unix.EACCES):
		return refuse(oldName, fmt.Errorf("or its link %q is now in a directory that the container may not use", newName))
	case errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR):
		return refuse(oldName, fmt.Errorf("or its link %q %w", newName, errSymlink))
	case err != nil && podstate.CauseOf(err) != podstate.ByPod:
		return podstate.WithCause(podstate.ByUnknown, err)
	}
	return err
}

// link is called on a thread that has assumed user.
func (a actor) link(user Credentials, file int, stat *unix.Stat_t, parent int, name string) error {
	if err := user.mayAccess(parent, unix.W_OK|unix.X_OK); err != nil {
		return err
	}
	var found unix.Stat_t
	if unix.Fstatat(parent, name, &found, unix.AT_SYMLINK_NOFOLLOW) == nil {
		if found.Dev == stat.Dev && found.Ino == stat.Ino {
			return nil // An interrupted try has made it.
		}
		if found.Mode&unix.S_IFMT == unix.S_IFSOCK {
			_ = unix.Unlinkat(parent, name, 0) // If it stays, Linkat says so.
		}
	}
	// The kernel would let only the file's owner link it, and the program need not be that.
	if err := a.own.assume(); err != nil {
		return err
	}
	return unix.Linkat(file, "", parent, name, unix.AT_EMPTY_PATH)
}
