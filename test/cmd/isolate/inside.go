package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// The cgroup namespace belongs to the thread that makes it, which starts the command.
func init() { runtime.LockOSThread() }

// inside is the first process of the namespaces. It reaps orphans, as containerd's shims are.
func inside(command []string) (int, error) {
	scratch := os.Getenv(scratchVariable)
	if err := mountAll(scratch); err != nil {
		return 0, err
	}
	if out, err := exec.Command("ip", "link", "set", "lo", "up").CombinedOutput(); err != nil {
		return 0, fmt.Errorf("bring loopback up: %w: %s", err, out)
	}
	child := exec.Command(command[0], command[1:]...)
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	child.Env = append(os.Environ(), "TMPDIR=/var/lib/tmp")
	if err := errors.Join(os.Mkdir("/var/lib/tmp", 0o755), child.Start()); err != nil {
		return 0, err
	}
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		if pid == child.Process.Pid {
			return status.ExitStatus() & 0xff, nil
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, err
		}
	}
}

func mount(source, target, fstype string, flags uintptr, data string) error {
	if err := unix.Mount(source, target, fstype, flags, data); err != nil {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}

func mountAll(scratch string) error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	err := errors.Join(
		mount("proc", "/proc", "proc", 0, ""),
		mount("tmpfs", "/run", "tmpfs", 0, "mode=755"),
		mount("tmpfs", "/dev/shm", "tmpfs", 0, ""),
		mountCgroups(filepath.Base(scratch)),
	)
	for _, name := range []string{"lib", "log"} {
		dir := filepath.Join(scratch, name)
		err = errors.Join(err, os.Mkdir(dir, 0o755), mount(dir, "/var/"+name, "", unix.MS_BIND, ""))
	}
	return errors.Join(err, mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""))
}

// mountCgroups makes the node's groups the roots of all that it sees.
func mountCgroups(name string) error {
	groups, err := findCgroups(name)
	if err != nil {
		return err
	}
	for _, g := range groups {
		if err := os.WriteFile(filepath.Join(g.dir, "cgroup.procs"), []byte("0"), 0); err != nil {
			return err
		}
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("make a cgroup namespace: %w", err)
	}
	for _, g := range groups {
		if err := unix.Unmount(g.mount.Mountpoint, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount %s: %w", g.mount.Mountpoint, err)
		}
		options := strings.TrimPrefix(strings.TrimPrefix(g.mount.VFSOptions, "rw"), ",")
		options, _, _ = strings.Cut(options, ",release_agent=")
		if err := mount("cgroup", g.mount.Mountpoint, g.mount.FSType, 0, strings.Replace(options, "clone_children,", "", 1)); err != nil {
			return err
		}
		if g.mount.Mountpoint == "/sys/fs/cgroup" {
			// Under cgroup v2 our root must be empty for containers to get controllers.
			return errors.Join(os.Mkdir("/sys/fs/cgroup/init", 0o755), os.WriteFile("/sys/fs/cgroup/init/cgroup.procs", []byte("0"), 0))
		}
	}
	return nil
}
