package compat

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/cri-shim/cri-shim/internal/kubelet"
)

// setting is one kind of thing that a restore cannot change, such as the mounts.
type setting struct {
	kind string
	// values has an entry for each thing of that kind. If there can be only one, its name is "".
	values map[string]string
	// secret values may hold credentials, and stay out of errors.
	secret bool
	// hint says why the setting may differ though the pod is the same.
	hint string
}

// settings lists what CRIU restores as it was saved, whatever the new spec says.
// It has the same kinds, in the same order, for every container.
func settings(c Container) []setting {
	const defaultUmask = 0o022 // runc's.
	process := c.Spec.Process
	linux := c.Spec.Linux
	capabilities := capabilitiesOf(process)
	return []setting{
		{kind: "image", values: single(c.ImageID)},
		{kind: "command", values: single(fmt.Sprintf("%q", process.Args)), secret: true},
		{kind: "working directory", values: single(process.Cwd)},
		{kind: "user", values: single(describeUser(process.User))},
		{kind: "umask", values: single(fmt.Sprintf("%04o", ptr.Deref(process.User.Umask, defaultUmask)))},
		{kind: "terminal", values: single(fmt.Sprint(process.Terminal))},
		{kind: "stdin", values: single(fmt.Sprint(c.Config.GetStdin()))},
		{kind: "namespace", values: namespaceModes(linux)},
		{kind: "root file system", values: single(describeRoot(c.Spec.Root))},
		{kind: "device annotation", values: deviceRequests(c.Config)},
		{kind: "bounding capability", values: namesOnly(capabilities.Bounding)},
		{kind: "permitted capability", values: namesOnly(capabilities.Permitted)},
		{kind: "effective capability", values: namesOnly(capabilities.Effective)},
		{kind: "inheritable capability", values: namesOnly(capabilities.Inheritable)},
		{kind: "ambient capability", values: namesOnly(capabilities.Ambient)},
		{kind: "no_new_privs flag", values: single(fmt.Sprint(process.NoNewPrivileges))},
		{kind: "device", values: devices(linux, c.Config.GetLinux().GetSecurityContext().GetPrivileged())},
		{kind: "mount", values: mountFlags(c.Spec)},
		{kind: "root propagation", values: single(linux.RootfsPropagation)},
		{kind: "masked path", values: namesOnly(kubelet.WithoutCPUMasks(linux.MaskedPaths))},
		{kind: "read-only path", values: namesOnly(linux.ReadonlyPaths)},
		{kind: "environment variable", values: environment(c), secret: true},
		{kind: "seccomp profile", values: single(asJSON(linux.Seccomp)), secret: true, hint: seccompHint(c.Config)},
		{kind: "scheduler", values: single(asJSON(process.Scheduler))},
		{kind: "personality", values: single(asJSON(linux.Personality))},
		{kind: "clock offset", values: clockOffsets(linux)},
		{kind: "hook", values: containerHooks(c.Spec.Hooks)},
	}
}

func seccompHint(config *cri.ContainerConfig) string {
	profile := config.GetLinux().GetSecurityContext().GetSeccomp()
	if profile != nil && profile.GetProfileType() == cri.SecurityProfile_RuntimeDefault {
		return "RuntimeDefault is containerd's own profile, which an upgrade of containerd may change"
	}
	return ""
}

func single(value string) map[string]string { return map[string]string{"": value} }

func namesOnly(names []string) map[string]string {
	values := map[string]string{}
	for _, name := range names {
		values[name] = ""
	}
	return values
}

func asJSON[T any](section *T) string {
	if section == nil {
		return "unset"
	}
	encoded, _ := json.Marshal(section) // No part of a spec can fail.
	return string(encoded)
}

func capabilitiesOf(process *specs.Process) specs.LinuxCapabilities {
	return ptr.Deref(process.Capabilities, specs.LinuxCapabilities{})
}

func describeUser(user specs.User) string {
	return fmt.Sprintf("uid %d, gid %d, groups %v", user.UID, user.GID, slices.Sorted(slices.Values(user.AdditionalGids)))
}

func describeRoot(root *specs.Root) string {
	if root.Readonly {
		return "read-only"
	}
	return "writable"
}

func environment(c Container) map[string]string {
	entries := c.Spec.Process.Env
	if c.Fixed != nil {
		entries = c.Fixed(entries)
	}
	values := map[string]string{}
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	// containerd adds the pod's hostname, unless the caller sets the variable.
	if !slices.ContainsFunc(c.Config.GetEnvs(), func(e *cri.KeyValue) bool { return e.GetKey() == "HOSTNAME" }) {
		delete(values, "HOSTNAME")
	}
	return values
}

func namespaceModes(linux *specs.Linux) map[string]string {
	modes := map[string]string{string(specs.CgroupNamespace): "the node's"}
	for _, kind := range checkedNamespaces {
		modes[string(kind)] = "the node's"
	}
	for _, ns := range linux.Namespaces {
		modes[string(ns.Type)] = "the container's"
		if ns.Path != "" {
			modes[string(ns.Type)] = "the pod's"
		}
	}
	return modes
}

func deviceRequests(config *cri.ContainerConfig) map[string]string {
	values := map[string]string{}
	for key, value := range config.GetAnnotations() {
		if strings.HasPrefix(key, "cdi.k8s.io/") {
			values[key] = value
		}
	}
	for _, device := range config.GetCDIDevices() {
		values[device.GetName()] = ""
	}
	return values
}

// devices includes the numbers, modes and owners because CRIU makes /dev from the checkpoint.
// A privileged container has every device of the node's, whose owners change with each login, and may open any of them.
func devices(linux *specs.Linux, privileged bool) map[string]string {
	const defaultMode = fs.FileMode(0o666) // runc's.
	values := map[string]string{}
	for _, d := range linux.Devices {
		values[d.Path] = fmt.Sprintf("%s %d:%d", d.Type, d.Major, d.Minor)
		if !privileged {
			values[d.Path] += fmt.Sprintf(", mode %04o, owner %d:%d", ptr.Deref(d.FileMode, defaultMode).Perm(), ptr.Deref(d.UID, 0), ptr.Deref(d.GID, 0))
		}
	}
	return values
}

// mountFlags leaves out each mount's source, which is the new pod's to choose.
func mountFlags(spec *specs.Spec) map[string]string {
	values := map[string]string{}
	for _, m := range spec.Mounts {
		values[m.Destination] = m.Type + " " + strings.Join(slices.Sorted(slices.Values(m.Options)), ",")
	}
	return values
}

func clockOffsets(linux *specs.Linux) map[string]string {
	values := map[string]string{}
	for clock, offset := range linux.TimeOffsets {
		values[clock] = fmt.Sprintf("%d s and %d ns", offset.Secs, offset.Nanosecs)
	}
	return values
}

// containerHooks has the programs that runc runs inside a new container, and not inside
// a restored one. What they did is in the checkpoint. Their arguments may name the pod.
func containerHooks(hooks *specs.Hooks) map[string]string {
	values := map[string]string{}
	if hooks == nil {
		return values
	}
	for _, hook := range slices.Concat(hooks.CreateContainer, hooks.StartContainer) {
		values[hook.Path] = ""
	}
	return values
}
