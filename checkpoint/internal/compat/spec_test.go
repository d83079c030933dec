package compat

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
)

func newContainer() Container {
	return Container{ImageID: "sha256:1", Config: &cri.ContainerConfig{}, Spec: newSpec()}
}

// specCase changes one field of a spec. If it has neither refusal, a restore accepts the change.
type specCase struct {
	field string
	edit  func(*specs.Spec)
	// differs is in the error of Same, whichever of the two containers has the change.
	differs string
	// unsupported is in the error of Supported.
	unsupported string
}

var specCases = []specCase{
	// CRIU restores these as they were saved.
	{field: "Process.Args", differs: "command", edit: func(s *specs.Spec) { s.Process.Args = []string{"server --password=hunter2"} }},
	{field: "Process.Cwd", differs: "working directory", edit: func(s *specs.Spec) { s.Process.Cwd = "/tmp" }},
	{field: "Process.Env", differs: `variable "PASSWORD"`, edit: func(s *specs.Spec) { s.Process.Env[0] = "PASSWORD=hunter3" }},
	{field: "Process.Env", differs: `variable "EMPTY"`, edit: func(s *specs.Spec) { s.Process.Env = append(s.Process.Env, "EMPTY=") }},
	{field: "Process.Terminal", differs: "terminal", edit: func(s *specs.Spec) { s.Process.Terminal = true }},
	{field: "User.UID", differs: "user", edit: func(s *specs.Spec) { s.Process.User.UID = 0 }},
	{field: "User.GID", differs: "user", edit: func(s *specs.Spec) { s.Process.User.GID = 0 }},
	{field: "User.AdditionalGids", differs: "user", edit: func(s *specs.Spec) { s.Process.User.AdditionalGids = nil }},
	{field: "User.Umask", differs: "umask", edit: func(s *specs.Spec) { s.Process.User.Umask = new(uint32(0o77)) }},
	{field: "LinuxCapabilities.Bounding", differs: `bounding capability "CAP_CHOWN"`, edit: func(s *specs.Spec) { s.Process.Capabilities.Bounding = nil }},
	{field: "LinuxCapabilities.Permitted", differs: "permitted capability", edit: func(s *specs.Spec) { s.Process.Capabilities.Permitted = nil }},
	{field: "LinuxCapabilities.Effective", differs: "effective capability", edit: func(s *specs.Spec) { s.Process.Capabilities.Effective = nil }},
	{field: "LinuxCapabilities.Inheritable", differs: "inheritable capability", edit: func(s *specs.Spec) { s.Process.Capabilities.Inheritable = []string{"CAP_KILL"} }},
	{field: "LinuxCapabilities.Ambient", differs: "ambient capability", edit: func(s *specs.Spec) { s.Process.Capabilities.Ambient = []string{"CAP_KILL"} }},
	{field: "Process.Capabilities", differs: "capability", edit: func(s *specs.Spec) { s.Process.Capabilities = nil }},
	{field: "Process.NoNewPrivileges", differs: "no_new_privs", edit: func(s *specs.Spec) { s.Process.NoNewPrivileges = true }},
	{field: "Process.Rlimits", differs: `limit "RLIMIT_NOFILE"`, edit: func(s *specs.Spec) { s.Process.Rlimits = nil }},
	{field: "Process.Rlimits", differs: `limit "RLIMIT_NOFILE"`, edit: func(s *specs.Spec) { s.Process.Rlimits[0].Soft = 2048 }},
	{field: "Process.Scheduler", differs: `"unset"`, edit: func(s *specs.Spec) { s.Process.Scheduler = &specs.Scheduler{Policy: specs.SchedBatch} }},
	{field: "Process.Scheduler", differs: "scheduler", edit: func(s *specs.Spec) { s.Process.Scheduler = &specs.Scheduler{Nice: 5} }},
	{field: "Linux.Personality", differs: "personality", edit: func(s *specs.Spec) { s.Linux.Personality = &specs.LinuxPersonality{Domain: specs.PerLinux32} }},
	{field: "Linux.Namespaces", differs: `namespace "network"`, edit: func(s *specs.Spec) { dropNamespace(s, specs.NetworkNamespace) }},
	{field: "Linux.Namespaces", differs: `namespace "pid"`, edit: func(s *specs.Spec) { s.Linux.Namespaces[0].Path = "/proc/10/ns/pid" }},
	{field: "Linux.Namespaces", differs: `namespace "cgroup"`, edit: func(s *specs.Spec) { addNamespace(s, specs.CgroupNamespace) }},
	{field: "Linux.TimeOffsets", differs: "clock offset", edit: func(s *specs.Spec) { s.Linux.TimeOffsets = map[string]specs.LinuxTimeOffset{"boottime": {Secs: 1}} }},
	{field: "Linux.Devices", differs: `device "/dev/fuse"`, edit: func(s *specs.Spec) { s.Linux.Devices = nil }},
	{field: "Linux.Devices", differs: `device "/dev/fuse"`, edit: func(s *specs.Spec) { s.Linux.Devices[0].Minor = 1 }},
	{field: "Linux.Devices", differs: `device "/dev/fuse"`, edit: func(s *specs.Spec) { s.Linux.Devices[0].FileMode = new(os.FileMode(0o600)) }},
	{field: "Linux.Devices", differs: `device "/dev/fuse"`, edit: func(s *specs.Spec) { s.Linux.Devices[0].GID = new(uint32(44)) }},
	{field: "Linux.Seccomp", differs: "seccomp profile", edit: func(s *specs.Spec) { s.Linux.Seccomp = &specs.LinuxSeccomp{DefaultAction: specs.ActErrno} }},
	{field: "Linux.MaskedPaths", differs: "masked path", edit: func(s *specs.Spec) { s.Linux.MaskedPaths = nil }},
	{field: "Linux.ReadonlyPaths", differs: "read-only path", edit: func(s *specs.Spec) { s.Linux.ReadonlyPaths = nil }},
	{field: "Linux.RootfsPropagation", differs: "root propagation", edit: func(s *specs.Spec) { s.Linux.RootfsPropagation = "rslave" }},
	{field: "Root.Readonly", differs: "root file system", edit: func(s *specs.Spec) { s.Root.Readonly = true }},
	{field: "Mount.Destination", differs: `mount "/data"`, edit: func(s *specs.Spec) { s.Mounts[0].Destination = "/other" }},
	{field: "Mount.Type", differs: `mount "/data"`, edit: func(s *specs.Spec) { s.Mounts[0].Type = "tmpfs" }},
	{field: "Mount.Options", differs: `mount "/data"`, edit: func(s *specs.Spec) { s.Mounts[0].Options[1] = "ro" }},
	{field: "Hooks.CreateContainer", differs: `hook "/bin/hook"`, edit: func(s *specs.Spec) { s.Hooks = &specs.Hooks{CreateContainer: []specs.Hook{{Path: "/bin/hook"}}} }},
	{field: "Hooks.StartContainer", differs: `hook "/bin/hook"`, edit: func(s *specs.Spec) { s.Hooks = &specs.Hooks{StartContainer: []specs.Hook{{Path: "/bin/hook"}}} }},

	// Neither CRIU nor runc restores these.
	{field: "Process.IOPriority", unsupported: "I/O priority", edit: func(s *specs.Spec) { s.Process.IOPriority = &specs.LinuxIOPriority{} }},
	{field: "Process.Scheduler", unsupported: "scheduler flags", edit: func(s *specs.Spec) {
		s.Process.Scheduler = &specs.Scheduler{Flags: []specs.LinuxSchedulerFlag{specs.SchedFlagReclaim}}
	}},
	{field: "Linux.Sysctl", unsupported: "sysctls", edit: func(s *specs.Spec) { s.Linux.Sysctl = map[string]string{"net.core.somaxconn": "1"} }},
	{field: "Linux.MemoryPolicy", unsupported: "memory policy", edit: func(s *specs.Spec) { s.Linux.MemoryPolicy = &specs.LinuxMemoryPolicy{} }},
	{field: "Linux.IntelRdt", unsupported: "RDT", edit: func(s *specs.Spec) { s.Linux.IntelRdt = &specs.LinuxIntelRdt{ClosID: "gold"} }},
	{field: "Linux.NetDevices", unsupported: "network devices", edit: func(s *specs.Spec) { s.Linux.NetDevices = map[string]specs.LinuxNetDevice{"eth1": {}} }},
	{field: "Linux.Namespaces", unsupported: "user namespace", edit: func(s *specs.Spec) { addNamespace(s, specs.UserNamespace) }},
	{field: "Linux.Namespaces", unsupported: "node's PID namespace", edit: func(s *specs.Spec) { dropNamespace(s, specs.PIDNamespace) }},
	{field: "Linux.RootfsPropagation", unsupported: "bidirectional", edit: func(s *specs.Spec) { s.Linux.RootfsPropagation = "rshared" }},
	{field: "Mount.Options", unsupported: `"/data" has bidirectional`, edit: func(s *specs.Spec) { s.Mounts[0].Options[1] = "rshared" }},
	{field: "Mount.Options", unsupported: `"/data" has bidirectional`, edit: func(s *specs.Spec) { s.Mounts[0].Options[1] = "shared" }},
	{field: "Mount.UIDMappings", unsupported: "maps IDs", edit: func(s *specs.Spec) { s.Mounts[0].UIDMappings = []specs.LinuxIDMapping{{Size: 1}} }},
	{field: "Mount.GIDMappings", unsupported: "maps IDs", edit: func(s *specs.Spec) { s.Mounts[0].GIDMappings = []specs.LinuxIDMapping{{Size: 1}} }},
	{field: "Spec.Annotations", unsupported: "org.criu.config", edit: func(s *specs.Spec) { s.Annotations = map[string]string{"org.criu.config": ""} }},

	// A restore applies these.
	{field: "Process.ApparmorProfile", edit: func(s *specs.Spec) { s.Process.ApparmorProfile = "other" }},
	{field: "Process.SelinuxLabel", edit: func(s *specs.Spec) { s.Process.SelinuxLabel = "other" }},
	{field: "Process.OOMScoreAdj", edit: func(s *specs.Spec) { s.Process.OOMScoreAdj = new(1000) }},
	{field: "Linux.MountLabel", edit: func(s *specs.Spec) { s.Linux.MountLabel = "other" }},
	{field: "Linux.Resources", edit: func(s *specs.Spec) { s.Linux.Resources = &specs.LinuxResources{} }},
	{field: "Linux.CgroupsPath", edit: func(s *specs.Spec) { s.Linux.CgroupsPath = "/other" }},
	{field: "Linux.Namespaces", edit: func(s *specs.Spec) { s.Linux.Namespaces[2].Path = "/proc/20/ns/net" }},
	{field: "Mount.Source", edit: func(s *specs.Spec) { s.Mounts[0].Source = "/volumes/second" }},
	{field: "Root.Path", edit: func(s *specs.Spec) { s.Root.Path = "other" }},

	// These are for an exec, a client's window, Windows, or a user namespace, which is refused.
	{field: "Process.ExecCPUAffinity", edit: func(s *specs.Spec) { s.Process.ExecCPUAffinity = &specs.CPUAffinity{Final: "0"} }},
	{field: "Process.ConsoleSize", edit: func(s *specs.Spec) { s.Process.ConsoleSize = &specs.Box{Width: 80} }},
	{field: "Process.CommandLine", edit: func(s *specs.Spec) { s.Process.CommandLine = "other" }},
	{field: "User.Username", edit: func(s *specs.Spec) { s.Process.User.Username = "other" }},
	{field: "Linux.UIDMappings", edit: func(s *specs.Spec) { s.Linux.UIDMappings = []specs.LinuxIDMapping{{Size: 1}} }},
	{field: "Linux.GIDMappings", edit: func(s *specs.Spec) { s.Linux.GIDMappings = []specs.LinuxIDMapping{{Size: 1}} }},

	// These say the same in another way.
	{field: "Process.User", edit: func(s *specs.Spec) { slices.Reverse(s.Process.User.AdditionalGids) }},
	{field: "Process.Capabilities", edit: func(s *specs.Spec) { slices.Reverse(s.Process.Capabilities.Bounding) }},
	{field: "Process.Env", edit: func(s *specs.Spec) { slices.Reverse(s.Process.Env) }},
	{field: "Mount.Options", edit: func(s *specs.Spec) { slices.Reverse(s.Mounts[0].Options) }},
	{field: "User.Umask", edit: func(s *specs.Spec) { s.Process.User.Umask = new(uint32(0o22)) }},
}

func addNamespace(spec *specs.Spec, kind specs.LinuxNamespaceType) {
	spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: kind})
}

func TestEachFieldOfTheSpec(t *testing.T) {
	for _, tc := range specCases {
		t.Run(tc.field, func(t *testing.T) {
			changed := newContainer()
			tc.edit(changed.Spec)
			requireVerdict(t, Supported(changed.Spec), tc.unsupported)
			if tc.unsupported != "" {
				return
			}
			require.NoError(t, Same(changed, changed))
			requireVerdict(t, Same(newContainer(), changed), tc.differs)
			requireVerdict(t, Same(changed, newContainer()), tc.differs)
		})
	}
}

// A field that a later OCI spec adds would otherwise be silently ignored by a restore.
func TestEveryFieldOfTheSpecHasACase(t *testing.T) {
	for _, section := range []reflect.Type{
		reflect.TypeFor[specs.Process](),
		reflect.TypeFor[specs.User](),
		reflect.TypeFor[specs.LinuxCapabilities](),
		reflect.TypeFor[specs.Linux](),
		reflect.TypeFor[specs.Mount](),
		reflect.TypeFor[specs.Root](),
	} {
		for field := range section.Fields() {
			name := section.Name() + "." + field.Name
			require.True(t, slices.ContainsFunc(specCases, func(tc specCase) bool { return tc.field == name }), name)
		}
	}
}

func TestOnlyALowerHardLimitIsApplied(t *testing.T) {
	// The saved limits are 1024 and 4096.
	for name, tc := range map[string]struct {
		soft, hard uint64
		refusal    string
	}{
		"lower hard limit":              {soft: 1024, hard: 2048},
		"hard limit below the soft one": {soft: 512, hard: 512},
		"higher hard limit":             {soft: 1024, hard: 8192, refusal: "RLIMIT_NOFILE"},
		"both lower, and apart":         {soft: 256, hard: 512, refusal: "RLIMIT_NOFILE"},
	} {
		t.Run(name, func(t *testing.T) {
			requested := newContainer()
			requested.Spec.Process.Rlimits[0] = specs.POSIXRlimit{Type: "RLIMIT_NOFILE", Soft: tc.soft, Hard: tc.hard}
			requireVerdict(t, Same(newContainer(), requested), tc.refusal)
		})
	}
}

func TestSettingsOutsideTheSpec(t *testing.T) {
	for refusal, edit := range map[string]func(*Container){
		"image":                 func(c *Container) { c.ImageID = "sha256:2" },
		"stdin":                 func(c *Container) { c.Config.Stdin = true },
		`"cdi.k8s.io/gpu"`:      func(c *Container) { c.Config.Annotations = map[string]string{"cdi.k8s.io/gpu": "example.com/gpu=a"} },
		`"example.com/gpu=all"`: func(c *Container) { c.Config.CDIDevices = []*cri.CDIDevice{{Name: "example.com/gpu=all"}} },
		"":                      func(c *Container) { c.Config.Annotations = map[string]string{"other": "annotation"} },
	} {
		changed := newContainer()
		edit(&changed)
		requireVerdict(t, Same(newContainer(), changed), refusal)
	}
}

func TestHostnameIsComparedOnlyIfTheCallerSetsIt(t *testing.T) {
	saved := newContainer()
	requested := newContainer()
	requested.Spec.Process.Env[1] = "HOSTNAME=second"
	require.NoError(t, Same(saved, requested))
	saved.Config.Envs = []*cri.KeyValue{{Key: "HOSTNAME"}}
	requested.Config.Envs = saved.Config.Envs
	require.ErrorContains(t, Same(saved, requested), `"HOSTNAME" differs`)
}

func TestOnlyFixedVariablesAreCompared(t *testing.T) {
	saved := newContainer()
	saved.Fixed = func(entries []string) []string {
		return slices.DeleteFunc(slices.Clone(entries), func(entry string) bool { return strings.HasPrefix(entry, "POD_IP=") })
	}
	requested := newContainer()
	requested.Fixed = saved.Fixed
	requested.Spec.Process.Env = append(requested.Spec.Process.Env, "POD_IP=10.0.0.2")
	require.NoError(t, Same(saved, requested))
	requested.Spec.Process.Env[0] = "PASSWORD=other"
	require.ErrorContains(t, Same(saved, requested), "PASSWORD")
}

func TestErrorsShowNoSecret(t *testing.T) {
	for _, edit := range []func(*specs.Process){
		func(p *specs.Process) { p.Args[1] = "--password=hunter3" },
		func(p *specs.Process) { p.Env[0] = "PASSWORD=hunter3" },
	} {
		changed := newContainer()
		edit(changed.Spec.Process)
		err := Same(newContainer(), changed)
		require.Equal(t, codes.FailedPrecondition, fault.Code(err))
		require.NotContains(t, err.Error(), "hunter")
	}
}

func TestIncompleteSavedSpecIsRefused(t *testing.T) {
	for _, edit := range []func(*specs.Spec){
		func(s *specs.Spec) { s.Process = nil },
		func(s *specs.Spec) { s.Linux = nil },
		func(s *specs.Spec) { s.Root = nil },
	} {
		saved := newContainer()
		edit(saved.Spec)
		require.ErrorContains(t, Same(saved, newContainer()), "incomplete")
	}
}
