// Package settings defines the daemon's settings, once, as flags.
package settings

import (
	"errors"
	"path/filepath"

	"github.com/spf13/pflag"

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
	s.StateDir, err = filepath.Abs(s.StateDir)
	return err
}
