//go:build !amd64 && !arm64

package inject

import "golang.org/x/sys/unix"

// No vDSO has this, so Run fails before it attaches.
const (
	systemCallInstruction = "this architecture is not supported"
	instructionAlignment  = 1
)

func setCall(*unix.PtraceRegs, uint64, uint64, [6]uint64) {}

func resultOf(*unix.PtraceRegs) uint64 { return 0 }
