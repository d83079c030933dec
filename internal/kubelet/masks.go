package kubelet

import (
	"regexp"
	"slices"
)

var cpuMask = regexp.MustCompile(`^/sys/devices/system/cpu/cpu\d+/[a-z_]+$`)

// IsCPUMask reports whether a masked path is of the kind that kubelet lists for each of its node's CPUs, as it does thermal_throttle.
// Those differ from node to node, and a clone gets its own pod's.
func IsCPUMask(path string) bool { return cpuMask.MatchString(path) }

// WithoutCPUMasks returns a new list.
func WithoutCPUMasks(maskedPaths []string) []string {
	return slices.DeleteFunc(slices.Clone(maskedPaths), IsCPUMask)
}
