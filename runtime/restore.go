package runtime

import (
	"errors"
	"fmt"
	"os"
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
	job.Options = append(slices.Clone(job.Options), "leave-stopped")
	args := slices.Concat([]string{"--detach", "--no-subreaper", fmt.Sprintf("--lazy-pages=%t", job.Lazy)}, cgroupFlags(spec), labelFlags(spec),
		slices.DeleteFunc(slices.Clone(c.options), func(o string) bool { return o == "--no-new-keyring" }),
		[]string{c.ID})
	cmd, err := job.command(c.Runc, "restore", args...)
	if err != nil {
		return err
	}
	// These are the container's streams.
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// The shim cancels a create by killing us. Without runc, CRIU undoes its work.
	cmd.SysProcAttr = &unix.SysProcAttr{Pdeathsig: unix.SIGKILL}
	if err := errors.Join(chownPipes(spec.Process.User, os.Stdin, os.Stdout, os.Stderr), c.showOwnCgroups(spec)); err != nil {
		return err
	}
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
func cgroupFlags(spec *specs.Spec) []string {
	if _, ok := Namespace(spec, specs.CgroupNamespace); ok {
		return []string{"--manage-cgroups-mode", "soft"}
	}
	return []string{"--manage-cgroups-mode", "ignore"}
}

// labelFlags give the mounts the new container's SELinux label. Processes get
// theirs from the images: --lsm-profile would skip one that was saved unconfined.
func labelFlags(spec *specs.Spec) []string {
	if label := spec.Linux.MountLabel; label != "" {
		return []string{"--lsm-mount-context", label}
	}
	return nil
}

// chownPipes lets a user other than root open /dev/stdout. runc does this for a
// new container and not for a restored one.
func chownPipes(user specs.User, files ...*os.File) error {
	for _, f := range files {
		if info, err := f.Stat(); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
			if err := f.Chown(int(user.UID), -1); err != nil {
				return err
			}
		}
	}
	return nil
}
