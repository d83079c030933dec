package compat

import (
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

var checkedNamespaces = []specs.LinuxNamespaceType{
	specs.NetworkNamespace, specs.PIDNamespace, specs.IPCNamespace, specs.UTSNamespace, specs.MountNamespace, specs.UserNamespace,
}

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
		if slices.Contains(m.Options, "rshared") || slices.Contains(m.Options, "shared") {
			return fault.New(codes.FailedPrecondition, "mount %q has bidirectional propagation, which a restore cannot keep; use HostToContainer or None", m.Destination)
		}
	}
	return nil
}

// Images refuses CRIU images that would restore more than the spec allows.
func Images(set *images.Set, spec *specs.Spec, table mounts.Table) error {
	namespaces, err := set.Namespaces()
	if err != nil {
		return err
	}
	if err := checkNamespaces(namespaces, spec); err != nil {
		return err
	}
	saved, err := set.Mounts()
	if err != nil {
		return err
	}
	if err := checkMounts(saved, spec, table); err != nil {
		return err
	}
	return set.EachThread(func(thread images.Thread) error { return checkThread(thread, spec) })
}

// checkNamespaces compares the spec with the namespaces that CRIU's images have. CRIU
// enters a namespace only if they have it, and otherwise stays in the node's.
func checkNamespaces(saved map[specs.LinuxNamespaceType]bool, spec *specs.Spec) error {
	for _, kind := range checkedNamespaces {
		if _, now := runtime.Namespace(spec, kind); now && !saved[kind] {
			return mismatch("the processes were saved in the node's %s namespace, and the request gives them their own", kind)
		} else if !now && saved[kind] {
			return mismatch("the processes were saved in their own %s namespace, and the request gives them the node's", kind)
		}
	}
	return nil
}
