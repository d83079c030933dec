package launch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// maxMounts limits the mounts on which runtimes are noticed.
const maxMounts = 256

// localFileSystems are the only ones that are marked. To report an open, the kernel opens the file for the watcher
// too, and denies the process if that fails. A file server or a FUSE daemon may refuse root, or hang.
var localFileSystems = []string{"overlay", "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "erofs", "squashfs"}

// group is a fanotify group for the mounts of one container.
type group struct {
	file *os.File
	root *os.File
	// mountPoints are opened only for a moment, since a descriptor would keep a volume from being unmounted.
	mountPoints []string
}

// event is the open of a regular file or a read of the pod's name. Most wait for allow.
type event struct {
	pid  int
	mask uint64
	file *os.File
}

func newGroup() (*os.File, error) {
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC, unix.O_RDONLY|unix.O_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("fanotify_init", err)
	}
	return os.NewFile(uintptr(fd), "fanotify"), nil
}

func groupFor(file, root *os.File, firstPid int) (*group, error) {
	table, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", firstPid))
	if err != nil {
		return nil, err
	}
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, func(m *mountinfo.Info) (skip, stop bool) {
		top, _, _ := strings.Cut(strings.TrimPrefix(m.Mountpoint, "/"), "/")
		return top == "proc" || top == "sys" || top == "dev" || !slices.Contains(localFileSystems, m.FSType), false
	})
	g := &group{file: file, root: root}
	for _, m := range mounts[:min(len(mounts), maxMounts)] {
		g.mountPoints = append(g.mountPoints, m.Mountpoint)
	}
	return g, err
}

// mark adds or removes a kind of event. It fails only if the root cannot be marked.
func (g *group) mark(action uint, mask uint64) error {
	for _, point := range g.mountPoints {
		if err := g.markMount(point, action, mask); err != nil && point == "/" {
			return err
		}
	}
	return nil
}

func (g *group) markMount(point string, action uint, mask uint64) error {
	mount, err := openIn(g.root, point, unix.RESOLVE_NO_SYMLINKS)
	if err != nil {
		return err
	}
	defer mount.Close()
	return g.markFile(mount, action|unix.FAN_MARK_MOUNT, mask)
}

func (g *group) markFile(handle *os.File, flags uint, mask uint64) error {
	raw, err := g.file.SyscallConn()
	if err != nil {
		return err
	}
	var markErr error
	err = raw.Control(func(fd uintptr) {
		markErr = unix.FanotifyMark(int(fd), flags, mask, unix.AT_FDCWD, pathOf(handle))
	})
	return errors.Join(err, os.NewSyscallError("fanotify_mark", markErr))
}

// next waits for an event. A group that reports descriptors has events of one size.
func (g *group) next() (event, error) {
	var m unix.FanotifyEventMetadata
	if err := binary.Read(g.file, binary.NativeEndian, &m); err != nil {
		return event{}, err
	}
	if m.Fd < 0 {
		return event{}, errors.New("fanotify's queue has overflowed")
	}
	return event{pid: int(m.Pid), mask: m.Mask, file: os.NewFile(uintptr(m.Fd), "event")}, nil
}

// allow lets the open go on. It fails only if that has happened already: the process was killed, or the group closed.
func (g *group) allow(e event) {
	if e.mask != unix.FAN_ACCESS {
		_ = binary.Write(g.file, binary.NativeEndian, unix.FanotifyResponse{Fd: int32(e.file.Fd()), Response: unix.FAN_ALLOW})
	}
	_ = e.file.Close()
}
