package memory

import (
	"errors"
	"fmt"
	"io"
	"os"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/runtime"
)

// A userfaultfd gives only small pages. While the processes are stopped, the page server therefore leaves
// huge ones to the wrapper, which writes them in afterwards. Otherwise it has the kernel join the small ones.

const (
	hugePagesDir = "/sys/kernel/mm/transparent_hugepage/"
	// hugeTaskBytes is one writer's share at a time. It is a multiple of x86's huge page, so that no two fault the same one in.
	hugeTaskBytes = 32 << 20
)

// HugePagePolicy reads the node's.
func HugePagePolicy() images.HugePagePolicy {
	// A kernel without huge pages lacks both files.
	mode, _ := os.ReadFile(hugePagesDir + "enabled")
	size, _ := os.ReadFile(hugePagesDir + "hpage_pmd_size")
	bytes, err := strconv.ParseUint(strings.TrimSpace(string(size)), 10, 64)
	if err != nil || strings.Contains(string(mode), "[never]") {
		return images.HugePagePolicy{}
	}
	return images.HugePagePolicy{Bytes: bytes, IsDefault: strings.Contains(string(mode), "[always]")}
}

// leftPages are those of one process that the page server has not loaded.
type leftPages struct {
	Process uint32       `json:"process"`
	File    string       `json:"file"`
	Runs    []images.Run `json:"runs"`
}

var leftPagesFile = statefile.Format[[]leftPages]{Version: 1}

// leaveHugePagesIfDue waits until CRIU has ended, since that may touch any page to the last.
func (s *server) leaveHugePagesIfDue() {
	isLoading := slices.ContainsFunc(s.spaces, func(sp *addressSpace) bool { return len(sp.workingSet) > 0 && len(sp.pending) > 0 })
	if _, err := os.Lstat(s.dir.cgroup()); isLoading || err != nil {
		return // The wrapper writes the file when CRIU has ended.
	}
	for _, sp := range s.spaces {
		s.left = append(s.left, leftPages{Process: sp.process, File: sp.file.Name, Runs: sp.pending})
		sp.pending = nil
	}
}

// hostPIDs are by the IDs that the processes have in their container.
func hostPIDs(cgroup runtime.Cgroup) (map[uint32]int, error) {
	pids, err := cgroup.Pids()
	byInner := map[uint32]int{}
	for _, pid := range pids {
		if inner, err := holdings.InnerPID(pid); err == nil {
			byInner[inner] = pid
		}
	}
	return byInner, err
}

// WriteLeftPages loads the rest of a stopped container's memory, once its page server has ended. leftPath is the Source's.
func WriteLeftPages(leftPath string, cgroup runtime.Cgroup, open func(name string) (*File, error)) error {
	left, err := leftPagesFile.Read(leftPath)
	if err != nil {
		return err
	}
	pids, err := hostPIDs(cgroup)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(min(goruntime.NumCPU(), maxLoaders))
	for _, pages := range left {
		file, err := open(pages.File)
		if err != nil || pids[pages.Process] == 0 {
			return errors.Join(fmt.Errorf("load the memory of process %d", pages.Process), err, group.Wait())
		}
		for runs := pendingPages(pages.Runs); len(runs) > 0; {
			task := runs.drop(0, (runs[0].Address/hugeTaskBytes+1)*hugeTaskBytes)
			group.Go(func() error { return writeRuns(pids[pages.Process], file, task) })
		}
	}
	return group.Wait()
}

func writeRuns(pid int, file io.ReaderAt, runs []images.Run) error {
	buffer := make([]byte, chunkBytes)
	for _, rest := range runs {
		for rest.Length > 0 {
			run := rest.Clip(0, rest.Address+chunkBytes)
			if _, err := file.ReadAt(buffer[:run.Length], int64(run.Offset)); err != nil {
				return fmt.Errorf("read saved pages: %w", err)
			}
			written, err := unix.ProcessVMWritev(pid, []unix.Iovec{{Base: &buffer[0], Len: run.Length}}, []unix.RemoteIovec{{Base: uintptr(run.Address), Len: int(run.Length)}}, 0)
			if err != nil || written != int(run.Length) {
				return errors.Join(fmt.Errorf("write the pages at %#x; the container's memory limit may be too low for them", run.Address), err)
			}
			rest = rest.Clip(run.End(), rest.End())
		}
	}
	return nil
}

// collapse asks for huge pages in running processes. It changes no byte, and may fail: it needs Linux 6.1, and free huge pages.
func collapse(cgroup runtime.Cgroup, ranges map[uint32][]images.Run) {
	pids, _ := hostPIDs(cgroup)
	for process, huge := range ranges {
		pidfd, err := unix.PidfdOpen(pids[process], 0)
		if err != nil {
			continue
		}
		for _, r := range huge {
			// One call takes at most 2 GiB.
			for start := r.Address; start < r.End(); start += hugeTaskBytes {
				area := unix.RemoteIovec{Base: uintptr(start), Len: int(min(hugeTaskBytes, r.End()-start))}
				_, _, _ = unix.Syscall6(unix.SYS_PROCESS_MADVISE, uintptr(pidfd), uintptr(unsafe.Pointer(&area)), 1, unix.MADV_COLLAPSE, 0, 0)
			}
		}
		_ = unix.Close(pidfd)
	}
}
