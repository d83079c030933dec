package launch

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/runtimehook"
)

// Two files have the pod's name. A runtime has too many ways to read a file for its hook to know them all,
// so the kernel reports each read of these, whatever the path or the call.
const (
	hostnameFile = "/etc/hostname"
	sysctlFile   = "/proc/sys/kernel/hostname"

	// readEvents are reported for no other file. procfs has no permission events, so a read there is not held up.
	readEvents = unix.FAN_ACCESS_PERM | unix.FAN_ACCESS

	// otherReaders stands for one that was killed meanwhile, and for the programs beyond maxReaders.
	otherReaders = "unnamed-callers"
	maxReaders   = 100
)

// markNameFiles returns a handle that must stay open: procfs forgets a file that nobody holds, and its mark with it.
func (g *group) markNameFiles() (*os.File, error) {
	if err := g.markHostnameFile(); err != nil {
		return nil, err
	}
	sysctl, err := openIn(g.root, sysctlFile, unix.RESOLVE_NO_SYMLINKS)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if err := g.markFile(sysctl, unix.FAN_MARK_ADD, unix.FAN_ACCESS); err != nil {
		return nil, errors.Join(err, sysctl.Close())
	}
	return sysctl, nil
}

// markHostnameFile marks this container's mount of it, since the file is the whole pod's. One that is no mount is the image's own.
func (g *group) markHostnameFile() error {
	handle, err := openIn(g.root, hostnameFile, unix.RESOLVE_NO_MAGICLINKS)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer handle.Close()
	point, err := os.Readlink(pathOf(handle))
	if err != nil || !slices.Contains(g.mountPoints, point) {
		return err
	}
	return g.markFile(handle, unix.FAN_MARK_ADD|unix.FAN_MARK_MOUNT, unix.FAN_ACCESS_PERM)
}

// noteNameRead reports the process's program, as a hook would a package. If that fails, the container no longer counts as observed.
func (w *watcher) noteNameRead(e event) {
	p := process(e.pid)
	// A process that ends between the two looks must not pass for another's child.
	isOwn := p.descendsFrom(process(w.firstPid))
	program, err := os.Readlink(p.path("exe"))
	if err == nil && !isOwn {
		return
	}
	reader := path.Base(program)
	switch {
	case e.mask == unix.FAN_ACCESS:
		reader = runtimehook.SysctlReader
	case err != nil:
		reader = otherReaders
	}

	w.readersMu.Lock()
	defer w.readersMu.Unlock()
	if len(w.readers) >= maxReaders {
		reader = otherReaders
	}
	if w.readers[reader] || !isObserving(w.group.root) {
		return
	}
	w.readers[reader] = true

	dir, err := openIn(w.group.root, runtimehook.Dir, unix.RESOLVE_NO_SYMLINKS)
	if err != nil {
		return // A capture cannot read it either.
	}
	defer dir.Close()
	if appendTo(dir, runtimehook.ObservedFile, runtimehook.NameReadLine(reader)) != nil {
		_ = unix.Unlinkat(int(dir.Fd()), runtimehook.ObservingFile, 0)
	}
}

// appendTo writes to nothing but a regular file on the directory's own mount, whatever the container has put there.
func appendTo(dir *os.File, name, text string) error {
	handle, err := openIn(dir, name, unix.RESOLVE_NO_SYMLINKS|unix.RESOLVE_NO_XDEV)
	if err != nil {
		return err
	}
	defer handle.Close()
	if info, err := handle.Stat(); err != nil || !info.Mode().IsRegular() {
		return errors.Join(err, fs.ErrInvalid)
	}
	file, err := os.OpenFile(pathOf(handle), os.O_WRONLY|os.O_APPEND|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}

// lockWatchedFile returns the file whose lock shows a capture that the watcher is still there.
func lockWatchedFile(root *os.File) (*os.File, error) {
	// Nothing has run in the container yet, so this is the directory that the wrapper has made.
	dir, err := openIn(root, runtimehook.Dir, unix.RESOLVE_NO_SYMLINKS)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	file, err := os.OpenFile(path.Join(pathOf(dir), runtimehook.WatchedFile), os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(os.NewSyscallError("flock", err), file.Close())
	}
	return file, nil
}
