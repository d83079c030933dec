package memory

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/runtime"
)

// blockedThread is one uninterruptible sleep of a thread. Once the thread is woken, it never has an equal value again.
type blockedThread struct {
	tid int
	// switches counts the times that it has gone to sleep.
	switches string
}

// findForkers returns the threads of a container that are blocked in a fork.
func findForkers(cgroup runtime.Cgroup) (forkers []blockedThread, err error) {
	pids, err := cgroup.Pids()
	if err != nil && !isGone(err) {
		return nil, err
	}
	var others []blockedThread
	for _, pid := range pids {
		tasks, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid)) // The pattern is valid.
		for _, task := range tasks {
			tid, _ := strconv.Atoi(filepath.Base(task))
			if _, ok := readBlocked(tid); !ok {
				continue
			}
			// Reading the system call waits for the thread to leave its CPU, so the count is final only after that.
			inFork := isInFork(tid)
			thread, ok := readBlocked(tid)
			if ok && inFork {
				forkers = append(forkers, thread)
			} else if ok {
				others = append(others, thread)
			}
		}
	}
	if len(forkers) == 0 {
		return others, nil // A 32-bit program has other numbers for its system calls.
	}
	return forkers, nil
}

func readBlocked(tid int) (thread blockedThread, isBlocked bool) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", tid)) // A thread that has gone is not blocked.
	_, rest, _ := strings.Cut(string(status), "\nvoluntary_ctxt_switches:")
	switches, _, _ := strings.Cut(rest, "\n")
	return blockedThread{tid: tid, switches: switches}, strings.Contains(string(status), "\nState:\tD")
}

func (t blockedThread) hasWoken() bool {
	now, isBlocked := readBlocked(t.tid)
	return !isBlocked || now != t
}

func isInFork(tid int) bool {
	const amd64Fork = 57 // musl uses it.
	call, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", tid))
	first, _, _ := strings.Cut(string(call), " ")
	number, _ := strconv.Atoi(first)
	return number == unix.SYS_CLONE || number == unix.SYS_CLONE3 || number == amd64Fork && goruntime.GOARCH == "amd64"
}

type addressRange struct{ start, end uint64 }

// hiddenAreas returns the areas whose pages a child of the thread does not get: those with MADV_WIPEONFORK or MADV_DONTFORK.
func hiddenAreas(tid int) (hidden []addressRange, err error) {
	smaps, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", tid))
	if isGone(err) {
		return nil, nil // The kernel abandons the fork of a thread that is killed.
	}
	var bounds string
	for line := range strings.Lines(string(smaps)) {
		key, value, _ := strings.Cut(line, " ")
		if !strings.HasSuffix(key, ":") {
			bounds = key
		}
		if key != "VmFlags:" || !strings.Contains(value, " wf ") && !strings.Contains(value, " dc ") {
			continue
		}
		var area addressRange
		if _, err := fmt.Sscanf(bounds, "%x-%x", &area.start, &area.end); err != nil {
			return nil, fmt.Errorf("read the memory area %q: %w", bounds, err)
		}
		hidden = append(hidden, area)
	}
	return hidden, err
}

func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) }
