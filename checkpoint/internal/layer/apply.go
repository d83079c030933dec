package layer

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// unpacker puts entries into a tree.
type unpacker struct {
	archive *decoder
	kind    Kind
	binds   *binds
	top     directory
	// parent is the directory of the last entry, which the next one is likely to share.
	parent     directory
	parentName string
	// dirs get their times last, since each new child changes them.
	dirs []dirTime
}

type dirTime struct {
	name     string
	modified unix.Timespec
}

// Apply unpacks an archive over what is in the tree, and checks each entry again as it goes.
// Directories and FIFOs stay, and so do bound files, which are written in place.
func Apply(ctx context.Context, tree Tree, archive io.ReadSeeker) error {
	top, err := openTop(tree.Dir)
	if err != nil {
		return err
	}
	defer top.close()
	u := &unpacker{kind: tree.Kind, top: top}
	defer func() { u.parent.close() }()
	u.binds, err = findBinds(ctx, top, tree.Bound, archive)
	if err != nil {
		return err
	}
	if err := u.binds.check(); err != nil {
		return err
	}
	u.archive, err = newDecoder(archive, tree.Kind)
	if err != nil {
		return err
	}
	err = u.archive.forEach(ctx, func(e *entry) error {
		if tree.Merge.Skipped.Has(e.name) {
			return nil
		}
		if err := u.unpack(ctx, e); err != nil {
			return fmt.Errorf("write %.200q: %w", e.name, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return u.setDirTimes()
}

func (u *unpacker) unpack(ctx context.Context, e *entry) error {
	base, err := u.enterParent(e.name)
	if err != nil {
		return err
	}
	deleted, isWhiteout := strings.CutPrefix(base, whiteoutPrefix)
	switch {
	case u.kind == Rootfs && base == opaqueMarker:
		return u.hideLower()
	case u.kind == Rootfs && isWhiteout:
		return u.parent.remove(deleted)
	case e.kind == tar.TypeDir:
		return u.makeDirectory(base, e)
	case e.kind == tar.TypeLink:
		return u.makeLink(base, e.target)
	case e.kind == tar.TypeSymlink:
		return u.makeSymlink(base, e)
	case e.kind == tar.TypeFifo:
		return u.makeFIFO(base, e)
	}
	return u.makeFile(ctx, base, e)
}

// enterParent opens the directory that has name, and returns the last part of name.
func (u *unpacker) enterParent(name string) (base string, _ error) {
	if dir := path.Dir(name); dir != u.parentName {
		parent, err := u.top.openDir(dir)
		if err != nil {
			return "", err
		}
		u.parent.close()
		u.parent = parent
		u.parentName = dir
	}
	return path.Base(name), nil
}

// hideLower deletes what the image has in the parent.
func (u *unpacker) hideLower() error {
	children, err := u.parent.list()
	if err != nil {
		return err
	}
	for _, child := range children {
		if _, isUnpacked := u.archive.checker.seen[join(u.parentName, child.Name())]; isUnpacked {
			continue
		}
		if err := u.parent.remove(child.Name()); err != nil {
			return err
		}
	}
	return nil
}

// create runs a system call that makes base. If something is there that canStay does not accept, it goes first.
func (u *unpacker) create(base string, call func() error, canStay func(*unix.Stat_t) bool) error {
	err := call()
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	stat, err := u.parent.stat(base)
	if err != nil || canStay(&stat) {
		return err
	}
	if err := u.parent.remove(base); err != nil {
		return err
	}
	return call()
}

func never(*unix.Stat_t) bool { return false }

func isOfType(fileType uint32) func(*unix.Stat_t) bool {
	return func(stat *unix.Stat_t) bool { return fileTypeOf(stat) == fileType }
}

func (u *unpacker) makeDirectory(base string, e *entry) error {
	err := u.create(base, func() error { return unix.Mkdirat(u.parent.fd, base, 0o700) }, isOfType(unix.S_IFDIR))
	if err != nil {
		return err
	}
	fd, err := u.parent.open(base, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	u.dirs = append(u.dirs, dirTime{name: e.name, modified: e.modified})
	return setAttributes(fd, e)
}

func (u *unpacker) makeLink(base, target string) error {
	targetDir, err := u.top.openDir(path.Dir(target))
	if err != nil {
		return err
	}
	defer targetDir.close()
	targetStat, err := targetDir.stat(path.Base(target))
	if err != nil {
		return err
	}
	return u.create(base,
		func() error { return unix.Linkat(targetDir.fd, path.Base(target), u.parent.fd, base, 0) },
		func(stat *unix.Stat_t) bool { return inodeOf(stat) == inodeOf(&targetStat) })
}

func (u *unpacker) makeSymlink(base string, e *entry) error {
	if err := u.create(base, func() error { return unix.Symlinkat(e.target, u.parent.fd, base) }, never); err != nil {
		return err
	}
	if err := unix.Fchownat(u.parent.fd, base, int(e.uid), int(e.gid), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	return u.setTime(base, e.modified)
}

func (u *unpacker) makeFIFO(base string, e *entry) error {
	err := u.create(base, func() error { return unix.Mknodat(u.parent.fd, base, unix.S_IFIFO, 0) }, isOfType(unix.S_IFIFO))
	if err != nil {
		return err
	}
	// A real open would wake a process that waits for the other end.
	handle, err := u.parent.pin(base, unix.S_IFIFO)
	if err != nil {
		return err
	}
	defer unix.Close(handle)
	if err := unix.Chown(descriptorPath(handle), int(e.uid), int(e.gid)); err != nil {
		return err
	}
	if err := unix.Chmod(descriptorPath(handle), e.mode); err != nil {
		return err
	}
	return u.setTime(base, e.modified)
}

func (u *unpacker) makeFile(ctx context.Context, base string, e *entry) (err error) {
	fd, err := u.openEmptyFile(base, e.name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unix.Close(fd)) }()
	if e.isSparse() {
		if err := unix.Ftruncate(fd, e.size); err != nil {
			return err
		}
	}
	if err := u.archive.copyData(ctx, fd, e.extents); err != nil {
		return err
	}
	if err := setAttributes(fd, e); err != nil {
		return err
	}
	return u.setTime(base, e.modified)
}

func (u *unpacker) openEmptyFile(base, name string) (int, error) {
	alias, hasAlias := u.binds.aliases[name]
	if hasAlias {
		if err := u.makeLink(base, alias); err != nil {
			return -1, err
		}
	}
	const createFlags = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL
	fd, err := u.parent.open(base, createFlags)
	if !errors.Is(err, unix.EEXIST) {
		return fd, err
	}
	fd, err = u.parent.truncate(base, hasAlias || u.binds.has(name))
	if !errors.Is(err, errNotInPlace) {
		return fd, err
	}
	if err := u.parent.remove(base); err != nil {
		return -1, err
	}
	return u.parent.open(base, createFlags)
}

// setAttributes sets the owner first, since that clears capabilities and the set-ID bits.
func setAttributes(fd int, e *entry) error {
	if err := unix.Fchown(fd, int(e.uid), int(e.gid)); err != nil {
		return err
	}
	if err := replaceXattrs(fd, e.xattrs); err != nil {
		return err
	}
	return unix.Fchmod(fd, e.mode)
}

func (u *unpacker) setTime(base string, modified unix.Timespec) error {
	return unix.UtimesNanoAt(u.parent.fd, base, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}

func (u *unpacker) setDirTimes() error {
	for _, dir := range u.dirs {
		base, err := u.enterParent(dir.name)
		if err == nil {
			err = u.setTime(base, dir.modified)
		}
		if err != nil {
			return fmt.Errorf("set the time of %.200q: %w", dir.name, err)
		}
	}
	return nil
}
