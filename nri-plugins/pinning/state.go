package pinning

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/alloc"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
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
}

func statePath(stateDir string) string    { return filepath.Join(stateDir, "cpus.json") }
func presencePath(stateDir string) string { return filepath.Join(stateDir, "cpus.lock") }
func releasedPath(stateDir string) string { return filepath.Join(stateDir, "cpus.released") }

func isReleased(stateDir string) bool {
	_, err := os.Stat(releasedPath(stateDir))
	return err == nil
}

// holdPresence takes a lock that shows, as no file can after a kill, that a plugin runs.
func holdPresence(stateDir string) (*os.File, error) {
	if err := os.WriteFile(presencePath(stateDir), nil, 0o600); err != nil {
		return nil, err
	}
	return statefile.Lock(presencePath(stateDir))
}

func isPresent(stateDir string) bool {
	lock, err := statefile.TryLock(presencePath(stateDir))
	if err == nil {
		_ = lock.Close()
	}
	return errors.Is(err, statefile.ErrLocked)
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
	if err = errors.Join(err, os.RemoveAll(releasedPath(p.stateDir))); err != nil {
		slog.Error("could not load the CPU pins", "error", err)
	}
	for _, id := range slices.Sorted(maps.Keys(s.Pods)) {
		pod := s.Pods[id]
		if p.ledger.Adopt(id, pod) {
			continue
		}
		slog.Warn("a pod's CPUs are now reserved or offline; it gets others", "pod", pod.Name)
		// Its containers' IDs still show that their cpusets are ours.
		pod.Pool = nil
		for name, slot := range pod.Slots {
			pod.Slots[name] = alloc.Slot{ID: slot.ID, Need: alloc.Unplaced}
		}
		p.ledger.Adopt(id, pod)
	}
}

// save never fails a container's creation: a full disk should not stop pods.
func (p *Plugin) save() {
	err := stateFile.Write(statePath(p.stateDir), state{statefile.BootID(), p.config.Reserved, p.connected, p.standingDown(), p.ledger.Pods()})
	if err != nil && !p.saveFailed {
		slog.Error("could not save the CPU pins; they may move if cri-shim restarts", "error", err)
	}
	p.saveFailed = err != nil
}

// Release lets every container that was given a cpuset run anywhere again, and
// returns how many there were. A running plugin stands down until its next start.
func Release(ctx context.Context, stateDir string, runtime cri.RuntimeServiceClient) (count int, err error) {
	machine, err := topology.Read(os.DirFS(sysfs))
	if err != nil {
		return 0, err
	}
	if err := os.WriteFile(releasedPath(stateDir), nil, 0o600); errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	s, err := readState(stateDir)
	for _, pod := range s.Pods {
		for name, slot := range pod.Slots {
			if released, releaseErr := release(ctx, runtime, slot.ID, everywhere(machine)); releaseErr != nil {
				err = errors.Join(err, fmt.Errorf("release container %q of pod %q: %w", name, pod.Name, releaseErr))
			} else if released {
				count++
			}
		}
	}
	return count, err
}

func release(ctx context.Context, runtime cri.RuntimeServiceClient, id string, all placement) (bool, error) {
	if id == "" {
		return false, nil
	}
	resp, err := runtime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id, Verbose: true})
	if fault.Code(err) == codes.NotFound || resp.GetStatus().GetState() == cri.ContainerState_CONTAINER_EXITED {
		return false, nil
	} else if err != nil {
		return false, err
	}
	// The status lacks a cpuset that was given through NRI at creation. The spec has it.
	var info struct {
		RuntimeSpec struct {
			Linux struct {
				Resources struct{ CPU struct{ CPUs string } }
			}
		}
	}
	err = json.Unmarshal([]byte(resp.GetInfo()["info"]), &info)
	if cpus := info.RuntimeSpec.Linux.Resources.CPU.CPUs; err != nil || cpus == "" || cpus == all.cpus {
		return false, err
	}
	// An empty cpuset would mean "no change".
	_, err = runtime.UpdateContainerResources(ctx, &cri.UpdateContainerResourcesRequest{ContainerId: id, Linux: &cri.LinuxContainerResources{CpusetCpus: all.cpus, CpusetMems: all.mems}})
	return err == nil, err
}
