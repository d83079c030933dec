package reopen

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
)

// checkWatched checks a watch. The kernel tells only its inode, so one on a volume's file system must be that of a saved path.
func (v *verifier) checkWatched(user Credentials, inode holdings.Inode) error {
	if len(v.watched) == 0 || slices.Contains(v.watchedByHandle, images.WatchedFile{Device: inode.Device, Inode: inode.Number}) {
		return nil
	}
	if v.watchable == nil {
		v.findWatchable()
	}
	name, isSaved := v.watchable[inode]
	if !isSaved {
		return v.checkUnsavedWatch(inode)
	}
	on, relative := v.locate(name)
	return inspect(on.top, relative, func(fd int, stat *unix.Stat_t) error {
		if stat.Ino != inode.Number {
			return refuse(name, errMoved)
		}
		return v.checkAccess(user, heldFile{savedName: savedName{name: name}, on: on, fd: fd}, unix.R_OK)
	})
}

func (v *verifier) findWatchable() {
	v.watchable = map[holdings.Inode]string{}
	for _, name := range v.watched {
		on, relative := v.locate(name)
		// If it is gone, its watch is not accepted.
		_ = inspect(on.top, relative, func(_ int, stat *unix.Stat_t) error {
			v.watchable[holdings.Inode{Device: on.device, Number: stat.Ino}] = name
			return nil
		})
	}
}

// checkUnsavedWatch accepts a watch on the container's own file systems.
func (v *verifier) checkUnsavedWatch(inode holdings.Inode) error {
	for _, on := range v.volumes {
		if on.device == inode.Device && v.isOnVolume(on.point) {
			return refuse(v.watched[0], fmt.Errorf("or another that has a watch %w", errMoved))
		}
	}
	return nil
}

// locate returns the volume that has a path, and the path relative to it.
func (v *verifier) locate(name string) (volume, string) {
	_, relative := v.table.Locate(name)
	found := volume{top: -1}
	for _, on := range v.volumes {
		if strings.HasPrefix(name+"/", on.point+"/") && len(on.point) > len(found.point) {
			found = on
		}
	}
	return found, relative
}
