package hostnet

import (
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cri-shim/cri-shim/runtime"
)

// Wrap carries out one runc command for a pod on the twin. It returns only on failure.
func Wrap(call *runtime.Call) error {
	if call.Command != "create" {
		return call.Forward()
	}
	spec, err := call.Spec()
	if err != nil {
		return err
	}
	moveToHost(spec)
	if err := call.WriteSpec(spec); err != nil {
		return err
	}
	return call.Forward()
}

// moveToHost makes the spec what later versions of containerd write.
func moveToHost(spec *specs.Spec) {
	spec.Hostname = ""
	spec.Linux.Namespaces = slices.DeleteFunc(spec.Linux.Namespaces, func(ns specs.LinuxNamespace) bool {
		return ns.Type == specs.NetworkNamespace || ns.Type == specs.UTSNamespace
	})
	maps.DeleteFunc(spec.Linux.Sysctl, func(name, _ string) bool { return strings.HasPrefix(name, "net.") })
	for i, m := range spec.Mounts {
		// Only the owner of a network namespace may mount a sysfs for it.
		if m.Type == "sysfs" {
			spec.Mounts[i] = specs.Mount{Source: "/sys", Destination: m.Destination, Type: "bind", Options: []string{"rbind", "rro", "nosuid", "nodev", "noexec"}}
		}
	}
}
