// Package compat decides whether a checkpoint may be restored into a container.
// The container's OCI spec, which containerd made from the request, is the
// authority: what was saved must equal it or stay within it.
package compat

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// Container is one side of a comparison.
type Container struct {
	ImageID string
	Config  *cri.ContainerConfig
	Spec    *specs.Spec
	// Fixed, if set, picks the entries of the environment that are compared.
	Fixed func([]string) []string
}

func mismatch(format string, args ...any) error {
	return fault.New(codes.FailedPrecondition, "%s; restore with the settings that the pod had, or take a new checkpoint", fmt.Sprintf(format, args...))
}

// Same fails on the first setting that differs between the saved container and the new one.
func Same(saved, now Container) error {
	if saved.Spec.Process == nil || saved.Spec.Linux == nil || saved.Spec.Root == nil {
		return mismatch("the saved spec is incomplete")
	}
	a, b := settings(saved), settings(now)
	for i := range a {
		if err := a[i].compare(b[i]); err != nil {
			return err
		}
	}
	return nil
}

// setting is one kind of thing, with a value for each name.
type setting struct {
	kind   string
	values map[string]string
	// secret values may hold credentials, and stay out of errors.
	secret bool
}

func (saved setting) compare(now setting) error {
	names := slices.AppendSeq(slices.Collect(maps.Keys(saved.values)), maps.Keys(now.values))
	slices.Sort(names)
	for _, name := range names {
		was, wasSet := saved.values[name]
		is, isSet := now.values[name]
		what := saved.kind
		if name != "" {
			what = fmt.Sprintf("%s %q", saved.kind, name)
		}
		switch {
		case !isSet:
			return mismatch("the request lacks the saved %s", what)
		case !wasSet:
			return mismatch("the checkpoint lacks the requested %s", what)
		case was != is && saved.secret:
			return mismatch("the %s differs from the saved one", what)
		case was != is:
			return mismatch("the %s is %q, and was saved as %q", what, is, was)
		}
	}
	return nil
}

func settings(c Container) []setting {
	p, linux := c.Spec.Process, c.Spec.Linux
	one := func(value string) map[string]string { return map[string]string{"": value} }
	return []setting{
		{"image", one(c.ImageID), false},
		{"command", one(fmt.Sprintf("%q", p.Args)), true},
		{"working directory", one(p.Cwd), false},
		{"user", one(fmt.Sprintf("uid %d, gid %d, groups %v", p.User.UID, p.User.GID, slices.Sorted(slices.Values(p.User.AdditionalGids)))), false},
		{"terminal", one(fmt.Sprint(p.Terminal)), false},
		{"stdin", one(fmt.Sprint(c.Config.GetStdin())), false},
		{"namespace", namespaceModes(linux), false},
		{"root file system", one(map[bool]string{true: "read-only", false: "writable"}[c.Spec.Root.Readonly]), false},
		{"device annotation", deviceRequests(c.Config), false},
		{"device", devices(linux), false},
		{"mount", mountFlags(c.Spec), false},
		{"masked path", set(linux.MaskedPaths), false},
		{"read-only path", set(linux.ReadonlyPaths), false},
		{"environment variable", environment(c), true},
		{"seccomp profile", one(seccompProfile(linux.Seccomp)), true},
	}
}

func set(names []string) map[string]string {
	values := map[string]string{}
	for _, name := range names {
		values[name] = ""
	}
	return values
}

func environment(c Container) map[string]string {
	values := map[string]string{}
	entries := c.Spec.Process.Env
	if c.Fixed != nil {
		entries = c.Fixed(entries)
	}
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
	modes := map[string]string{}
	for _, kind := range append(slices.Clone(checkedNamespaces), specs.CgroupNamespace) {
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

// devices includes the numbers because CRIU makes /dev from the checkpoint.
func devices(linux *specs.Linux) map[string]string {
	values := map[string]string{}
	for _, d := range linux.Devices {
		values[d.Path] = fmt.Sprintf("%s %d:%d", d.Type, d.Major, d.Minor)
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

func seccompProfile(profile *specs.LinuxSeccomp) string {
	encoded, _ := json.Marshal(profile) // It has no type that can fail.
	return string(encoded)
}
