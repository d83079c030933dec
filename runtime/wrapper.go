package runtime

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// IsRuncCall reports whether cri-shim was started as a twin's OCI runtime. The
// shim always passes --root first, except for the bare "features".
func IsRuncCall(args []string) bool {
	return len(args) > 0 && args[0] == "--root" || slices.Equal(args, []string{"features"})
}

// Call is one runc command line, as containerd's shim gave it to cri-shim.
type Call struct {
	Runc
	// StateDir is the daemon's state directory.
	StateDir string
	// Variant is the name of the twin's variant.
	Variant string
	// Command is runc's subcommand.
	Command string
	// ID is the container, for create, start and delete.
	ID string

	args    []string // the whole line
	options []string // between the command and the ID
	log     string
}

// ParseCall reads a runc command line. Even with an error, the result can Report it.
func ParseCall(args []string) (*Call, error) {
	c := &Call{Runc: Runc{binary: "runc"}, args: args}
	rest := args
	for ; len(rest) > 0 && strings.HasPrefix(rest[0], "-"); rest = rest[1:] {
		if len(rest) > 1 && slices.Contains([]string{"--root", "--log", "--log-format", "--criu"}, rest[0]) {
			rest = rest[1:]
		}
	}
	global := args[:len(args)-len(rest)]
	c.root, c.log = flagValue(global, "--root"), flagValue(global, "--log")
	c.systemdCgroup = slices.Contains(global, "--systemd-cgroup")
	if len(rest) == 0 {
		return c, errors.New("--root is for containerd, which runs cri-shim as an OCI runtime; see cri-shim --help")
	}
	c.Command = rest[0]
	if len(rest) > 1 {
		c.options, c.ID = rest[1:len(rest)-1], rest[len(rest)-1]
	}
	if len(global) == 0 {
		return c, nil
	}
	root, ok := parseTwinRoot(c.root)
	if !ok {
		return c, fmt.Errorf("%s is not the Root of a twin handler; %s", c.root, InstallDropIn)
	}
	c.binary, c.StateDir, c.Variant = root.runc, root.stateDir, root.variant
	return c, nil
}

func flagValue(args []string, flag string) string {
	if i := slices.Index(args, flag); i >= 0 && i+1 < len(args) {
		return args[i+1]
	}
	return ""
}

// Bundle returns the bundle directory of a create.
func (c *Call) Bundle() string { return flagValue(c.options, "--bundle") }

// Spec reads the bundle's spec, with the root's path made absolute.
func (c *Call) Spec() (*specs.Spec, error) {
	data, err := os.ReadFile(filepath.Join(c.Bundle(), "config.json"))
	if err != nil {
		return nil, err
	}
	var spec specs.Spec
	if err := json.Unmarshal(data, &spec); err != nil {
		return nil, fmt.Errorf("read the spec in %s: %w", c.Bundle(), err)
	}
	if spec.Root == nil || spec.Process == nil || spec.Linux == nil {
		return nil, fmt.Errorf("the spec in %s is not that of a Linux container", c.Bundle())
	}
	if !filepath.IsAbs(spec.Root.Path) {
		spec.Root.Path = filepath.Join(c.Bundle(), spec.Root.Path)
	}
	return &spec, nil
}

// WriteSpec replaces the bundle's spec. containerd keeps its own copy.
func (c *Call) WriteSpec(spec *specs.Spec) error {
	data, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(c.Bundle(), "config.json"), data, 0o600)
}

// Forward replaces this process with the real runc. It returns only on failure.
func (c *Call) Forward() error {
	path, err := exec.LookPath(c.binary)
	if err != nil {
		return err
	}
	return syscall.Exec(path, append([]string{c.binary}, c.args...), os.Environ())
}

// Self returns a command that runs the wrapper again for this container, in a session of its own.
func (c *Call) Self(command string) *exec.Cmd {
	return &exec.Cmd{Path: "/proc/self/exe", Args: []string{"cri-shim", "--root", c.root, command, c.ID}, Dir: "/", SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
}

// Report hands an error to the shim, which shows the last one in runc's log.
// Standard error is the fallback only, because during a create it is the container's.
func (c *Call) Report(failure error) {
	log, err := os.OpenFile(c.log, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		err = errors.Join(json.NewEncoder(log).Encode(logEntry{"error", failure.Error()}), log.Close())
	}
	if err != nil || c.Command != "create" {
		fmt.Fprintln(os.Stderr, "cri-shim:", failure)
	}
}
