package holdings

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxSearchedEntries bounds a search of a file system.
const maxSearchedEntries = 2_000_000

// Inode identifies a file on the node.
type Inode struct{ Device, Number uint64 }

func inodeOf(stat *unix.Stat_t) Inode { return Inode{Device: stat.Dev, Number: stat.Ino} }

// Root is the file system as the process with this ID sees it.
type Root int

// Open follows no link out of the root.
func (r Root) Open(name string, flags uint64) (fd int, _ error) {
	root, err := unix.Open(fmt.Sprintf("/proc/%d/root", r), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(root)
	how := &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	// The kernel gives up on ".." if anything on the node is renamed or mounted meanwhile.
	const maxTries = 32
	for range maxTries {
		fd, err = unix.Openat2(root, name, how)
		if !errors.Is(err, unix.EAGAIN) {
			break
		}
	}
	return fd, err
}

// Inode returns the file that a name leads to, or the zero value.
func (r Root) Inode(name string) Inode {
	fd, err := r.Open(name, unix.O_PATH)
	if err != nil {
		return Inode{}
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	_ = unix.Fstat(fd, &stat) // It stays zero.
	return inodeOf(&stat)
}

// Search calls visit for what lies below each start in turn, on one device and the shallowest
// first, until visit returns true. What cannot be read is passed over.
func (r Root) Search(ctx context.Context, device uint64, starts []string, visit func(name string, inode Inode) (done bool)) {
	listed := map[string]bool{}
	entries := 0
	for _, start := range starts {
		for queue := []string{start}; len(queue) > 0 && entries < maxSearchedEntries && ctx.Err() == nil; queue = queue[1:] {
			dir := queue[0]
			if listed[dir] {
				continue
			}
			listed[dir] = true
			for entry := range r.list(dir, device) {
				entries++
				name := path.Join(dir, entry.name)
				if visit(name, Inode{Device: device, Number: entry.inode}) {
					return
				}
				if entry.isDir {
					queue = append(queue, name)
				}
			}
		}
	}
}

type dirEntry struct {
	name  string
	inode uint64
	isDir bool
}

// list takes the inode numbers from the directory itself, which package os would drop. A stat of each file takes many times as long.
func (r Root) list(dir string, device uint64) func(yield func(dirEntry) bool) {
	return func(yield func(dirEntry) bool) {
		fd, err := r.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW)
		if err != nil {
			return
		}
		defer unix.Close(fd)
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) != nil || stat.Dev != device || !yield(dirEntry{name: ".", inode: stat.Ino}) {
			return
		}
		var buffer [8 << 10]byte
		for {
			n, _ := unix.Getdents(fd, buffer[:])
			if n <= 0 {
				return
			}
			for rest := buffer[:n]; len(rest) > 0; {
				entry, length := parseDirent(rest)
				rest = rest[length:]
				if entry.name != "." && entry.name != ".." && !yield(entry) {
					return
				}
			}
		}
	}
}

func parseDirent(data []byte) (_ dirEntry, length uint16) {
	var layout unix.Dirent
	name, _, _ := bytes.Cut(data[unsafe.Offsetof(layout.Name):], []byte{0})
	entry := dirEntry{name: string(name), inode: binary.NativeEndian.Uint64(data), isDir: data[unsafe.Offsetof(layout.Type)] == unix.DT_DIR}
	return entry, binary.NativeEndian.Uint16(data[unsafe.Offsetof(layout.Reclen):])
}
