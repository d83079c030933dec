package pinning

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/cri-shim/cri-shim/internal/background"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/alloc"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
)

// machinePollInterval is how soon the plugin notices that CPUs or huge pages have come or gone.
const machinePollInterval = time.Second

// machineStatus is the outcome of the last look at sysfs.
type machineStatus struct {
	// fingerprint is empty after a failed read, so that the next look reads again.
	fingerprint string
	// warning is for the operator, and is empty if all is well.
	warning string
	// unusable says that no container can be placed. The warning says why.
	unusable bool
}

// refreshMachine follows a change in sysfs, if there is one. The caller holds p.mu.
func (p *Plugin) refreshMachine() {
	fingerprint := topology.Fingerprint(p.sys)
	if fingerprint == p.machine.fingerprint {
		return
	}
	before := p.machine
	machine, err := topology.Read(p.sys)
	if err != nil {
		// The machine as it was last read is the best guess.
		p.machine = machineStatus{warning: err.Error(), unusable: before.unusable}
	} else {
		p.machine = p.useMachine(machine)
		p.machine.fingerprint = fingerprint
	}
	if p.machine == before {
		return
	}
	if p.machine.warning != "" {
		slog.Warn("CPU pinning is degraded; it keeps watching sysfs", "cause", p.machine.warning)
	} else {
		slog.Info("CPU pinning has read the machine", "cpus", p.everywhere.cpus, "memoryNodes", p.everywhere.mems)
	}
	p.placeUnplaced()
	p.save()
}

// useMachine moves the pins to a new ledger for the machine. The repair loop then sends the cpusets that have changed.
func (p *Plugin) useMachine(machine *topology.Machine) machineStatus {
	online := machine.CPUs()
	ledger, err := alloc.NewLedger(machine, p.reserved.Intersection(online).List(), p.config.FullCoresOnly)
	if err != nil {
		return machineStatus{warning: fmt.Sprintf("%v; bring another CPU online, or change reserved-cpus", err), unusable: true}
	}
	pods := p.pods()
	for _, id := range slices.Sorted(maps.Keys(pods)) {
		adopted := ledger.Adopt(id, pods[id])
		if !adopted {
			slog.Warn("a pod's CPUs are now reserved, offline or needed for the shared pool; it is placed again", "pod", pods[id].Name)
			ledger.Adopt(id, withoutPins(pods[id]))
		}
	}
	p.ledger = ledger
	p.loadedPods = nil
	p.everywhere = everywhere(machine)
	for _, c := range p.containers {
		c.unplaced = true // Placing it again keeps the CPUs that it still has.
	}
	if offline := p.reserved.Difference(online); !offline.IsEmpty() {
		return machineStatus{warning: fmt.Sprintf("reserved CPUs %s are offline or do not exist; bring them online, or change reserved-cpus", offline)}
	}
	return machineStatus{}
}

// withoutPins keeps the IDs of a pod's containers, which show that their cpusets are ours.
func withoutPins(pod alloc.Pod) alloc.Pod {
	slots := map[string]alloc.Slot{}
	for name, slot := range pod.Slots {
		if slot.ID != "" {
			slots[name] = alloc.Slot{ID: slot.ID, Need: alloc.Unplaced}
		}
	}
	pod.Pool = nil
	pod.Slots = slots
	return pod
}

// awaitLedger returns once the machine has been read, or ctx has ended.
func (p *Plugin) awaitLedger(ctx context.Context) {
	for ctx.Err() == nil {
		p.mu.Lock()
		p.refreshMachine()
		ready := p.ledger != nil
		p.mu.Unlock()
		if ready {
			return
		}
		background.Sleep(ctx, machinePollInterval)
	}
}

// watchMachine follows sysfs, and lifts again the quotas that kubelet, runc or systemd have written back.
func (p *Plugin) watchMachine(ctx context.Context) {
	failing := false
	for ctx.Err() == nil {
		background.Sleep(ctx, machinePollInterval)
		err := fault.Contain(func() error {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.refreshMachine()
			return p.syncAllQuotas()
		})()
		if err != nil && !failing {
			slog.Warn("could not set a CPU quota; retrying", "error", err)
		}
		failing = err != nil
	}
}
