package holdings

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

func (h *Holdings) checkProcess(p *Process, pids []int) error {
	if p.stat.State == "Z" && len(p.Threads) > 1 {
		return p.refuseForNow("has ended its main thread while others run, which CRIU cannot save", "have the main thread wait for them")
	}
	if p.PID != int(h.Root) && !slices.Contains(pids, p.stat.PPID) {
		return p.refuseForNow("does not descend from the container's first process: it is an exec session, or an orphan in a shared PID namespace", "end it and try again")
	}
	if p.PID != int(h.Root) && p.stat.VSize > 0 && shareMemory(p.PID, p.stat.PPID) {
		return p.refuseForNow("still shares its parent's memory, inside vfork or posix_spawn", "try again once it has started its program")
	}
	return cmp.Or(checkSchedulers(p), checkTimers(p))
}

func shareMemory(a, b int) bool {
	const kcmpVM = 1
	order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(a), uintptr(b), kcmpVM, 0, 0, 0)
	return errno == 0 && order == 0
}

// checkSchedulers refuses the policies that CRIU saves and then cannot restore.
func checkSchedulers(p *Process) error {
	for _, tid := range p.Threads {
		attributes, err := unix.SchedGetAttr(tid, 0)
		if err == nil && attributes.Policy >= unix.SCHED_DEADLINE {
			return p.Refuse("has a thread under SCHED_DEADLINE or SCHED_EXT, which CRIU cannot restore", "use another scheduling policy")
		}
	}
	return nil
}

var timerThread = regexp.MustCompile(`(?m)^notify: \w+/tid\.(\d+)$`)

func checkTimers(p *Process) error {
	timers, err := os.ReadFile(fmt.Sprintf("/proc/%d/timers", p.PID))
	for _, match := range timerThread.FindAllSubmatch(timers, -1) {
		tid, _ := strconv.Atoi(string(match[1]))
		if !slices.Contains(p.Threads, tid) {
			return p.refuseForNow("has a POSIX timer that is aimed at a thread which has ended", "delete the timer before its thread ends")
		}
		if tid == p.PID {
			p.HasMainThreadTimer = true
		}
	}
	return err
}
