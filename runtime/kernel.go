package runtime

import (
	"fmt"
	goruntime "runtime"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/version"
)

// kernel is what decides which versions of CRIU work on a node.
type kernel struct {
	// release is as uname gives it.
	release string
	// arch is in Go's notation.
	arch string
	// hasPointerAuth is set if processes on arm64 sign their return addresses.
	hasPointerAuth bool
}

func runningKernel() (kernel, error) {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return kernel{}, fmt.Errorf("read the kernel's version: %w", err)
	}
	return kernel{
		release:        unix.ByteSliceToString(name.Release[:]),
		arch:           goruntime.GOARCH,
		hasPointerAuth: hasPointerAuth(),
	}, nil
}

func hasPointerAuth() bool {
	const (
		atHWCAP   = 16
		hwcapPACA = 1 << 30
	)
	if goruntime.GOARCH != "arm64" {
		return false
	}
	vector, _ := unix.Auxv() // It fails only in a program that is loaded as a C library.
	for _, entry := range vector {
		if entry[0] == atHWCAP {
			return entry[1]&hwcapPACA != 0
		}
	}
	return false
}

// minCRIU returns the oldest CRIU that works on the kernel. An older one starts
// and passes `criu check`, and then fails once the pod is frozen, or at the restore.
func (k kernel) minCRIU() int {
	switch {
	case k.isAtLeast(7, 1):
		return 40201
	case k.isAtLeast(6, 16):
		// TCP sockets no longer have the options for passing credentials, which CRIU read.
		return 40200
	case k.isAtLeast(6, 13) && k.arch == "amd64":
		// The vDSO's data is split into two mappings.
		return 40100
	case k.hasPointerAuth:
		// The keys must be saved with each thread.
		return 40100
	}
	// This one added network-lock=skip.
	return 31900
}

func (k kernel) isAtLeast(major, minor uint) bool {
	v, err := version.ParseGeneric(k.release)
	return err == nil && v.AtLeast(version.MajorMinor(major, minor))
}
