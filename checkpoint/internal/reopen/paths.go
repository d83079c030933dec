package reopen

import (
	"errors"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
)

// CheckPaths makes Arm's check of the chosen paths on volumes, so that a restore can be refused before it has begun.
func (g *Guard) CheckPaths(isChosen func(name string) bool) error {
	return withActor(func(a actor) error { return g.checkPaths(a, nodeView{table: g.table}, isChosen) })
}

func (g *Guard) checkPaths(a actor, view nodeView, isChosen func(name string) bool) error {
	checked := map[images.Path]bool{}
	for _, saved := range g.paths {
		if checked[saved] || !isChosen(saved.Name) {
			continue
		}
		checked[saved] = true
		check := checkExisting
		if saved.IsDeleted {
			check = checkMadeAnew
		}
		if err := g.checkPath(a, view, saved, check); err != nil {
			return err
		}
	}
	return nil
}

// pathCheck looks at a saved path, which is relative to the directory top, on a thread that has assumed user.
type pathCheck func(user Credentials, top int, relative string, saved images.Path) error

// checkPath leaves a missing file for CRIU to report.
func (g *Guard) checkPath(a actor, view nodeView, saved images.Path, check pathCheck) error {
	dir, relative := view.locate(saved.Name)
	mount, _ := g.table.Locate(saved.Name)
	if dir == "" || mounts.IsProjected(mount) {
		return nil
	}
	top, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open %s: %w", dir, err)
	}
	defer unix.Close(top)
	try := func(user Credentials) error { return check(user, top, relative, saved) }
	if mounts.IsBind(mount) {
		err = a.asAnyOf(g.users, try)
	} else {
		err = try(a.own) // The root file system has only what was saved with the processes.
	}
	switch {
	case err == nil || isMissing(err):
		return nil
	case errors.Is(err, unix.ELOOP):
		return refuse(saved.Name, errSymlink)
	case errors.Is(err, unix.EACCES) && saved.IsDeleted:
		return refuse(saved.Name, errClosedDir)
	case errors.Is(err, unix.EACCES):
		return refuse(saved.Name, errDenied)
	case errors.Is(err, errOtherKind) || errors.Is(err, errDeletedSymlink):
		return refuse(saved.Name, err)
	}
	return fmt.Errorf("check %q: %w", saved.Name, err)
}

// checkExisting is for a file that CRIU opens.
func checkExisting(user Credentials, top int, relative string, saved images.Path) error {
	return inspect(top, relative, func(fd int, stat *unix.Stat_t) error {
		kind := stat.Mode & unix.S_IFMT
		switch {
		case kind == unix.S_IFLNK && saved.Kind != unix.S_IFLNK && saved.Flags&unix.O_NOFOLLOW == 0:
			return unix.ELOOP
		case saved.Kind != 0 && kind != saved.Kind:
			return errOtherKind
		case saved.Flags&unix.O_PATH != 0 || kind == unix.S_IFDIR:
			return nil // A working directory is saved as if it were open for reading.
		case saved.Flags&unix.O_ACCMODE == unix.O_RDONLY && user.mayAccess(fd, unix.X_OK) == nil:
			return nil // So is a program.
		}
		access := map[uint32]uint32{unix.O_RDONLY: unix.R_OK, unix.O_WRONLY: unix.W_OK, unix.O_RDWR: unix.R_OK | unix.W_OK}
		return user.mayAccess(fd, access[saved.Flags&unix.O_ACCMODE])
	})
}

// errDeletedSymlink is a refusal because CRIU would make the symlink after the check, and other paths could lead through it.
var errDeletedSymlink = errors.New("is a deleted symlink")

// checkMadeAnew is for a socket or a deleted file. CRIU makes it in the nearest directory that exists, and makes
// a deleted file while its root is still the node's. It takes over whatever has the name of a deleted directory.
func checkMadeAnew(user Credentials, top int, relative string, saved images.Path) error {
	if saved.Kind == unix.S_IFLNK {
		return errDeletedSymlink
	}
	if saved.Kind == unix.S_IFDIR {
		err := inspect(top, relative, func(_ int, stat *unix.Stat_t) error {
			if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
				return errOtherKind
			}
			if int(stat.Uid) != user.UID && user.Capabilities&(1<<unix.CAP_DAC_OVERRIDE) == 0 {
				return unix.EACCES
			}
			return nil
		})
		if err != nil && !isMissing(err) {
			return err
		}
	}
	for dir := path.Dir(relative); ; dir = path.Dir(dir) {
		err := inspect(top, dir, func(fd int, stat *unix.Stat_t) error {
			if stat.Mode&unix.S_IFMT == unix.S_IFLNK {
				return unix.ELOOP
			}
			return user.mayAccess(fd, unix.W_OK|unix.X_OK)
		})
		if !isMissing(err) || dir == "." {
			return err
		}
	}
}

var errInKernelFS = errors.New("leads into /proc or another of the kernel's file systems")

// checkSocket returns the path to bind a Unix socket to. Unlike a file's, the saved one is as the program spelled it, symlinks included.
func (g *Guard) checkSocket(a actor, view nodeView, name string) (string, error) {
	dir, base := path.Split(name)
	resolved, err := view.resolve(dir)
	if err != nil {
		return "", err
	}
	if resolved.enteredKernelFS {
		return "", refuse(name, errInKernelFS)
	}
	direct := path.Join(resolved.name, base)
	g.bindsOnVolume = g.bindsOnVolume || g.isOnVolume(direct)
	if err := g.checkPath(a, view, images.Path{Name: direct, IsDeleted: true}, checkMadeAnew); err != nil {
		if resolved.hadVolumeSymlink {
			return "", fmt.Errorf("the socket %q %w: %w", name, errSymlink, err)
		}
		return "", err
	}
	if resolved.hadVolumeSymlink {
		return direct, nil
	}
	return name, nil
}

// checkWatch returns the path to watch. CRIU follows symlinks to it, even if the watch was on the symlink itself.
func (g *Guard) checkWatch(a actor, view nodeView, name string) (string, error) {
	resolved, err := view.resolve(name)
	switch {
	case err != nil:
		return "", err
	case resolved.hadVolumeSymlink:
		return "", refuse(name, errSymlink)
	case resolved.enteredKernelFS && resolved.name != name:
		return "", refuse(name, errInKernelFS)
	case g.isOnVolume(resolved.name):
		g.watched = append(g.watched, resolved.name)
	}
	return resolved.name, g.checkPath(a, view, images.Path{Name: resolved.name}, checkExisting)
}
