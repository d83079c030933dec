// Package preview reads what a container will find as it starts: its files, and the scripts of its command.
package preview

import (
	"fmt"
	"io"
	"io/fs"
	"os"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
)

// Files shows a container's files as it will see them, before runc has made its mounts.
// Every look is confined to the root file system or to one volume, whatever links they hold.
type Files struct {
	rootfs string
	mounts mounts.Table
}

// NewFiles needs the root file system to be mounted.
func NewFiles(spec *specs.Spec) (Files, error) {
	moved, err := mounts.Resolve(spec, spec.Root.Path)
	if err != nil {
		return Files{}, err
	}
	table, err := mounts.NewTable(spec, moved)
	return Files{rootfs: spec.Root.Path, mounts: table}, err
}

// openMount returns the mount that holds a path, and the path within it.
func (f Files) openMount(name string) (*os.Root, string, error) {
	mount, relative := f.mounts.Locate(name)
	source := f.rootfs
	switch {
	case mounts.IsBind(mount):
		source = mount.Source
	case mount.Destination != "":
		return nil, "", fs.ErrNotExist
	}
	// The slash keeps a source that is a device or a pipe from being opened.
	root, err := os.OpenRoot(source + "/")
	return root, relative, err
}

// Lstat is part of securejoin.VFS.
func (f Files) Lstat(name string) (fs.FileInfo, error) {
	root, relative, err := f.openMount(name)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.Lstat(relative)
}

// Readlink is part of securejoin.VFS.
func (f Files) Readlink(name string) (string, error) {
	root, relative, err := f.openMount(name)
	if err != nil {
		return "", err
	}
	defer root.Close()
	return root.Readlink(relative)
}

// Resolve follows every link in a path.
func (f Files) Resolve(name string) (resolved string, exists bool) {
	resolved, err := securejoin.SecureJoinVFS("/", name, f)
	if err != nil {
		return "", false
	}
	_, err = f.Lstat(resolved)
	return resolved, err == nil
}

// Exists follows links too.
func (f Files) Exists(name string) bool {
	_, exists := f.Resolve(name)
	return exists
}

// readStart returns the beginning of a regular file, and nothing for any other path.
func (f Files) readStart(name string, maxBytes int64) string {
	resolved, exists := f.Resolve(name)
	if !exists {
		return ""
	}
	root, relative, err := f.openMount(resolved)
	if err != nil {
		return ""
	}
	defer root.Close()
	// O_PATH does not open a pipe or a device, even one that a running container has just put in the file's place.
	handle, err := root.OpenFile(relative, unix.O_PATH, 0)
	if err != nil {
		return ""
	}
	defer handle.Close()
	if info, err := handle.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(fmt.Sprintf("/proc/self/fd/%d", handle.Fd()))
	if err != nil {
		return ""
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, maxBytes))
	return string(start)
}
