package compat

import (
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/runtime"
)

var checkedNamespaces = []specs.LinuxNamespaceType{
	specs.NetworkNamespace, specs.PIDNamespace, specs.IPCNamespace, specs.UTSNamespace, specs.MountNamespace, specs.UserNamespace,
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
		_, requested := runtime.Namespace(spec, kind)
		if requested && !saved[kind] {
			return mismatch("the processes were saved in the node's %s namespace, and the request gives them their own", kind)
		}
		if !requested && saved[kind] {
			return mismatch("the processes were saved in their own %s namespace, and the request gives them the node's", kind)
		}
	}
	return nil
}
