package runtime

import (
	"fmt"
	"os"
	"os/exec"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

// Restore answers a create with `runc restore`, and leaves every process stopped
// by SIGSTOP before its first instruction.
//
// runc runs in a mount namespace of its own, so that no mount outlives it however
// it ends. prepare is called in that namespace first.
func (c *Call) Restore(spec *specs.Spec, job Job, prepare func() error) error {
	// The wrapper's own streams are the container's.
	if err := chownPipes(spec.Process.User, os.Stdin, os.Stdout, os.Stderr); err != nil {
		return err
	}
	if err := c.showOwnCgroups(spec); err != nil {
		return err
	}
	// restore takes all of create's flags but this one.
	flags := slices.DeleteFunc(slices.Clone(c.options), func(flag string) bool { return flag == "--no-new-keyring" })
	cmd, err := c.restoreCommand(c.ID, spec, job, flags...)
	if err != nil {
		return err
	}
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	return runRestore(cmd, job, prepare)
}

func (r Runc) restoreCommand(id string, spec *specs.Spec, job Job, flags ...string) (*exec.Cmd, error) {
	args := []string{"--detach", "--no-subreaper"}
	if job.Lazy {
		args = append(args, "--lazy-pages")
	}
	args = slices.Concat(args, cgroupFlags(spec), labelFlags(spec), flags, []string{id})
	cmd, err := job.withOptions("leave-stopped").command(r, "restore", args...)
	if err != nil {
		return nil, err
	}
	// The shim cancels a create by killing us. Without runc, CRIU undoes its work.
	cmd.SysProcAttr = &unix.SysProcAttr{Pdeathsig: unix.SIGKILL}
	return cmd, nil
}

// runRestore runs prepare and then cmd in a new mount namespace.
func runRestore(cmd *exec.Cmd, job Job, prepare func() error) error {
	return thread.Run(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("unshare mounts: %w", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return fmt.Errorf("stop mount propagation: %w", err)
		}
		if err := prepare(); err != nil {
			return err
		}
		return withLog(cmd.Run(), job.logPath())
	})
}

// cgroupFlags leaves cgroups to runc where it can. CRIU makes a cgroup namespace
// only in a mode that manages cgroups; the caller then supplies an image without limits.
// runc 1.2 takes "ignore" and gives CRIU "soft", so the images must suit both.
func cgroupFlags(spec *specs.Spec) []string {
	if _, ok := Namespace(spec, specs.CgroupNamespace); ok {
		return []string{"--manage-cgroups-mode", "soft"}
	}
	return []string{"--manage-cgroups-mode", "ignore"}
}

// labelFlags give the mounts the new container's SELinux label. Processes get
// theirs from the images: --lsm-profile would skip one that was saved unconfined.
func labelFlags(spec *specs.Spec) []string {
	if spec.Linux.MountLabel == "" {
		return nil
	}
	return []string{"--lsm-mount-context", spec.Linux.MountLabel}
}

// chownPipes lets a user other than root open /dev/stdout. runc does this for a
// new container and not for a restored one.
func chownPipes(user specs.User, files ...*os.File) error {
	for _, f := range files {
		info, err := f.Stat()
		if err != nil || info.Mode()&os.ModeNamedPipe == 0 {
			continue
		}
		if err := f.Chown(int(user.UID), -1); err != nil {
			return err
		}
	}
	return nil
}
