// Package restrict keeps from a container two kernel features that CRIU cannot save, that runtimes
// use without being asked, and that they do without if the kernel lacks them: io_uring and Multipath TCP.
//
// It adds a seccomp filter beneath the container's own, and leaves the spec as it is. The kernel
// obeys the strictest of a process's filters, so this can allow nothing that the pod's profile forbids.
// Unlike a sysctl it works on the host network too, and touches no other pod there.
package restrict

import (
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"unsafe"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Features are the ones to keep out.
type Features struct {
	IOURing      bool
	MultipathTCP bool
}

var (
	asksForIOURing      = regexp.MustCompile(`^UV_USE_IO_URING=0*[1-9]`)
	asksForMultipathTCP = regexp.MustCompile(`^GODEBUG=(.*,)?multipathtcp=[1-3](,|$)`)
)

// For returns the features that a container has not asked for itself.
// hasMultipathSysctl says that its pod has turned Multipath TCP on.
func For(spec *specs.Spec, hasMultipathSysctl bool) Features {
	return Features{
		IOURing:      !slices.ContainsFunc(spec.Process.Env, asksForIOURing.MatchString) && !allowsIOURing(spec.Linux.Seccomp),
		MultipathTCP: !slices.ContainsFunc(spec.Process.Env, asksForMultipathTCP.MatchString) && !hasMultipathSysctl,
	}
}

// allowsIOURing counts only a profile that names it. The CRI cannot tell "Unconfined" from no choice at all.
func allowsIOURing(profile *specs.LinuxSeccomp) bool {
	return profile != nil && slices.ContainsFunc(profile.Syscalls, func(rule specs.LinuxSyscall) bool {
		return slices.Contains(rule.Names, "io_uring_setup") && (rule.Action == specs.ActAllow || rule.Action == specs.ActLog)
	})
}

// These are offsets in a struct seccomp_data, on a little-endian machine.
const (
	numberOffset        = 0
	architectureOffset  = 4
	thirdArgumentOffset = 32
)

var architectures = map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}

// program gives the errors of a kernel that was built without the features.
func (f Features) program() (program []bpf.Instruction) {
	if f.IOURing {
		// This call has the same number on every architecture.
		program = append(program,
			bpf.LoadAbsolute{Off: numberOffset, Size: 4},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.SYS_IO_URING_SETUP, SkipFalse: 1},
			bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		)
	}
	if f.MultipathTCP {
		program = append(program,
			bpf.LoadAbsolute{Off: architectureOffset, Size: 4},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: architectures[runtime.GOARCH], SkipFalse: 5},
			bpf.LoadAbsolute{Off: numberOffset, Size: 4},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.SYS_SOCKET, SkipFalse: 3},
			bpf.LoadAbsolute{Off: thirdArgumentOffset, Size: 4},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.IPPROTO_MPTCP, SkipFalse: 1},
			bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.EPROTONOSUPPORT)},
		)
	}
	return append(program, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW})
}

// Exec filters the calling thread for good, and calls exec on it. The program that exec starts,
// and all that this starts in turn, inherit the filter.
func (f Features) Exec(exec func() error) error {
	runtime.LockOSThread()
	if f == (Features{}) {
		return exec()
	}
	instructions, err := bpf.Assemble(f.program())
	if err != nil {
		return err
	}
	var filter []unix.SockFilter
	for _, in := range instructions {
		filter = append(filter, unix.SockFilter{Code: in.Op, Jt: in.Jt, Jf: in.Jf, K: in.K})
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}

	// Without the flag, older kernels slow a filtered process down with speculation barriers.
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("keep io_uring and Multipath TCP from the container: %w", errno)
	}
	return exec()
}
