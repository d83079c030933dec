package compat

import "golang.org/x/sys/cpu"

// xsaveBytes is the size of the registers that the kernel has turned on.
func xsaveBytes() int {
	if !cpu.X86.HasOSXSAVE {
		return 0
	}
	return int(readXSAVEBytes())
}

func readXSAVEBytes() uint32
