// Package launch gives a language runtime its hook at the moment that it is executed, so that no script before it
// sees a variable of ours, and the decision can rest on the real file, arguments and environment.
//
// Each container that starts cold has a watcher: a process outside its cgroup that belongs to containerd's shim.
//
//  1. fanotify holds each execve on the container's mounts until the watcher has looked at the file.
//  2. For a runtime, it also holds the next open, which is the dynamic loader's first. None of the program has run.
//  3. There the watcher attaches, makes the process call execve again with the hook added, and detaches.
//
// It cannot attach at the first step: within execve, the kernel may hold the lock that ptrace needs.
//
// While the container is observed, the watcher also reports who reads a file that has the pod's name.
//
// Whatever fails, the program runs as it would have, without a hook. The kernel lets all that it holds go on when the watcher ends.
package launch

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// The watcher inherits these descriptors.
const (
	groupFD = iota + 3
	rootFD
	firstProcessFD
)

// The watcher's environment has its settings.
const (
	firstPidVariable = "FIRST_PID"
	lifetimeVariable = "LIFETIME"
)

// Lifetime says how long a watcher is needed. None outlives its container.
type Lifetime string

const (
	// Always is for a container that is meant to be saved at any time.
	Always Lifetime = "always"
	// WhileObserving ends when the hooks' observing does.
	WhileObserving Lifetime = "while-observing"
	// WhileStarting ends after startingTime, since a node has only so many fanotify groups.
	WhileStarting Lifetime = "while-starting"

	startingTime = 10 * time.Minute
)

// Start runs the command that calls Watch, for a container that has been created and not yet started.
func Start(watcher *exec.Cmd, firstPid int, lifetime Lifetime) error {
	root, err := os.OpenFile(fmt.Sprintf("/proc/%d/root", firstPid), unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer root.Close()
	pidfd, err := unix.PidfdOpen(firstPid, 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	firstProcess := os.NewFile(uintptr(pidfd), "pidfd")
	defer firstProcess.Close()
	file, err := newGroup()
	if err != nil {
		return err
	}
	defer file.Close()
	g, err := groupFor(file, root, firstPid)
	if err != nil {
		return err
	}
	// The marks are made here, so that the container's start need not wait for the watcher's.
	if err := g.mark(unix.FAN_MARK_ADD, unix.FAN_OPEN_EXEC_PERM); err != nil {
		return err
	}
	watcher.ExtraFiles = []*os.File{file, root, firstProcess}
	if isObserving(root) {
		held, err := g.markNameFiles()
		if err != nil {
			return err
		}
		defer held.Close()
		lock, err := lockWatchedFile(root)
		if err != nil {
			return err
		}
		defer lock.Close()
		watcher.ExtraFiles = append(watcher.ExtraFiles, held, lock)
	}
	watcher.Env = append(os.Environ(), firstPidVariable+"="+strconv.Itoa(firstPid), lifetimeVariable+"="+string(lifetime))
	return watcher.Start()
}
