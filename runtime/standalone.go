package runtime

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Standalone is a container that runs without containerd, for trying out the node.
type Standalone struct {
	ID string
	// Bundle is an existing directory, which takes the spec and runc's files.
	Bundle string
	Spec   *specs.Spec
	// Stdin and Stdout are ends of pipes.
	Stdin  *os.File
	Stdout *os.File
}

func (s Standalone) pidPath() string { return filepath.Join(s.Bundle, "init.pid") }

// flags writes the spec, and returns the flags that lead runc to it.
func (s Standalone) flags() ([]string, error) {
	if err := writeSpec(s.Bundle, s.Spec); err != nil {
		return nil, err
	}
	return []string{"--bundle", s.Bundle, "--pid-file", s.pidPath()}, nil
}

// RunStandalone starts a container, and returns the ID of its first process.
// It takes no context, because a runc that is killed leaves its work half done.
func (r Runc) RunStandalone(s Standalone) (int, error) {
	flags, err := s.flags()
	if err != nil {
		return 0, err
	}
	logPath := filepath.Join(s.Bundle, "runc.log")
	args := r.args("--log", logPath, "--log-format", "json", "run", "--detach")
	args = append(args, flags...)
	cmd := exec.Command(r.binary, append(args, s.ID)...)
	cmd.Stdin = s.Stdin
	cmd.Stdout = s.Stdout
	// A Ctrl-C meant for cri-shim must not reach runc.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Run(); err != nil {
		return 0, withLog(err, logPath)
	}
	return readPid(s.pidPath())
}

// RestoreStandalone restores a container as Call.Restore does, stopped, and returns
// the ID of its first process. When ctx ends, it makes CRIU fail.
func (r Runc) RestoreStandalone(ctx context.Context, s Standalone, job Job) (int, error) {
	flags, err := s.flags()
	if err != nil {
		return 0, err
	}
	cmd, err := r.restoreCommand(s.ID, s.Spec, job, flags...)
	if err != nil {
		return 0, err
	}
	cmd.Stdin = s.Stdin
	cmd.Stdout = s.Stdout
	// A Ctrl-C meant for cri-shim must not reach CRIU, which would die of it.
	cmd.SysProcAttr.Setsid = true
	// StopDumps finds runc and CRIU by their directory, whatever they are doing.
	stop := context.AfterFunc(ctx, func() { _ = StopDumps(job.WorkDir) })
	defer stop()
	if err := runRestore(cmd, job, func() error { return nil }); err != nil {
		return 0, err
	}
	return readPid(s.pidPath())
}
