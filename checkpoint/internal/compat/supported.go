package compat

import (
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

// Supported refuses a container that could not be restored, or not safely.
// It applies to both the source of a checkpoint and the target of a restore.
func Supported(spec *specs.Spec) error {
	if _, ok := runtime.Namespace(spec, specs.UserNamespace); ok {
		return fault.New(codes.FailedPrecondition, "it has a user namespace, which CRIU cannot restore into; run the pod with hostUsers: true")
	}
	if _, ok := runtime.Namespace(spec, specs.PIDNamespace); !ok {
		return fault.New(codes.FailedPrecondition, "it is in the node's PID namespace, where its process IDs may be taken; run the pod without hostPID")
	}
	if _, ok := spec.Annotations["org.criu.config"]; ok {
		return fault.New(codes.FailedPrecondition, "its annotation org.criu.config would choose CRIU's options; remove it")
	}
	for _, m := range spec.Mounts {
		if slices.ContainsFunc(m.Options, isBidirectional) {
			return fault.New(codes.FailedPrecondition, "mount %q has bidirectional propagation, which a restore cannot keep; use HostToContainer or None", m.Destination)
		}
		if len(m.UIDMappings) > 0 || len(m.GIDMappings) > 0 {
			return fault.New(codes.FailedPrecondition, "mount %q maps IDs, which a restore cannot do; mount it without mappings", m.Destination)
		}
	}
	if lost := lostSetting(spec); lost != "" {
		return fault.New(codes.FailedPrecondition, "it has %s, which a restore would lose; turn off the annotation, NRI plugin or base runtime spec that sets it", lost)
	}
	return nil
}

func isBidirectional(propagation string) bool {
	return propagation == "rshared" || propagation == "shared"
}

// lostSetting names a setting that CRIU does not save and that runc applies only
// to a new container. It returns "" if the spec has none.
func lostSetting(spec *specs.Spec) string {
	switch {
	case spec.Process.IOPriority != nil:
		return "an I/O priority"
	case spec.Process.Scheduler != nil && len(spec.Process.Scheduler.Flags) > 0:
		return "scheduler flags"
	case len(spec.Linux.Sysctl) > 0:
		return "sysctls of its own, apart from the pod's"
	case spec.Linux.MemoryPolicy != nil:
		return "a NUMA memory policy"
	case spec.Linux.IntelRdt != nil:
		return "an Intel RDT class"
	case len(spec.Linux.NetDevices) > 0:
		return "network devices of its own"
	case isBidirectional(spec.Linux.RootfsPropagation):
		return "a root file system with bidirectional propagation"
	}
	return ""
}
