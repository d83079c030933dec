// Package sleepers keeps a checkpoint from cutting a sleep(3) short.
//
// The kernel resumes an interrupted sleep from state that CRIU can neither save
// nor preserve, so on x86 CRIU makes the call fail with EINTR, in the source as in
// the clone. A container whose command is busybox's "sleep 3600" would exit.
// sleep(3) has the time that remains written over its request, so the same call
// can simply be made again, and here the thread is told to do that.
package sleepers

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

// The kernel's private results for an interrupted system call.
const (
	restartUnlessHandled = -514
	restartFromBlock     = -516
)

// stopLimit bounds the wait for all the sleepers to stop.
const stopLimit = time.Second

// Protect prepares the sleeping threads of the processes, and calls freeze before
// they can go back to sleep. A thread that cannot be prepared is left to CRIU.
func Protect(pids []int, freeze func() error) error {
	// If this thread dies, the kernel lets go of its tracees, which then just sleep on.
	return thread.Run(func() error {
		var seized []int
		for _, tid := range sleepingThreads(pids) {
			if unix.PtraceSeize(tid) == nil && unix.PtraceInterrupt(tid) == nil {
				seized = append(seized, tid)
			}
		}
		deadline := time.Now().Add(stopLimit)
		for _, tid := range seized {
			if signal, stopped := awaitStop(tid, deadline); stopped {
				repeatSleep(tid)
				defer detach(tid, signal)
			}
		}
		return freeze()
	})
}

func sleepingThreads(pids []int) (tids []int) {
	for _, pid := range pids {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		for _, t := range threads {
			line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/syscall", pid, t.Name()))
			var call [5]uint64
			for i, field := range strings.SplitN(string(line), " ", len(call)+1) {
				if i < len(call) {
					call[i], _ = strconv.ParseUint(field, 0, 64)
				}
			}
			if _, ok := repeatableSleep(call); ok {
				tid, _ := strconv.Atoi(t.Name())
				tids = append(tids, tid)
			}
		}
	}
	return tids
}

// repeatableSleep takes a system call's number and arguments. A sleep that was
// interrupted before shows as restart_syscall, and is told by its arguments: the
// other calls that resume that way, poll and futex, have no two equal pointers.
func repeatableSleep(call [5]uint64) (number uint64, ok bool) {
	const lowestAddress = 1 << 12
	resumed := call[0] == unix.SYS_RESTART_SYSCALL
	if (resumed || call[0] == unix.SYS_NANOSLEEP) && call[1] >= lowestAddress && call[1] == call[2] {
		return unix.SYS_NANOSLEEP, true
	}
	const lowestStack = 1 << 32 // Above any timeout of poll's.
	relative := call[1] <= unix.CLOCK_TAI && call[2] == 0 && call[3] == call[4]
	return unix.SYS_CLOCK_NANOSLEEP, relative && (call[0] == unix.SYS_CLOCK_NANOSLEEP || resumed && call[3] >= lowestStack && int64(call[3]) > 0)
}

// awaitStop also returns the signal, if any, that the thread was about to be given.
func awaitStop(tid int, deadline time.Time) (signal unix.Signal, stopped bool) {
	for ; time.Now().Before(deadline); time.Sleep(100 * time.Microsecond) {
		var status unix.WaitStatus
		if got, err := unix.Wait4(tid, &status, unix.WALL|unix.WNOHANG, nil); err != nil || got == tid {
			if status.Stopped() && status>>16 == 0 {
				signal = status.StopSignal()
			}
			return signal, status.Stopped()
		}
	}
	return 0, false
}

func repeatSleep(tid int) {
	var regs unix.PtraceRegs
	if unix.PtraceGetRegs(tid, &regs) != nil || int64(regs.Rax) != restartFromBlock {
		return
	}
	if number, ok := repeatableSleep([5]uint64{regs.Orig_rax, regs.Rdi, regs.Rsi, regs.Rdx, regs.R10}); ok {
		result := int64(restartUnlessHandled)
		regs.Orig_rax, regs.Rax = number, uint64(result)
		_ = unix.PtraceSetRegs(tid, &regs)
	}
}

func detach(tid int, signal unix.Signal) {
	_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(tid), 0, uintptr(signal), 0, 0)
}
