// Package inject makes system calls in a stopped process, for state that only the process itself can set up.
// They have the process's own rights and pass its seccomp filter. None of its code runs, and it stays stopped.
package inject

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

const (
	maxVDSOBytes = 1 << 20
	// systemCallStop is the signal that PTRACE_O_TRACESYSGOOD reports.
	systemCallStop = unix.SIGTRAP | 0x80
	maxErrno       = 4095
)

// Process is valid during the call of Run's function.
type Process struct {
	pid       int
	memory    *os.File
	registers unix.PtraceRegs
	// instruction is the address of a system call instruction.
	instruction uint64
	// page is ours, so that no argument touches memory that may not have been loaded yet.
	page uint64
}

// Run lets use make calls in the main thread of pid. After an error the process is unfit to run.
func Run(pid int, use func(*Process) error) (err error) {
	p := &Process{pid: pid}
	p.memory, err = os.OpenFile(fmt.Sprintf("/proc/%d/mem", pid), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer p.memory.Close()
	if err := p.findInstruction(); err != nil {
		return err
	}
	// If this thread ends while it is attached, the kernel kills the process.
	return thread.Run(func() error { return p.whileAttached(use) })
}

// findInstruction looks in the vDSO, which every process has.
func (p *Process) findInstruction() error {
	process, err := procfs.NewProc(p.pid)
	if err != nil {
		return err
	}
	areas, err := process.ProcMaps()
	if err != nil {
		return err
	}
	for _, area := range areas {
		if area.Pathname != "[vdso]" {
			continue
		}
		code := make([]byte, min(area.EndAddr-area.StartAddr, maxVDSOBytes))
		if _, err := p.memory.ReadAt(code, int64(area.StartAddr)); err != nil {
			return err
		}
		for offset := 0; offset < len(code); offset += instructionAlignment {
			if bytes.HasPrefix(code[offset:], []byte(systemCallInstruction)) {
				p.instruction = uint64(area.StartAddr) + uint64(offset)
				return nil
			}
		}
	}
	return errors.New("it has no vDSO with a system call instruction")
}

func (p *Process) whileAttached(use func(*Process) error) error {
	var mask uint64
	allSignals := ^uint64(0)
	pageBytes := uint64(os.Getpagesize())
	steps := []func() error{
		func() error { return unix.PtraceSeize(p.pid) },
		func() error { return unix.PtraceInterrupt(p.pid) },
		func() error {
			_, err := p.awaitStop()
			return err
		},
		func() error { return unix.PtraceSetOptions(p.pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL) },
		func() error { return unix.PtraceGetRegs(p.pid, &p.registers) },
		func() error { return p.signalMask(unix.PTRACE_GETSIGMASK, &mask) },
		func() error { return p.signalMask(unix.PTRACE_SETSIGMASK, &allSignals) },
		func() (err error) {
			const noFile = ^uint64(0)
			p.page, err = p.call(unix.SYS_MMAP, [6]uint64{0, pageBytes, unix.PROT_READ | unix.PROT_WRITE, unix.MAP_PRIVATE | unix.MAP_ANONYMOUS, noFile})
			return err
		},
		func() error { return use(p) },
		func() error {
			_, err := p.call(unix.SYS_MUNMAP, [6]uint64{p.page, pageBytes})
			return err
		},
		func() error { return p.signalMask(unix.PTRACE_SETSIGMASK, &mask) },
		func() error { return unix.PtraceSetRegs(p.pid, &p.registers) },
		// The kernel puts it back into its group stop.
		func() error { return unix.PtraceDetach(p.pid) },
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// SetLock is fcntl with F_SETLK.
func (p *Process) SetLock(fd int, lock unix.Flock_t) error {
	argument := unsafe.Slice((*byte)(unsafe.Pointer(&lock)), unsafe.Sizeof(lock))
	if _, err := p.memory.WriteAt(argument, int64(p.page)); err != nil {
		return err
	}
	_, err := p.call(unix.SYS_FCNTL, [6]uint64{uint64(fd), unix.F_SETLK, p.page})
	return err
}

func (p *Process) call(number uint64, args [6]uint64) (uint64, error) {
	registers := p.registers
	setCall(&registers, p.instruction, number, args)
	if err := unix.PtraceSetRegs(p.pid, &registers); err != nil {
		return 0, err
	}
	const entryAndExit = 2
	for range entryAndExit {
		if err := p.runToSystemCallStop(); err != nil {
			return 0, err
		}
	}
	if err := unix.PtraceGetRegs(p.pid, &registers); err != nil {
		return 0, err
	}
	result := resultOf(&registers)
	if result != 0 && -result <= maxErrno {
		return 0, unix.Errno(-result)
	}
	return result, nil
}

// runToSystemCallStop passes on a SIGSTOP, the one signal that the mask does not hold back.
func (p *Process) runToSystemCallStop() error {
	for passOn := unix.Signal(0); ; {
		if err := unix.PtraceSyscall(p.pid, int(passOn)); err != nil {
			return err
		}
		status, err := p.awaitStop()
		isEvent := status>>16 != 0
		switch {
		case err != nil || status.StopSignal() == systemCallStop:
			return err
		case isEvent:
			passOn = 0
		case status.StopSignal() == unix.SIGSTOP:
			passOn = unix.SIGSTOP
		default:
			return fmt.Errorf("it got the signal %s", unix.SignalName(status.StopSignal()))
		}
	}
}

func (p *Process) awaitStop() (status unix.WaitStatus, err error) {
	if _, err := unix.Wait4(p.pid, &status, unix.WALL, nil); err != nil {
		return status, err
	}
	if !status.Stopped() {
		return status, errors.New("it has ended")
	}
	return status, nil
}

func (p *Process) signalMask(request uintptr, mask *uint64) error {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, request, uintptr(p.pid), unsafe.Sizeof(*mask), uintptr(unsafe.Pointer(mask)), 0, 0)
	if errno != 0 {
		return os.NewSyscallError("ptrace", errno)
	}
	return nil
}
