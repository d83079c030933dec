// Package settings defines the daemon's settings, once, as flags.
package settings

import (
	"errors"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/cri-shim/cri-shim/runtime"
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
}

// AddFlags defines a flag for each setting.
func (s *Settings) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.Listen, "listen", DefaultListen, "`socket` to serve the CRI on")
	flags.StringVar(&s.Containerd, "containerd", DefaultContainerd, "containerd's `socket`")
	flags.StringVar(&s.StateDir, "state-dir", DefaultStateDir, "`directory` for cri-shim's own state")
	flags.IntVar(&s.MaxParallelCheckpoints, "max-parallel-checkpoints", 2, "pods that may be checkpointed at once; others wait, running")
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
	s.StateDir, err = filepath.Abs(s.StateDir)
	return err
}
