package capture

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/runtime"
)

var checkpointJournal = statefile.Format[checkpointIntent]{Version: 1, Durable: true}

// checkpointIntent is written before a checkpoint touches anything, and names
// all that it may touch. One undo therefore serves a failure and a crash alike.
type checkpointIntent struct {
	ID      string           `json:"id"`
	Boot    string           `json:"boot"`
	Output  string           `json:"output"`
	WorkDir string           `json:"workDir"`
	Cgroups []runtime.Cgroup `json:"cgroups"`
	Hold    nethold.Hold     `json:"hold"`

	path string
}

func (m *Capturer) newCheckpointIntent(id string, src *source, output string) *checkpointIntent {
	netns, _ := runtime.Namespace(src.pod.Spec, specs.NetworkNamespace)
	intent := &checkpointIntent{
		ID:      id,
		Boot:    statefile.BootID(),
		Output:  output,
		WorkDir: filepath.Join(m.StateDir, workDir, id),
		Hold:    nethold.Hold{Namespace: netns, Name: id},
		path:    filepath.Join(m.StateDir, journalDir, "checkpoint-"+id+".json"),
	}
	for _, c := range src.containers {
		intent.Cgroups = append(intent.Cgroups, c.cgroup)
	}
	return intent
}

// release lets the pod run. It goes on after an error.
func (in *checkpointIntent) release() error {
	// Removing a hold waits for the kernel, and the processes need not.
	released := make(chan error, 1)
	go func() { released <- fault.Contain(in.Hold.Release)() }()
	var errs []error
	for _, cgroup := range in.Cgroups {
		if err := cgroup.Thaw(); err != nil {
			errs = append(errs, fmt.Errorf("thaw %s: %w", cgroup, err))
		}
	}
	return errors.Join(append(errs, <-released)...)
}

func (in *checkpointIntent) forget() error {
	return errors.Join(os.RemoveAll(in.WorkDir), checkpointJournal.Remove(in.path))
}

// undo puts the pod and the output directory back as they were.
func (in *checkpointIntent) undo() error {
	var errs []error
	if in.Boot == statefile.BootID() {
		// CRIU goes first, because it freezes the cgroup again as it leaves.
		errs = append(errs, runtime.StopDumps(in.WorkDir))
		for _, cgroup := range in.Cgroups {
			pids, _ := cgroup.Pids() // A container that is gone has no sockets.
			holdings.LeaveRepairMode(pids)
		}
		errs = append(errs, in.release())
	}
	if err := errors.Join(append(errs, format.Discard(in.Output, in.ID))...); err != nil {
		return err
	}
	return in.forget()
}

func JournalEntries(stateDir, kind string) (paths []string) {
	dir := filepath.Join(stateDir, journalDir)
	names, _ := fs.Glob(os.DirFS(dir), kind+"-*.json") // It fails only on a bad pattern.
	for _, name := range names {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

// Recover undoes the checkpoints that were left unfinished in stateDir.
func Recover(stateDir string) error {
	var errs []error
	for _, path := range JournalEntries(stateDir, "checkpoint") {
		intent, err := checkpointJournal.Read(path)
		if err == nil {
			intent.path = path
			slog.Warn("undoing an interrupted checkpoint", "output", intent.Output)
			err = intent.undo()
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
