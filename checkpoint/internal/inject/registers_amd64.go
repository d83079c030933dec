package inject

import "golang.org/x/sys/unix"

const (
	systemCallInstruction = "\x0f\x05"
	instructionAlignment  = 1
)

func setCall(r *unix.PtraceRegs, instruction, number uint64, args [6]uint64) {
	r.Rip = instruction
	r.Rax = number
	r.Orig_rax = ^uint64(0) // The kernel has no call to restart.
	r.Rdi, r.Rsi, r.Rdx, r.R10, r.R8, r.R9 = args[0], args[1], args[2], args[3], args[4], args[5]
}

func resultOf(r *unix.PtraceRegs) uint64 { return r.Rax }
