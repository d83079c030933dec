#include "textflag.h"

// CPUID's leaf 0xD has the size in EBX. Neither the kernel nor x/sys reports it.
TEXT ·readXSAVEBytes(SB), NOSPLIT, $0-4
	MOVL $0xD, AX
	XORL CX, CX
	CPUID
	MOVL BX, ret+0(FP)
	RET
