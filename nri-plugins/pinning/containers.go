package pinning

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/containerd/nri/pkg/api"
	"k8s.io/utils/cpuset"

	"github.com/cri-shim/cri-shim/nri-plugins/internal/alloc"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/cfs"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
)

// placement is a cpuset as cgroups spell it. Empty means that none was ever set.
type placement struct{ cpus, mems string }

// unknownPlacement equals no real one, so a container that has it is sent its cpuset again.
var unknownPlacement = placement{cpus: "unknown"}

func everywhere(m *topology.Machine) placement {
	return placement{cpus: m.CPUs().String(), mems: m.MemoryNodes().String()}
}

func placementOf(r *api.LinuxResources) placement {
	return placement{cpus: r.GetCpu().GetCpus(), mems: r.GetCpu().GetMems()}
}

// container is one that has been created and has not stopped.
type container struct {
	id, podID, name string
	pod             podInfo
	// size is as in containerd's spec.
	size size
	need alloc.Need
	// foreign says that someone else chose its cpuset.
	foreign bool
	// unplaced says that the ledger does not have its need.
	unplaced bool

	// sent is the cpuset that containerd was last given, and unconfirmed says that it may not have applied it.
	sent        placement
	sentAt      time.Time
	unconfirmed bool
	started     bool
	// applied is the cpuset that containerd last reported, or unknownPlacement while a different one is on its way.
	applied placement

	// cgroup and podCgroup are set only in a Guaranteed pod, since no other has its quotas lifted.
	cgroup, podCgroup cfs.Cgroup
	// podResizedTo is the pod's CPU limit in thousandths, if kubelet has announced a new one.
	podResizedTo int64
}

func (p *Plugin) track(pod *api.PodSandbox, ctr *api.Container) *container {
	resources := ctr.GetLinux().GetResources()
	c := &container{
		id:       ctr.GetId(),
		podID:    pod.GetId(),
		name:     ctr.GetName(),
		pod:      podFromNRI(pod),
		size:     sizeFromNRI(resources),
		sent:     placementOf(resources),
		applied:  placementOf(resources),
		unplaced: true,
	}
	if c.pod.guaranteed() {
		c.podCgroup = cfs.PodCgroup(c.pod.cgroupParent)
		c.cgroup = c.podCgroup.Container(ctr.GetLinux().GetCgroupsPath())
	}
	if p.config.checkAnnotations(c.pod.annotations) != nil {
		c.pod.annotations = nil // It exists already, and gets the defaults.
	}
	c.need = p.config.need(c.pod, c.name, c.size)
	if !c.need.Outside {
		c.need.Near = deviceNodes(sysfs, ctr)
		c.need.HugePages = p.hugePagesFor(pod, ctr)
	}
	return c
}

// needAt returns a container's need at another size, and whether that differs. Devices and huge pages cannot be resized.
func (p *Plugin) needAt(c *container, s size) (need alloc.Need, changed bool) {
	need = p.config.need(c.pod, c.name, s)
	need.Near = c.need.Near
	need.HugePages = c.need.HugePages
	return need, need.CPUs != c.need.CPUs || need.Memory != c.need.Memory
}

func (p *Plugin) place(c *container, need alloc.Need) error {
	if err := p.ledger.Place(c.podID, p.config.pod(c.pod), c.name, c.id, need); err != nil {
		return errCannotPin(c.name, err)
	}
	c.need = need
	c.unplaced = false
	return nil
}

// placeUnplaced places the containers that were created while the plugin was away.
// They run already, so one that does not fit shares until it does.
func (p *Plugin) placeUnplaced() {
	if p.inactiveReason() != "" {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(p.containers)) {
		c := p.containers[id]
		if !c.unplaced {
			continue
		}
		err := p.place(c, c.need)
		if err != nil && !p.inLedger(c) {
			slog.Warn("a running container stays in the shared pool", "pod", c.pod.name, "error", err)
			_ = p.ledger.Place(c.podID, p.config.pod(c.pod), c.name, c.id, alloc.Unplaced) // That needs nothing, so it cannot fail.
		}
	}
}

func (p *Plugin) inLedger(c *container) bool {
	return p.ledger.Pods()[c.podID].Slots[c.name].ID == c.id
}

func (p *Plugin) forget(id string) {
	if c, ok := p.containers[id]; ok {
		p.ledger.Stop(c.podID, c.name, id)
		delete(p.containers, id)
		p.podMayHaveEnded = true
		p.syncQuotasOf(c)
	}
}

func (p *Plugin) forgetPod(id string) {
	maps.DeleteFunc(p.containers, func(_ string, c *container) bool { return c.podID == id })
	p.ledger.RemovePod(id)
}

// inactiveReason says why the plugin leaves all containers alone, or returns "".
func (p *Plugin) inactiveReason() string {
	if isReleased(p.stateDir) {
		return releasedReason
	}
	if p.machine.unusable {
		return p.machine.warning
	}
	for _, c := range p.containers {
		if c.foreign {
			return "containers come with a cpuset, so kubelet's static CPU manager is in charge; set cpuManagerPolicy: none, or drop --cpu-pinning"
		}
	}
	return ""
}

func (p *Plugin) sharedPlacement() placement {
	return placement{cpus: cpuset.New(p.ledger.Shared()...).String(), mems: p.everywhere.mems}
}

// wanted leaves a container without a cpuset for as long as it may run anywhere.
func (p *Plugin) wanted(c *container, shared placement) placement {
	if cpus, mems := p.ledger.Own(c.podID, c.name); cpus != nil {
		return placement{cpus: cpuset.New(cpus...).String(), mems: cpuset.New(mems...).String()}
	}
	if shared == p.everywhere && c.sent == (placement{}) {
		return placement{}
	}
	return shared
}

func (c *container) newUpdate(want placement) *api.ContainerUpdate {
	c.sent = want
	c.sentAt = time.Now()
	c.unconfirmed = true
	if want != c.applied {
		c.applied = unknownPlacement
	}
	update := &api.ContainerUpdate{ContainerId: c.id, IgnoreFailure: true}
	update.SetLinuxCPUSetCPUs(want.cpus)
	update.SetLinuxCPUSetMems(want.mems)
	return update
}

// updates returns the cpusets that containerd has yet to be sent. They must travel in a reply:
// an update that a plugin sends by itself can deadlock containerd up to 2.3.4.
func (p *Plugin) updates() (updates []*api.ContainerUpdate) {
	if p.inactiveReason() != "" {
		return nil
	}
	shared := p.sharedPlacement()
	for _, c := range p.containers {
		if want := p.wanted(c, shared); want != c.sent {
			updates = append(updates, c.newUpdate(want))
		}
	}
	return updates
}
