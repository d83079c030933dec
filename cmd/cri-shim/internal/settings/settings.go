// Package settings defines the daemon's settings, once, as flags.
package settings

import (
	"errors"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/cri-shim/cri-shim/nri-plugins/pinning"
	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/server"
)

// Where things are unless the operator says otherwise.
const (
	DefaultListen     = "/run/cri-shim/cri-shim.sock"
	DefaultContainerd = "/run/containerd/containerd.sock"
	DefaultStateDir   = "/var/lib/cri-shim"
)

// Settings configure the daemon.
type Settings struct {
	Listen                 string
	Containerd             string
	StateDir               string
	MaxParallelCheckpoints int
	Pulls                  server.PullLimits
	CPUPinning             bool
	Pinning                pinning.Config
}

// AddPathFlags is AddFlags for a command that needs only to find things.
func (s *Settings) AddPathFlags(flags *pflag.FlagSet) {
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	s.AddFlags(all)
	for _, name := range []string{"containerd", "state-dir"} {
		flags.AddFlag(all.Lookup(name))
	}
}

// AddFlags defines a flag for each setting.
func (s *Settings) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.Listen, "listen", DefaultListen, "`socket` to serve the CRI on")
	flags.StringVar(&s.Containerd, "containerd", DefaultContainerd, "containerd's `socket`")
	flags.StringVar(&s.StateDir, "state-dir", DefaultStateDir, "`directory` for cri-shim's own state")
	flags.IntVar(&s.MaxParallelCheckpoints, "max-parallel-checkpoints", 2, "pods that may be checkpointed at once; others wait, running")
	flags.IntVar(&s.Pulls.Parallel, "max-parallel-pulls", 3, "image pulls that may run at once; 0 for no limit")
	flags.IntVar(&s.Pulls.PerRegistry, "max-parallel-pulls-per-registry", 0, "image pulls that may run at once from one registry; 0 for no limit")
	flags.IntVar(&s.Pulls.Queued, "max-queued-pulls", 1024, "image pulls that may wait; further ones are refused")
	flags.DurationVar(&s.Pulls.Timeout, "pull-timeout", 0, "how long a pull may run once it is admitted; 0 for no limit")
	flags.StringSliceVar(&s.Pulls.UrgentNamespaces, "priority-pull-namespace", []string{"kube-system"}, "`namespaces` whose pulls go first")
	flags.BoolVar(&s.CPUPinning, "cpu-pinning", false, "give Guaranteed containers with whole CPUs their own")
	flags.BoolVar(&s.Pinning.Strict, "cpu-pinning-strict", false, "refuse a container that should be pinned while the plugin is not connected")
	flags.StringVar(&s.Pinning.Policy, "cpu-policy", "best-effort", "`policy` for NUMA nodes: best-effort, restricted or single-numa-node")
	flags.StringVar(&s.Pinning.Scope, "cpu-scope", "container", "`unit` of placement: container or pod")
	flags.StringSliceVar(&s.Pinning.Allowed, "cpu-choices", pinning.Choices(), "`values` that a pod's CPU annotations may have")
	flags.BoolVar(&s.Pinning.FullCoresOnly, "full-cores-only", false, "never split a core between a pinned container and others")
	flags.StringVar(&s.Pinning.Reserved, "reserved-cpus", "", "`CPUs` that no container may use, such as 0-1,8")
	flags.StringVar(&s.Pinning.Socket, "nri-socket", "/var/run/nri/nri.sock", "containerd's NRI `socket`")
}

// Load checks the settings and makes their paths absolute.
func (s *Settings) Load() (err error) {
	if s.Listen, err = runtime.SocketPath(s.Listen); err != nil {
		return err
	}
	if s.Containerd, err = runtime.SocketPath(s.Containerd); err != nil {
		return err
	}
	if s.Listen == s.Containerd {
		return errors.New("--listen and --containerd name the same socket")
	}
	if s.MaxParallelCheckpoints < 1 {
		return errors.New("--max-parallel-checkpoints must be at least 1")
	}
	if min(s.Pulls.Parallel, s.Pulls.PerRegistry, s.Pulls.Queued) < 0 || s.Pulls.Timeout < 0 {
		return errors.New("a limit on pulls cannot be negative")
	}
	if s.Pinning.Socket, err = runtime.SocketPath(s.Pinning.Socket); err != nil {
		return err
	}
	if err := s.Pinning.Check(); err != nil {
		return err
	}
	s.StateDir, err = filepath.Abs(s.StateDir)
	return err
}
