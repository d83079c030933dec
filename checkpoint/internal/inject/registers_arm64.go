package inject

import "golang.org/x/sys/unix"

const (
	systemCallInstruction = "\x01\x00\x00\xd4" // svc #0
	instructionAlignment  = 4
)

func setCall(r *unix.PtraceRegs, instruction, number uint64, args [6]uint64) {
	r.Pc = instruction
	r.Regs[8] = number
	copy(r.Regs[:], args[:])
}

func resultOf(r *unix.PtraceRegs) uint64 { return r.Regs[0] }
