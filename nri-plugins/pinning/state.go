package pinning

import (
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"

	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/alloc"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/cfs"
)

const releasedReason = "the pins were released; restart cri-shim to pin again"

// Pins end with the boot, so the file need not wait for the disk.
var stateFile = statefile.Format[state]{Version: 1}

type state struct {
	Boot         string               `json:"boot"`
	Reserved     string               `json:"reserved,omitempty"`
	Connected    bool                 `json:"connected"`
	StandingDown string               `json:"standingDown,omitempty"`
	Pods         map[string]alloc.Pod `json:"pods"`
	// Warning says what is wrong with the machine.
	Warning         string               `json:"warning,omitempty"`
	LiftedPodQuotas map[cfs.Cgroup]int64 `json:"liftedPodQuotas,omitempty"`
}

func statePath(stateDir string) string       { return filepath.Join(stateDir, "cpus.json") }
func runningLockPath(stateDir string) string { return filepath.Join(stateDir, "cpus.lock") }
func releasedPath(stateDir string) string    { return filepath.Join(stateDir, "cpus.released") }

func isReleased(stateDir string) bool {
	_, err := os.Stat(releasedPath(stateDir))
	return err == nil
}

// lockAsRunning takes a lock that shows, as no file can after a kill, that a plugin runs.
func lockAsRunning(stateDir string) (*os.File, error) {
	if err := os.WriteFile(runningLockPath(stateDir), nil, 0o600); err != nil {
		return nil, err
	}
	return statefile.Lock(runningLockPath(stateDir))
}

func readState(stateDir string) (state, error) {
	s, err := stateFile.Read(statePath(stateDir))
	if errors.Is(err, fs.ErrNotExist) || err == nil && s.Boot != statefile.BootID() {
		return state{}, nil
	}
	return s, err
}

func (p *Plugin) load() {
	s, err := readState(p.stateDir)
	err = errors.Join(err, os.RemoveAll(releasedPath(p.stateDir)))
	if err != nil {
		slog.Error("could not load the CPU pins", "error", err)
	}
	p.loadedPods = s.Pods
	maps.Copy(p.liftedPodQuotas, s.LiftedPodQuotas)
}

func (p *Plugin) pods() map[string]alloc.Pod {
	if p.ledger == nil {
		return p.loadedPods
	}
	return p.ledger.Pods()
}

// save never fails a container's creation: a full disk should not stop pods.
func (p *Plugin) save() {
	err := stateFile.Write(statePath(p.stateDir), state{
		Boot:            statefile.BootID(),
		Reserved:        p.config.Reserved,
		Connected:       p.connected,
		StandingDown:    p.inactiveReason(),
		Pods:            p.pods(),
		Warning:         p.machine.warning,
		LiftedPodQuotas: p.liftedPodQuotas,
	})
	if err != nil && !p.saveFailed {
		slog.Error("could not save the CPU pins; they may move if cri-shim restarts", "error", err)
	}
	p.saveFailed = err != nil
}
