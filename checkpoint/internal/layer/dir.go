package layer

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

var errTooManyEntries = fault.New(codes.ResourceExhausted, "more than %d files; keep them on a persistent volume", maxEntries)

// directory is an open directory. All that this package does in a tree is relative to one, and
// follows no symlink, since a running container may be changing the tree meanwhile.
type directory struct {
	file *os.File
	fd   int
	// forbidsDevices says that it was reached through a mount in which no device can be opened.
	forbidsDevices bool
}

func openTop(path string) (directory, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return directory{}, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return newDirectory(fd), nil
}

func newDirectory(fd int) directory {
	return directory{file: os.NewFile(uintptr(fd), descriptorPath(fd)), fd: fd}
}

// descriptorPath leads to an open file, whatever has become of its name.
func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func (d directory) close() { _ = d.file.Close() }

// open opens a path below d, none of whose parts may be a symlink.
func (d directory) open(path string, flags int) (int, error) {
	how := unix.OpenHow{Flags: uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_BENEATH}
	if flags&unix.O_CREAT != 0 {
		how.Mode = 0o600
	}
	return unix.Openat2(d.fd, path, &how)
}

func (d directory) openDir(path string) (directory, error) {
	fd, err := d.open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return directory{}, err
	}
	below := newDirectory(fd)
	below.forbidsDevices = d.forbidsDevices
	return below, nil
}

// stat describes a path below d.
func (d directory) stat(path string) (stat unix.Stat_t, _ error) {
	fd, err := d.open(path, unix.O_PATH)
	if err != nil {
		return stat, err
	}
	defer unix.Close(fd)
	err = unix.Fstat(fd, &stat)
	return stat, err
}

func (d directory) readLink(base string) (string, error) {
	target := make([]byte, unix.PathMax)
	length, err := unix.Readlinkat(d.fd, base, target)
	if err != nil {
		return "", err
	}
	return string(target[:length]), nil
}

// list may be called once. A directory may have all of a backup's entries and all of an archive's.
func (d directory) list() (children []fs.DirEntry, _ error) {
	for len(children) <= 2*maxEntries {
		batch, err := d.file.ReadDir(1024)
		if errors.Is(err, io.EOF) {
			return children, nil
		}
		if err != nil {
			return nil, err
		}
		children = append(children, batch...)
	}
	return nil, errTooManyEntries
}

// remove deletes a child and all below it. RemoveAll follows no symlink there.
func (d directory) remove(base string) error {
	return os.RemoveAll(descriptorPath(d.fd) + "/" + base)
}

// join is path.Join for a directory's clean name, which may be ".", and a child's.
func join(dir, base string) string {
	if dir == "." {
		return base
	}
	return dir + "/" + base
}

type inode struct{ device, number uint64 }

func inodeOf(stat *unix.Stat_t) inode { return inode{device: stat.Dev, number: stat.Ino} }

func fileTypeOf(stat *unix.Stat_t) uint32 { return stat.Mode & unix.S_IFMT }
