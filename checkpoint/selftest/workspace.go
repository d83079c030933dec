package selftest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/opencontainers/cgroups"

	"github.com/cri-shim/cri-shim/runtime"
)

const (
	// A workspace is workspaceParent/workspacePrefix-PID-RANDOM. It is not in the temporary
	// directory, where any user could plant runc state for removeAbandoned to act on.
	workspaceParent = "/run"
	workspacePrefix = "cri-shim-selftest-"

	removeTimeout = time.Minute
)

// workspace is the directory that holds all of one test: runc's state, the bundle and the images.
type workspace struct {
	dir  string
	runc runtime.Runc
}

func newWorkspace(runcBinary string) (*workspace, error) {
	dir, err := os.MkdirTemp(workspaceParent, workspacePrefix+strconv.Itoa(os.Getpid())+"-")
	if err != nil {
		return nil, fmt.Errorf("%w; run as root", err)
	}
	w, err := openWorkspace(dir, runcBinary)
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return w, nil
}

func openWorkspace(dir, runcBinary string) (*workspace, error) {
	runc, err := runtime.NewRunc(runcBinary, filepath.Join(dir, "runc"))
	if err != nil {
		return nil, err
	}
	return &workspace{dir: dir, runc: runc}, nil
}

// containerID is that of the source, and then of the clone. It also names their cgroup.
func (w *workspace) containerID() string { return filepath.Base(w.dir) }

func (w *workspace) jobsDir() string { return filepath.Join(w.dir, "jobs") }

func (w *workspace) job(criu runtime.CRIU, name string) runtime.Job {
	return runtime.Job{
		CRIU:    criu,
		Images:  filepath.Join(w.dir, "images"),
		WorkDir: filepath.Join(w.jobsDir(), name),
	}
}

// remove ends the workspace's processes and deletes it, at whatever step the test stopped.
// If a process stays, so does the directory, and the next test tries again.
func (w *workspace) remove() error {
	ctx, cancel := context.WithTimeout(context.Background(), removeTimeout)
	defer cancel()
	// CRIU goes first, because it freezes the cgroup again as it leaves.
	if err := runtime.StopDumps(w.jobsDir()); err != nil {
		return err
	}
	if err := w.runc.Destroy(ctx, w.containerID()); err != nil {
		return err
	}
	// runc has no state for a restore that it did not finish, and so leaves its cgroup.
	if err := removeCgroup(w.containerID()); err != nil {
		return err
	}
	return os.RemoveAll(w.dir)
}

// removeCgroup removes a top-level cgroup, and any process in it, from every hierarchy.
func removeCgroup(name string) error {
	dirs, _ := filepath.Glob("/sys/fs/cgroup/*/" + name) // The pattern is valid.
	for _, dir := range append(dirs, "/sys/fs/cgroup/"+name) {
		if _, err := os.Stat(dir); err != nil {
			continue
		}
		runtime.Cgroup(dir).Kill()
		if err := cgroups.RemovePath(dir); err != nil {
			return err
		}
	}
	return nil
}

// removeAbandoned removes the workspaces of processes that are gone.
func removeAbandoned(runcBinary string) error {
	dirs, _ := filepath.Glob(filepath.Join(workspaceParent, workspacePrefix+"*")) // The pattern is valid.
	for _, dir := range dirs {
		if !isAbandoned(dir) {
			continue
		}
		w, err := openWorkspace(dir, runcBinary)
		if err != nil {
			return err
		}
		if err := w.remove(); err != nil {
			return err
		}
	}
	return nil
}

func isAbandoned(dir string) bool {
	owner, _, _ := strings.Cut(strings.TrimPrefix(filepath.Base(dir), workspacePrefix), "-")
	pid, err := strconv.Atoi(owner)
	return err == nil && errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)
}
