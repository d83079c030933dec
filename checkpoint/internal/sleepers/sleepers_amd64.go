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
	"time"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

// The kernel's private results for an interrupted system call.
const (
	restartUnlessHandled = -514 // ERESTARTNOHAND
	restartFromBlock     = -516 // ERESTART_RESTARTBLOCK
)

// stopTimeout bounds the wait for all the sleepers to stop.
const stopTimeout = time.Second

// Protect prepares the sleeping threads of the processes, and calls freeze before
// they can go back to sleep. A thread that cannot be prepared is left to CRIU.
func Protect(pids []int, freeze func() error) error {
	// If this thread dies, the kernel detaches its tracees, which then go on sleeping.
	return thread.Run(func() error {
		var seized []int
		for _, tid := range sleepingThreads(pids) {
			if err := interrupt(tid); err == nil {
				seized = append(seized, tid)
			}
		}
		deadline := time.Now().Add(stopTimeout)
		for _, tid := range seized {
			signal, stopped := awaitStop(tid, deadline)
			if stopped {
				repeatSleep(tid)
				defer detach(tid, signal)
			}
		}
		return freeze()
	})
}

// systemCall has as many arguments as a sleep can have.
type systemCall struct {
	number uint64
	args   [4]uint64
}

// readSystemCall returns the call that a thread is blocked in. What cannot be read stays zero.
func readSystemCall(pid, tid int) systemCall {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/syscall", pid, tid))
	var call systemCall
	_, _ = fmt.Sscan(string(line), &call.number, &call.args[0], &call.args[1], &call.args[2], &call.args[3])
	return call
}

func sleepingThreads(pids []int) (tids []int) {
	for _, pid := range pids {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		for _, t := range threads {
			tid, _ := strconv.Atoi(t.Name())
			if _, ok := repeatableSleep(readSystemCall(pid, tid)); ok {
				tids = append(tids, tid)
			}
		}
	}
	return tids
}

// repeatableSleep returns the number of the call that repeats a sleep, if the sleep
// writes the remaining time over its request. A sleep that was interrupted before
// shows as restart_syscall, and is recognized by its arguments: the other calls that
// resume that way, poll and futex, have no two equal pointers.
func repeatableSleep(call systemCall) (number uint64, ok bool) {
	const (
		lowestAddress = 1 << 12
		lowestStack   = 1 << 32 // Above any timeout of poll's.
	)
	resumed := call.number == unix.SYS_RESTART_SYSCALL

	// nanosleep(request, remaining)
	request, remaining := call.args[0], call.args[1]
	if (resumed || call.number == unix.SYS_NANOSLEEP) && request >= lowestAddress && request == remaining {
		return unix.SYS_NANOSLEEP, true
	}

	// clock_nanosleep(clock, flags, request, remaining), which is relative without flags.
	clock, flags := call.args[0], call.args[1]
	request, remaining = call.args[2], call.args[3]
	if clock > unix.CLOCK_TAI || flags != 0 || request != remaining {
		return 0, false
	}
	onStack := request >= lowestStack && int64(request) > 0
	return unix.SYS_CLOCK_NANOSLEEP, call.number == unix.SYS_CLOCK_NANOSLEEP || resumed && onStack
}

func interrupt(tid int) error {
	if err := unix.PtraceSeize(tid); err != nil {
		return err
	}
	return unix.PtraceInterrupt(tid)
}

// awaitStop also returns the signal, if any, that the thread was about to be given.
func awaitStop(tid int, deadline time.Time) (signal unix.Signal, stopped bool) {
	for time.Now().Before(deadline) {
		var status unix.WaitStatus
		waited, err := unix.Wait4(tid, &status, unix.WALL|unix.WNOHANG, nil)
		if err != nil || waited == tid {
			ptraceEvent := status >> 16
			if status.Stopped() && ptraceEvent == 0 {
				signal = status.StopSignal()
			}
			return signal, status.Stopped()
		}
		time.Sleep(100 * time.Microsecond)
	}
	return 0, false
}

func repeatSleep(tid int) {
	var regs unix.PtraceRegs
	if err := unix.PtraceGetRegs(tid, &regs); err != nil || int64(regs.Rax) != restartFromBlock {
		return
	}
	number, ok := repeatableSleep(systemCall{number: regs.Orig_rax, args: [4]uint64{regs.Rdi, regs.Rsi, regs.Rdx, regs.R10}})
	if !ok {
		return
	}
	result := int64(restartUnlessHandled)
	regs.Rax = uint64(result)
	regs.Orig_rax = number
	_ = unix.PtraceSetRegs(tid, &regs)
}

func detach(tid int, signal unix.Signal) {
	_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(tid), 0, uintptr(signal), 0, 0)
}
