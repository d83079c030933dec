// Package layer archives and unpacks the files that a pod has written: an
// overlay's upper directory as an OCI layer, or a whole volume.
//
// Its archives have a shape that Check can verify without a file system: every
// entry's parent is a directory earlier in the archive, so no entry is ever
// reached through a symlink. Holes in files take no room, in an archive or once unpacked.
package layer

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// Kind says how names that start with ".wh." are meant.
type Kind int

const (
	// Rootfs is an OCI layer, where such names are deletions.
	Rootfs Kind = iota
	// Volume is a plain tree, where they are just names.
	Volume
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"

	// maxEntries bounds an archive, and so the memory that checking it takes.
	maxEntries = 2_000_000
)

// ErrChanged says that a file was cut short or replaced while it was archived.
var ErrChanged = errors.New("the file has changed")

// writer runs while the pod is frozen, so it spends few system calls on a small file.
type writer struct {
	archive *encoder
	kind    Kind
	// links has the first name of each file that has several.
	links   map[inode]string
	entries int
	// bytesLeft bounds the data still to be written.
	bytesLeft int64
}

// source is a directory that is being archived.
type source struct {
	name string
	// content is the directory as the container sees it. With metacopy, a file in the
	// upper directory holds no data of its own.
	content directory
	// upper names what changed. It is nil if all of the directory is archived.
	upper *directory
}

// openFile bypasses the overlay where it can, which is faster. Only a file with extended attributes can be a metacopy.
func (s source) openFile(base string) (fd int, mayHaveXattrs bool, err error) {
	if s.upper != nil {
		fd, err = s.upper.openToRead(base)
		if err != nil {
			return -1, false, err
		}
		if size, err := unix.Flistxattr(fd, nil); err == nil && size == 0 {
			return fd, false, nil
		}
		if !isMetacopy(fd) {
			return fd, true, nil
		}
		_ = unix.Close(fd)
	}
	fd, err = s.content.openToRead(base)
	return fd, true, err
}

// WriteVolume archives everything in dir.
func WriteVolume(ctx context.Context, dest, dir string, maxBytes int64) error {
	w := &writer{kind: Volume, bytesLeft: maxBytes}
	return w.write(ctx, dest, dir, nil)
}

// WriteRootfs archives the changes to an overlay. It reads only what has changed.
func WriteRootfs(ctx context.Context, dest string, overlay Overlay, maxBytes int64) error {
	upper, release, err := openTopToRead(overlay.Upper)
	if err != nil {
		return err
	}
	defer release()
	w := &writer{kind: Rootfs, bytesLeft: maxBytes}
	return w.write(ctx, dest, overlay.Merged, &upper)
}

func (w *writer) write(ctx context.Context, dest, dir string, upper *directory) (err error) {
	content, release, err := openTopToRead(dir)
	if err != nil {
		return err
	}
	defer release()
	f, err := os.OpenFile(dest, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	w.archive = newEncoder(f)
	w.links = map[inode]string{}
	if err := w.addChildren(ctx, source{name: ".", content: content, upper: upper}); err != nil {
		return err
	}
	return w.archive.finish()
}

func (w *writer) addChildren(ctx context.Context, dir source) error {
	listing := dir.content
	if dir.upper != nil {
		listing = *dir.upper
	}
	children, err := listing.list()
	if err != nil {
		return readError(dir.name, err)
	}
	for _, child := range children {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := w.add(ctx, dir, child); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) add(ctx context.Context, parent source, child fs.DirEntry) error {
	base := child.Name()
	name := join(parent.name, base)
	switch {
	case w.kind == Rootfs && strings.HasPrefix(base, whiteoutPrefix):
		return unsupported(name, "has a name that image layers reserve for deletions")
	case child.IsDir():
		return w.addDirectory(ctx, parent, base)
	case child.Type().IsRegular():
		return readError(name, w.addFile(ctx, parent, base, name))
	}
	return readError(name, w.addSpecial(parent, base, name))
}

func (w *writer) addDirectory(ctx context.Context, parent source, base string) (err error) {
	dir := source{name: join(parent.name, base)}
	dir.content, err = parent.content.openDir(base)
	if err != nil {
		return readError(dir.name, err)
	}
	defer dir.content.close()
	if err := w.addDirectoryHeader(dir); err != nil {
		return readError(dir.name, err)
	}
	if parent.upper == nil {
		return w.addChildren(ctx, dir)
	}
	upper, err := parent.upper.openDir(base)
	if err != nil {
		return readError(dir.name, err)
	}
	defer upper.close()
	if !hidesLower(upper.fd) {
		dir.upper = &upper
	} else if err := w.addMarker(dir.name, opaqueMarker); err != nil {
		return err
	}
	return w.addChildren(ctx, dir)
}

func (w *writer) addDirectoryHeader(dir source) (err error) {
	var stat unix.Stat_t
	if err := unix.Fstat(dir.content.fd, &stat); err != nil {
		return err
	}
	e := newEntry(dir.name, tar.TypeDir, &stat)
	e.xattrs, err = readXattrs(dir.content.fd)
	if err != nil {
		return err
	}
	return w.writeHeader(&e)
}

// addFile learns all about the file from one descriptor, so that it cannot be swapped for another halfway.
func (w *writer) addFile(ctx context.Context, parent source, base, name string) error {
	fd, mayHaveXattrs, err := parent.openFile(base)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if fileTypeOf(&stat) != unix.S_IFREG {
		return ErrChanged
	}
	e := newEntry(name, tar.TypeReg, &stat)
	if stat.Nlink > 1 {
		// A file has other numbers in the upper directory, and its links may be opened either way.
		seen, err := parent.content.stat(base)
		if err != nil {
			return err
		}
		if first, ok := w.links[inodeOf(&seen)]; ok {
			e.kind = tar.TypeLink
			e.target = first
			return w.writeHeader(&e)
		}
		w.links[inodeOf(&seen)] = name
	}
	if mayHaveXattrs {
		e.xattrs, err = readXattrs(fd)
		if err != nil {
			return err
		}
	}
	e.size = stat.Size
	e.extents = wholeFile(e.size)
	if mayHaveHoles(stat.Size, stat.Blocks) {
		e.extents, err = findExtents(fd, e.size)
		if err != nil {
			return err
		}
	}
	w.bytesLeft -= dataBytes(e.extents)
	if w.bytesLeft < 0 {
		return fault.New(codes.ResourceExhausted, "%q takes it over the limit on its size; delete files or raise max-volume-size", name)
	}
	if err := w.writeHeader(&e); err != nil {
		return err
	}
	return w.archive.writeData(ctx, fd, e.extents)
}

// addSpecial adds what is neither a directory nor a regular file.
func (w *writer) addSpecial(parent source, base, name string) error {
	stat, err := parent.content.stat(base)
	if errors.Is(err, fs.ErrNotExist) && parent.upper != nil {
		// It is in the upper directory and not in the merged one: a whiteout.
		return w.addMarker(parent.name, whiteoutPrefix+base)
	}
	if err != nil {
		return err
	}
	switch fileTypeOf(&stat) {
	case unix.S_IFSOCK:
		return nil // CRIU binds it again.
	case unix.S_IFBLK, unix.S_IFCHR:
		return unsupported(name, "is a device node")
	case unix.S_IFIFO:
		return w.writeHeader(new(newEntry(name, tar.TypeFifo, &stat)))
	case unix.S_IFLNK:
		e := newEntry(name, tar.TypeSymlink, &stat)
		e.target, err = parent.content.readLink(base)
		if err != nil {
			return err
		}
		return w.writeHeader(&e)
	}
	return ErrChanged
}

func (w *writer) addMarker(dir, marker string) error {
	return w.writeHeader(&entry{kind: tar.TypeReg, name: join(dir, marker)})
}

func (w *writer) writeHeader(e *entry) error {
	w.entries++
	if w.entries > maxEntries {
		return errTooManyEntries
	}
	if len(e.name) >= unix.PathMax {
		return unsupported(e.name[:200]+"...", "has a path of 4096 bytes or more")
	}
	return w.archive.writeHeader(e)
}

func newEntry(name string, kind byte, stat *unix.Stat_t) entry {
	return entry{name: name, kind: kind, mode: stat.Mode & 0o7777, uid: stat.Uid, gid: stat.Gid, modified: stat.Mtim}
}

// readError names the file in an error that does not say which it is about.
func readError(name string, err error) error {
	if err == nil {
		return nil
	}
	_, isSystemError := errors.AsType[unix.Errno](err)
	switch {
	case errors.Is(err, errTooManyExtents):
		return unsupported(name, err.Error())
	case errors.Is(err, unix.ELOOP), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ENXIO):
		// It is no longer of the type that its directory listed.
		return fmt.Errorf("copy %q: %w", name, ErrChanged)
	case isSystemError, errors.Is(err, ErrChanged):
		return fmt.Errorf("copy %q: %w", name, err)
	}
	return err
}

func unsupported(name, why string) error {
	return fault.New(codes.FailedPrecondition, "%q %s and cannot be saved; remove it first", name, why)
}
