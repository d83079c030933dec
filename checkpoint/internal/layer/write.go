// Package layer archives and unpacks the files that a pod has written: an
// overlay's upper directory as an OCI layer, or a whole volume.
//
// Its archives have a shape that Check can verify without a file system: every
// entry's parent is a directory earlier in the archive, so no entry is ever
// reached through a symlink.
package layer

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/continuity/sysx"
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
	xattrRecord    = "SCHILY.xattr."

	// maxEntries bounds an archive, and so the memory that checking it takes.
	maxEntries = 2_000_000
)

type inode struct{ device, number uint64 }

type writer struct {
	tar  *tar.Writer
	kind Kind
	// content is the tree as the container sees it. With metacopy, a file in the
	// upper directory holds no data of its own.
	content *os.Root
	// upper names what changed. It is nil for a volume.
	upper *os.Root
	// links has the first name of each file that has several.
	links   map[inode]string
	entries int
	// bytesLeft bounds the content still to be written, since a sparse file costs its pod nothing.
	bytesLeft int64
}

// WriteVolume archives everything in dir.
func WriteVolume(ctx context.Context, dest, dir string, maxBytes int64) error {
	return write(ctx, dest, dir, &writer{kind: Volume, bytesLeft: maxBytes})
}

// WriteRootfs archives the changes to an overlay. It reads only what has changed.
func WriteRootfs(ctx context.Context, dest string, overlay Overlay, maxBytes int64) error {
	upper, err := os.OpenRoot(overlay.Upper)
	if err != nil {
		return err
	}
	defer upper.Close()
	return write(ctx, dest, overlay.Merged, &writer{kind: Rootfs, upper: upper, bytesLeft: maxBytes})
}

func write(ctx context.Context, dest, dir string, w *writer) (err error) {
	w.content, err = os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer w.content.Close()
	f, err := os.OpenFile(dest, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	buffered := bufio.NewWriterSize(f, 256<<10)
	w.tar = tar.NewWriter(buffered)
	w.links = map[inode]string{}
	if err := w.addChildren(ctx, ".", w.upper == nil); err != nil {
		return err
	}
	if err := w.tar.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

// addChildren adds what changed in dir, or all that is in it if whole is set.
func (w *writer) addChildren(ctx context.Context, dir string, whole bool) error {
	listing := w.upper
	if whole {
		listing = w.content
	}
	names, err := listDir(listing, dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := w.add(ctx, path.Join(dir, name), whole); err != nil {
			return err
		}
	}
	return nil
}

func listDir(root *os.Root, dir string) ([]string, error) {
	d, err := root.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	return d.Readdirnames(-1)
}

func (w *writer) add(ctx context.Context, name string, whole bool) error {
	if w.kind == Rootfs && strings.HasPrefix(path.Base(name), whiteoutPrefix) {
		return unsupported(name, "has a name that image layers reserve for deletions")
	}
	info, err := w.content.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !whole:
		// It is in the upper directory and not in the merged one: a whiteout.
		return w.addMarker(path.Dir(name), whiteoutPrefix+path.Base(name))
	case err != nil:
		return err
	case info.Mode()&fs.ModeSocket != 0:
		return nil // CRIU binds it again.
	case info.Mode()&fs.ModeDevice != 0:
		return unsupported(name, "is a device node")
	}
	header, err := w.header(name, info)
	if err != nil {
		return err
	}
	if err := w.writeHeader(header); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeReg:
		return w.addContent(ctx, name, header.Size)
	case tar.TypeDir:
		return w.addDirectory(ctx, name, whole)
	}
	return nil
}

func (w *writer) addDirectory(ctx context.Context, name string, whole bool) error {
	if !whole && hidesLower(path.Join(w.upper.Name(), name)) {
		if err := w.addMarker(name, opaqueMarker); err != nil {
			return err
		}
		whole = true
	}
	return w.addChildren(ctx, name, whole)
}

func (w *writer) addMarker(dir, marker string) error {
	return w.writeHeader(&tar.Header{Typeflag: tar.TypeReg, Name: path.Join(dir, marker), Format: tar.FormatPAX})
}

func (w *writer) writeHeader(header *tar.Header) error {
	w.entries++
	if w.entries > maxEntries {
		return fault.New(codes.ResourceExhausted, "more than %d files; keep them on a persistent volume", maxEntries)
	}
	return w.tar.WriteHeader(header)
}

func (w *writer) addContent(ctx context.Context, name string, size int64) error {
	w.bytesLeft -= size
	if w.bytesLeft < 0 {
		return fault.New(codes.ResourceExhausted, "%q takes it over the limit on its size; delete files or raise max-volume-size", name)
	}
	f, err := w.content.OpenFile(name, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	const chunkBytes = 16 << 20
	for left := size; left > 0; left -= chunkBytes {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if _, err := io.CopyN(w.tar, f, min(left, chunkBytes)); err != nil {
			return fmt.Errorf("copy %q: %w", name, err)
		}
	}
	return nil
}

func (w *writer) header(name string, info fs.FileInfo) (header *tar.Header, err error) {
	stat := info.Sys().(*syscall.Stat_t)
	header = &tar.Header{
		Name:    name,
		Mode:    int64(stat.Mode & 0o7777),
		Uid:     int(stat.Uid),
		Gid:     int(stat.Gid),
		ModTime: time.Unix(stat.Mtim.Unix()),
		Format:  tar.FormatPAX,
	}
	if !info.IsDir() && stat.Nlink > 1 {
		id := inode{device: stat.Dev, number: stat.Ino}
		if first, ok := w.links[id]; ok && info.Mode().IsRegular() {
			header.Typeflag = tar.TypeLink
			header.Linkname = first
			return header, nil
		}
		w.links[id] = name
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		header.Name = name + "/"
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = w.content.Readlink(name)
		return header, err
	case fs.ModeNamedPipe:
		header.Typeflag = tar.TypeFifo
		return header, nil
	default:
		header.Typeflag = tar.TypeReg
		header.Size = info.Size()
	}
	header.PAXRecords, err = w.xattrs(name)
	return header, err
}

func (w *writer) xattrs(name string) (map[string]string, error) {
	f, err := w.content.OpenFile(name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	handle := fmt.Sprintf("/proc/self/fd/%d", f.Fd())
	keys, err := sysx.Listxattr(handle)
	if err != nil && !errors.Is(err, unix.ENOTSUP) {
		return nil, fmt.Errorf("list the attributes of %q: %w", name, err)
	}
	records := map[string]string{}
	for _, key := range keys {
		if !portableXattr(key) {
			continue
		}
		value, err := sysx.Getxattr(handle, key)
		if err != nil {
			return nil, fmt.Errorf("read attribute %q of %q: %w", key, name, err)
		}
		records[xattrRecord+key] = string(value)
	}
	return records, nil
}

// portableXattr leaves out security labels, which belong to the new pod, and
// overlayfs's own attributes, which steer the file system.
func portableXattr(key string) bool {
	if strings.HasPrefix(key, "user.") {
		return !strings.HasPrefix(key, "user.overlay.")
	}
	return key == "security.capability" || strings.HasPrefix(key, "system.posix_acl_")
}

func unsupported(name, why string) error {
	return fault.New(codes.FailedPrecondition, "%q %s and cannot be saved; remove it first", name, why)
}
