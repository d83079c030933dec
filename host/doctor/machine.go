package doctor

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/pkg/cap"
	"github.com/moby/sys/userns"
	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/version"
)

func checkKernel(context.Context) finding {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return found(fail, "%v", err)
	}
	release := unix.ByteSliceToString(name.Release[:])
	// openat2 and pidfd_getfd came in 5.6, and 5.10 is the first long-term release after it.
	v, err := version.ParseGeneric(release)
	if err != nil || v.LessThan(version.MajorMinor(5, 10)) {
		return found(fail, "Linux %s is too old for checkpoints; use 5.10 or later", release)
	}
	if _, err := os.Stat("/proc/sys/kernel/ns_last_pid"); err != nil {
		return found(fail, "Linux %s lacks CONFIG_CHECKPOINT_RESTORE; use a kernel that has it", release)
	}
	if err := checkFanotify(); err != nil {
		return found(warn, "Linux %s cannot load runtime hooks (%v), so Java, Node, Python and Ruby are not captured automatically; "+
			"use a kernel with CONFIG_FANOTIFY_ACCESS_PERMISSIONS, or raise fs.fanotify.max_user_groups", release, err)
	}
	return found(pass, "Linux %s with checkpoint support", release)
}

// checkFanotify asks for the event with which a runtime gets its hook. Nothing executes a directory, so that holds up nobody.
func checkFanotify() error {
	group, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC, unix.O_RDONLY)
	if errors.Is(err, unix.EPERM) {
		return nil // The check of the capabilities reports that.
	}
	if err != nil {
		return os.NewSyscallError("fanotify_init", err)
	}
	defer unix.Close(group)
	return os.NewSyscallError("fanotify_mark", unix.FanotifyMark(group, unix.FAN_MARK_ADD, unix.FAN_OPEN_EXEC_PERM, unix.AT_FDCWD, "/"))
}

func checkCapabilities(context.Context) finding {
	if userns.RunningInUserNS() {
		return found(warn, "in a user namespace, where CRIU cannot save pods; forwarding works, and checkpoints need real root")
	}
	held, err := cap.Current()
	if err != nil || !slices.Contains(held, "CAP_SYS_RESOURCE") {
		return found(warn, "without CAP_SYS_RESOURCE, CRIU can save only processes that run as root; give that capability to the node's systemd and to cri-shim.service, or run the container as root")
	}
	return found(pass, "CAP_SYS_RESOURCE is held")
}

func checkCgroups(context.Context) finding {
	if cgroups.IsCgroup2UnifiedMode() {
		return found(pass, "v2")
	}
	if _, err := os.Stat("/sys/fs/cgroup/freezer/tasks"); err != nil {
		return found(fail, "v1 without a freezer; mount it at /sys/fs/cgroup/freezer, or boot with cgroup v2")
	}
	return found(pass, "v1 with a freezer")
}

func checkLSM(context.Context) finding {
	if _, err := os.Stat("/sys/fs/selinux/enforce"); err == nil {
		return found(warn, "SELinux is on, and restores under it are untested; try one before you rely on them")
	}
	enabled, _ := os.ReadFile("/sys/module/apparmor/parameters/enabled") // A kernel without AppArmor has no such file.
	if strings.HasPrefix(string(enabled), "Y") {
		return found(pass, "AppArmor is on; SELinux, which is untested, is off")
	}
	return found(pass, "AppArmor is off; SELinux, which is untested, is off")
}
