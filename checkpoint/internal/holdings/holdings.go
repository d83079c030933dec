// Package holdings looks at a frozen container's processes for what CRIU, which
// sees one container at a time, would miss or get wrong.
package holdings

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

const deletedSuffix = " (deleted)"

// Inode identifies a file on the node.
type Inode struct{ device, number uint64 }

// Holdings is what a container's processes hold.
type Holdings struct {
	// Nameless are the open or mapped files that have no name left: deleted
	// files, memfds, SysV segments and anonymous shared memory.
	Nameless map[Inode]string
	// Relinks maps the deleted name under which a file is held to a name that it
	// still has. sem_open(3) leaves every POSIX semaphore that way.
	Relinks map[string]string

	// open has every file held by name.
	open map[Inode]string
	// exclusive are the open files that no other container may hold, because containers
	// resume one by one: a FIFO would lose its other end, and a lock could be taken
	// before its owner is back.
	exclusive map[Inode]bool
	// sockets has the inode numbers of the sockets.
	sockets map[uint64]bool
	// firstPID is the container's first process.
	firstPID int
}

// Read looks at the processes pids, whose first ancestor is firstPID.
func Read(firstPID int, pids []int) (*Holdings, error) {
	h := &Holdings{
		Nameless:  map[Inode]string{},
		Relinks:   map[string]string{},
		open:      map[Inode]string{},
		exclusive: map[Inode]bool{},
		sockets:   map[uint64]bool{},
		firstPID:  firstPID,
	}
	if queues, _ := os.ReadDir(h.inContainer("/dev/mqueue")); len(queues) > 0 {
		return nil, fault.New(codes.FailedPrecondition, "CRIU cannot save the POSIX message queue %q; remove it, or use a SysV queue or a socket", queues[0].Name())
	}
	for _, pid := range pids {
		p, err := procfs.NewProc(pid)
		if err == nil {
			err = errors.Join(h.checkParent(p, pids), h.addDescriptors(p), h.addMappings(p))
		}
		// A process that was exiting as the freeze came still ends.
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ESRCH) {
			return nil, err
		}
	}
	return h, nil
}

func (h *Holdings) inContainer(path string) string {
	return fmt.Sprintf("/proc/%d/root%s", h.firstPID, path)
}

func (h *Holdings) checkParent(p procfs.Proc, pids []int) error {
	stat, err := p.Stat()
	if err != nil || p.PID == h.firstPID || slices.Contains(pids, stat.PPID) {
		return err
	}
	return fault.New(codes.FailedPrecondition, "process %q does not descend from the container's first process: it is an exec session, "+
		"or an orphan in a shared PID namespace; end it and try again", stat.Comm)
}

func (h *Holdings) addDescriptors(p procfs.Proc) error {
	fds, err := p.FileDescriptors()
	if err != nil {
		return err
	}
	for _, fd := range fds {
		link := fmt.Sprintf("/proc/%d/fd/%d", p.PID, fd)
		target, err := os.Readlink(link)
		if err != nil {
			return err
		}
		if target == "anon_inode:[io_uring]" {
			return fault.New(codes.FailedPrecondition, "CRIU cannot save io_uring; turn it off, in Node.js with UV_USE_IO_URING=0")
		}
		if inode, ok := socketInode(target); ok {
			h.sockets[inode] = true
			continue
		}
		if err := errors.Join(h.addIfDeleted(link, target), h.addOpenFile(link, target)); err != nil {
			return err
		}
	}
	return nil
}

func (h *Holdings) addOpenFile(link, target string) error {
	if !strings.HasPrefix(target, "/") || strings.HasPrefix(target, "/proc/") {
		return nil
	}
	info, err := os.Stat(link)
	if err != nil {
		return err
	}
	details, err := os.ReadFile(strings.Replace(link, "/fd/", "/fdinfo/", 1))
	h.open[inodeOf(info)] = target
	if info.Mode()&fs.ModeNamedPipe != 0 || bytes.Contains(details, []byte("\nlock:")) {
		h.exclusive[inodeOf(info)] = true
	}
	return err
}

func inodeOf(info fs.FileInfo) Inode {
	stat := info.Sys().(*syscall.Stat_t)
	return Inode{device: stat.Dev, number: stat.Ino}
}

// Shared returns something that two containers hold and that a restore could not share between them again, or "".
func Shared(a, b *Holdings) string {
	for inode, name := range a.Nameless {
		if _, ok := b.Nameless[inode]; ok {
			return fmt.Sprintf("the SysV segment or deleted file %q", name)
		}
	}
	for inode, name := range a.open {
		if _, ok := b.open[inode]; ok && (a.exclusive[inode] || b.exclusive[inode]) {
			return fmt.Sprintf("the FIFO or locked file %q", name)
		}
	}
	return ""
}

func socketInode(target string) (uint64, bool) {
	digits, ok := strings.CutPrefix(target, "socket:[")
	inode, err := strconv.ParseUint(strings.TrimSuffix(digits, "]"), 10, 64)
	return inode, ok && err == nil
}

func (h *Holdings) addMappings(p procfs.Proc) error {
	areas, err := p.ProcMaps()
	if err != nil {
		return err
	}
	for _, area := range areas {
		if !strings.HasSuffix(area.Pathname, deletedSuffix) {
			continue
		}
		// The link has the name as it is; the map has it escaped.
		link := fmt.Sprintf("/proc/%d/map_files/%x-%x", p.PID, area.StartAddr, area.EndAddr)
		target, err := os.Readlink(link)
		if err != nil {
			return err
		}
		if err := h.addIfDeleted(link, target); err != nil {
			return err
		}
	}
	return nil
}

func (h *Holdings) addIfDeleted(link, target string) error {
	name, deleted := strings.CutSuffix(target, deletedSuffix)
	if !deleted || h.Relinks[name] != "" {
		return nil
	}
	info, err := os.Stat(link)
	if err != nil || !info.Mode().IsRegular() || strings.HasPrefix(name, "/proc/") {
		return err
	}
	if info.Sys().(*syscall.Stat_t).Nlink == 0 {
		h.Nameless[inodeOf(info)] = name
		return nil
	}
	return h.addRelink(name, info)
}

// addRelink looks for another name of a deleted file in the directory that it was in.
func (h *Holdings) addRelink(name string, info fs.FileInfo) error {
	dir := filepath.Dir(name)
	siblings, _ := os.ReadDir(h.inContainer(dir))
	for _, sibling := range siblings {
		other, err := sibling.Info()
		if err != nil || !os.SameFile(info, other) {
			continue
		}
		if strings.HasPrefix(sibling.Name(), "link_remap.") {
			h.removeStaleLink(filepath.Join(dir, sibling.Name()))
			continue
		}
		h.Relinks[name] = filepath.Join(dir, sibling.Name())
		return nil
	}
	return fault.New(codes.FailedPrecondition, "%q is open, and was deleted from its directory while the image or another directory still has it; close it first", name)
}

// removeStaleLink removes a link that a killed CRIU left, and that would stop the next one.
func (h *Holdings) removeStaleLink(name string) {
	if root, err := os.OpenRoot(h.inContainer("/")); err == nil {
		_ = root.Remove(strings.TrimPrefix(name, "/")) // If it stays, CRIU says so.
		_ = root.Close()
	}
}

// EstimateMemoryBytes estimates the bytes that CRIU will write for the processes, on the low side.
func EstimateMemoryBytes(pids []int) (total int64) {
	for _, pid := range pids {
		if p, err := procfs.NewProc(pid); err == nil {
			status, _ := p.NewStatus()
			total += int64(status.RssAnon + status.VmSwap)
		}
	}
	return total
}

// InnerPID returns the ID that a process has in its own PID namespace.
func InnerPID(pid int) (uint32, error) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	status, err := p.NewStatus()
	if err != nil || len(status.NSpids) == 0 {
		return 0, err
	}
	return uint32(status.NSpids[len(status.NSpids)-1]), nil
}
