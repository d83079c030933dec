package runtime

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

const (
	// dumpGrace is how long CRIU may take to fail by itself before it is killed.
	dumpGrace = 10 * time.Second
	// killGrace is how long a killed CRIU may take to disappear.
	killGrace = 5 * time.Second
)

// Dump saves a container's processes and leaves them as they were, frozen or not.
// When ctx ends, it makes CRIU fail, and returns once CRIU has let go of them.
func (r Runc) Dump(ctx context.Context, id string, job Job, linkRemap bool) error {
	cmd, err := job.command(r, "checkpoint", "--leave-running", "--tcp-skip-in-flight", "--parent-path", job.Parent, fmt.Sprintf("--pre-dump=%t", job.PreDump),
		"--manage-cgroups-mode", "ignore", fmt.Sprintf("--link-remap=%t", linkRemap), id)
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

// StopDumps ends every dump whose work directory is dir or lies below it, even
// one that an earlier cri-shim started.
//
// CRIU handles no signal, and only its own clean-up takes its parasite out of the
// processes and their sockets out of repair mode. So it is given a file size limit
// of zero: with SIGXFSZ blocked, its next write fails and it backs out in order.
func StopDumps(dir string) error {
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		pids, err := dumpProcesses(dir)
		if err != nil || len(pids) == 0 {
			return err
		}
		if time.Since(start) > dumpGrace+killGrace {
			return fmt.Errorf("stop CRIU: processes %v outlived SIGKILL; the output disk may be hung", pids)
		}
		for _, pid := range pids {
			// Errors mean that the process has just gone.
			_ = unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{}, nil)
			if time.Since(start) > dumpGrace {
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
	}
}

// dumpProcesses finds runc and CRIU by their working directory. Unlike a recorded
// process ID, that can neither be missed nor reused. They have no terminal,
// which tells them from an operator who is having a look.
func dumpProcesses(dir string) ([]int, error) {
	resolved, err := filepath.EvalSymlinks(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	procs, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	var pids []int
	for _, p := range procs {
		if cwd, _ := p.Cwd(); !strings.HasPrefix(cwd+"/", resolved+"/") {
			continue
		}
		if stat, err := p.Stat(); err == nil && stat.TTY == 0 {
			pids = append(pids, p.PID)
		}
	}
	return pids, nil
}
