package pinning

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/containerd/nri/pkg/api"
	"k8s.io/utils/cpuset"

	"github.com/cri-shim/cri-shim/nri-plugins/internal/alloc"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
)

// placement is a cpuset as cgroups spell it. Empty means that none was ever set.
type placement struct{ cpus, mems string }

func everywhere(m *topology.Machine) placement {
	return placement{m.CPUs().String(), m.MemoryNodes().String()}
}

func placementOf(r *api.LinuxResources) placement {
	return placement{r.GetCpu().GetCpus(), r.GetCpu().GetMems()}
}

// container is one that has been created and has not stopped.
type container struct {
	id, podID, name string
	pod             podInfo
	need            alloc.Need
	// foreign says that someone else chose its cpuset.
	foreign bool
	// unplaced says that the ledger does not have its need.
	unplaced bool

	// told is what containerd was last told, and unconfirmed that it may not have acted.
	told        placement
	toldAt      time.Time
	unconfirmed bool
	started     bool
}

func (p *Plugin) track(pod *api.PodSandbox, ctr *api.Container) *container {
	resources := ctr.GetLinux().GetResources()
	c := &container{id: ctr.GetId(), podID: pod.GetId(), name: ctr.GetName(), pod: podFromNRI(pod), told: placementOf(resources), unplaced: true}
	if p.config.checkAnnotations(c.pod.annotations) != nil {
		c.pod.annotations = nil // It exists already, and gets the defaults.
	}
	c.need = p.config.need(c.pod, c.name, sizeFromNRI(resources))
	if !c.need.Outside {
		c.need.Near = deviceNodes(sysfs, ctr)
	}
	return c
}

func (p *Plugin) place(c *container, need alloc.Need) error {
	if err := p.ledger.Place(c.podID, p.config.pod(c.pod), c.name, c.id, need); err != nil {
		return refusal(c.name, err)
	}
	c.need, c.unplaced = need, false
	return nil
}

// placeMissed places the containers that were created while the plugin was away.
// They run already, so one that does not fit shares until it does.
func (p *Plugin) placeMissed() {
	if p.standingDown() != "" {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(p.containers)) {
		if c := p.containers[id]; c.unplaced {
			if err := p.place(c, c.need); err != nil && p.ledger.Pods()[c.podID].Slots[c.name].ID != id {
				slog.Warn("a running container stays in the shared pool", "pod", c.pod.name, "error", err)
				_ = p.ledger.Place(c.podID, p.config.pod(c.pod), c.name, c.id, alloc.Unplaced) // That needs nothing.
			}
		}
	}
}

func (p *Plugin) forget(id string) {
	if c, ok := p.containers[id]; ok {
		p.ledger.Stop(c.podID, c.name, id)
		delete(p.containers, id)
		p.podMayHaveEnded = true
	}
}

func (p *Plugin) forgetPod(id string) {
	maps.DeleteFunc(p.containers, func(_ string, c *container) bool { return c.podID == id })
	p.ledger.RemovePod(id)
}

// standingDown says why the plugin leaves all containers alone, or returns "".
func (p *Plugin) standingDown() string {
	if isReleased(p.stateDir) {
		return releasedReason
	}
	for _, c := range p.containers {
		if c.foreign {
			return "containers come with a cpuset, so kubelet's static CPU manager is in charge; set cpuManagerPolicy: none, or drop --cpu-pinning"
		}
	}
	return ""
}

func (p *Plugin) sharedPlacement() placement {
	return placement{cpuset.New(p.ledger.Shared()...).String(), p.everywhere.mems}
}

// wanted leaves a container without a cpuset for as long as it may run anywhere.
func (p *Plugin) wanted(c *container, shared placement) placement {
	if cpus, mems := p.ledger.Own(c.podID, c.name); cpus != nil {
		return placement{cpuset.New(cpus...).String(), cpuset.New(mems...).String()}
	}
	if shared == p.everywhere && c.told == (placement{}) {
		return placement{}
	}
	return shared
}

func (c *container) tell(want placement) *api.ContainerUpdate {
	c.told, c.toldAt, c.unconfirmed = want, time.Now(), true
	update := &api.ContainerUpdate{ContainerId: c.id, IgnoreFailure: true}
	update.SetLinuxCPUSetCPUs(want.cpus)
	update.SetLinuxCPUSetMems(want.mems)
	return update
}

// updates returns what containerd has yet to be told. They must travel in a reply:
// an update that a plugin sends by itself can deadlock containerd up to 2.3.4.
func (p *Plugin) updates() (updates []*api.ContainerUpdate) {
	if p.standingDown() != "" {
		return nil
	}
	shared := p.sharedPlacement()
	for _, c := range p.containers {
		if want := p.wanted(c, shared); want != c.told {
			updates = append(updates, c.tell(want))
		}
	}
	return updates
}
