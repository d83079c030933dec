package wrapper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
)

// errNotOwn is for a name in /dev that the container has taken for something else.
var errNotOwn = errors.New("it is not what cri-shim put there")

// isOwnTmpfs reports whether a name in /dev, and all below it, lies in memory that is the container's alone, and not on a mount of the node's.
func isOwnTmpfs(table mounts.Table, name string) bool {
	for point := range table {
		if strings.HasPrefix(point, "/dev/"+name+"/") {
			return false
		}
	}
	mount, relative := table.Locate("/dev/" + name)
	return relative == name && mount.Type == "tmpfs" && !mounts.IsBind(mount) && !slices.Contains(mount.Options, "ro")
}

// openDev follows no link out of the container.
func openDev(pid int) (*os.Root, error) {
	root, err := os.OpenRoot(fmt.Sprintf("/proc/%d/root", pid))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.OpenRoot("dev")
}

// openOwn opens what has the given type and lies on the file system of dev itself. It looks before it opens:
// merely opening a FIFO can block, and opening a device can act on it.
func openOwn(dev *os.Root, name string, fileType fs.FileMode, flag int) (*os.File, error) {
	handle, err := dev.OpenFile(name, unix.O_PATH, 0)
	if err != nil {
		return nil, errors.Join(errNotOwn, err)
	}
	defer handle.Close()
	info, err := handle.Stat()
	if err != nil {
		return nil, err
	}
	top, err := dev.Stat(".")
	if err != nil {
		return nil, err
	}
	if info.Mode().Type() != fileType || info.Sys().(*syscall.Stat_t).Dev != top.Sys().(*syscall.Stat_t).Dev {
		return nil, errNotOwn
	}
	return os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", handle.Fd()), flag, 0)
}
