// Command isolate runs a command in network, mount, PID and cgroup namespaces of
// its own, with an empty /run, /var/lib and /var/log. When the command ends, all
// that it started or wrote there is gone.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

// scratchVariable is set in the copy of this program that runs inside.
const scratchVariable = "CRI_SHIM_ISOLATED"

func main() {
	run := outside
	if os.Getpid() == 1 && os.Getenv(scratchVariable) != "" {
		run = inside
	}
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: isolate COMMAND [ARGUMENT...]")
		os.Exit(2)
	}
	code, err := run(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "isolate:", err)
		code = max(code, 1)
	}
	os.Exit(code)
}

func outside(command []string) (code int, err error) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	scratch, err := os.MkdirTemp("/var/tmp", "cri-shim-node-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	groups, err := makeCgroups(filepath.Base(scratch))
	defer func() { err = errors.Join(err, groups.remove()) }()
	if err != nil {
		return 0, err
	}
	first := exec.Command("/proc/self/exe", command...)
	first.Stdin, first.Stdout, first.Stderr = os.Stdin, os.Stdout, os.Stderr
	first.Env = append(os.Environ(), scratchVariable+"="+scratch)
	first.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS,
		Pdeathsig:  syscall.SIGKILL,
	}
	if err := first.Start(); err != nil {
		return 0, err
	}
	return wait(first, groups, signals), nil
}

// wait keeps thawing once the node is dying: under cgroup v1 a frozen process
// cannot be killed, and the namespace's first process waits for all the others.
func wait(first *exec.Cmd, groups cgroups, signals <-chan os.Signal) int {
	done := make(chan struct{})
	go func() {
		_ = first.Wait()
		close(done)
	}()
	for {
		select {
		case <-done:
			return first.ProcessState.ExitCode() & 0xff
		case <-signals:
			_ = first.Process.Kill()
		case <-time.After(time.Second):
			// An exiting process has let go of its executable.
			if _, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", first.Process.Pid)); err != nil {
				groups.thaw()
			}
		}
	}
}
