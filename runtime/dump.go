package runtime

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

const (
	// dumpAbortTimeout is how long CRIU may take to fail by itself before it is killed.
	dumpAbortTimeout = 10 * time.Second
	// dumpKillTimeout is how long a killed CRIU may take to disappear.
	dumpKillTimeout = 5 * time.Second
	// pollInterval is how often to look for processes that should be ending.
	pollInterval = 10 * time.Millisecond
)

// noPluginsDir is an empty directory in a job's WorkDir, where CRIU runs.
const noPluginsDir = "no-plugins"

// Dump saves a container's processes and leaves them as they were, frozen or not.
// When ctx ends, it makes CRIU fail, and returns once CRIU has let go of them.
func (r Runc) Dump(ctx context.Context, id string, job Job, linkRemap bool) error {
	cmd, err := r.dumpCommand(id, job, linkRemap)
	if err != nil {
		return err
	}
	// A Ctrl-C meant for cri-shim must not reach CRIU, which would die of it.
	cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true}
	err = thread.Run(func() error {
		// The mask is inherited through runc. See StopDumps.
		var mask unix.Sigset_t
		mask.Val[0] = 1 << (unix.SIGXFSZ - 1)
		if err := unix.PthreadSigmask(unix.SIG_BLOCK, &mask, nil); err != nil {
			return err
		}
		return cmd.Start()
	})
	if err != nil {
		return fmt.Errorf("start runc: %w", err)
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	select {
	case err := <-exited:
		return withLog(err, job.logPath())
	case <-ctx.Done():
		return errors.Join(context.Cause(ctx), StopDumps(job.WorkDir))
	}
}

func (r Runc) dumpCommand(id string, job Job, linkRemap bool) (*exec.Cmd, error) {
	// CRIU's CUDA plugin thaws the cgroup in every dump, and the pod would run while
	// its files are saved. A restore needs no such care: there a plugin turns itself
	// off unless it took part in the dump.
	if err := os.MkdirAll(filepath.Join(job.WorkDir, noPluginsDir), 0o700); err != nil {
		return nil, err
	}
	job = job.withOptions("libdir " + noPluginsDir)

	args := []string{"--leave-running", "--manage-cgroups-mode", "ignore"}
	if job.Parent != "" {
		args = append(args, "--parent-path", job.Parent)
	}
	if job.PreDump {
		args = append(args, "--pre-dump")
	}
	// A runc that has a flag for an option overrides the configuration file, even if the flag is left out.
	if r.features.hasSkipInFlightFlag {
		args = append(args, "--tcp-skip-in-flight")
	} else {
		job = job.withOptions("skip-in-flight")
	}
	if linkRemap && r.features.hasLinkRemapFlag {
		args = append(args, "--link-remap")
	} else if linkRemap {
		job = job.withOptions("link-remap")
	}
	return job.command(r, "checkpoint", append(args, id)...)
}

// StopDumps ends every dump whose work directory is dir or lies below it, even
// one that an earlier cri-shim started.
//
// CRIU handles no signal, and only its own clean-up takes its parasite out of the
// processes and their sockets out of repair mode. So it is given a file size limit
// of zero: with SIGXFSZ blocked, its next write fails and it backs out in order.
func StopDumps(dir string) error {
	start := time.Now()
	for {
		pids, err := dumpProcesses(dir)
		if err != nil || len(pids) == 0 {
			return err
		}
		if time.Since(start) > dumpAbortTimeout+dumpKillTimeout {
			return fmt.Errorf("stop CRIU: processes %v outlived SIGKILL; the output disk may be hung", pids)
		}
		for _, pid := range pids {
			// Errors mean that the process has just gone.
			_ = unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{}, nil)
			if time.Since(start) > dumpAbortTimeout {
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
		time.Sleep(pollInterval)
	}
}

// dumpProcesses finds runc and CRIU by their working directory. Unlike a recorded
// process ID, that can neither be missed nor reused. They have no terminal,
// which tells them from an operator who is having a look.
func dumpProcesses(dir string) ([]int, error) {
	resolved, err := filepath.EvalSymlinks(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	procs, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	var pids []int
	for _, p := range procs {
		cwd, _ := p.Cwd() // A process that has just gone has none.
		if !strings.HasPrefix(cwd+"/", resolved+"/") {
			continue
		}
		stat, err := p.Stat()
		if err == nil && stat.TTY == 0 {
			pids = append(pids, p.PID)
		}
	}
	return pids, nil
}
