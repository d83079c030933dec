package pinning

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/nri-plugins/internal/alloc"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/cfs"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
)

// These are kubelet's.
const (
	sharesPerCPU  = 1024
	minShares     = 2
	maxShares     = 262144
	defaultPeriod = 100_000
)

// size is the resources of a pod or container. Zero means not set.
type size struct{ shares, quota, period, memory int64 }

func sizeFromNRI(r *api.LinuxResources) size {
	cpu := r.GetCpu()
	return size{
		shares: int64(cpu.GetShares().GetValue()),
		quota:  cpu.GetQuota().GetValue(),
		period: int64(cpu.GetPeriod().GetValue()),
		memory: r.GetMemory().GetLimit().GetValue(),
	}
}

func sizeFromCRI(r *cri.LinuxContainerResources) size {
	return size{shares: r.GetCpuShares(), quota: r.GetCpuQuota(), period: r.GetCpuPeriod(), memory: r.GetMemoryLimitInBytes()}
}

// withDefaults fills in what an update leaves as it is.
func (s size) withDefaults(old size) size {
	return size{
		shares: cmp.Or(s.shares, old.shares),
		quota:  cmp.Or(s.quota, old.quota),
		period: cmp.Or(s.period, old.period),
		memory: cmp.Or(s.memory, old.memory),
	}
}

// milliCPUs is the CPU limit, or zero if there is none.
func (s size) milliCPUs() int64 {
	return cfs.Limit{Quota: s.quota, Period: cmp.Or(s.period, defaultPeriod)}.MilliCPUs()
}

// wholeCPUs undoes kubelet's arithmetic. It is zero unless request and limit are one whole number.
func (s size) wholeCPUs() int {
	if s.quota <= 0 { // kubelet may be set not to enforce limits.
		if s.shares%sharesPerCPU != 0 {
			return 0
		}
		return int(max(s.shares, 0) / sharesPerCPU)
	}
	period := cmp.Or(s.period, defaultPeriod)
	cpus := s.quota / period
	// A container that has the pod's limit for want of its own is resized with no request at all.
	if cpus < 0 || s.quota%period != 0 || s.shares > minShares && s.shares != min(cpus*sharesPerCPU, maxShares) {
		return 0
	}
	return int(cpus)
}

// asPodTotal drops what kubelet gets only roughly right for a pod. It resizes the
// quota and the shares in separate calls, and reads shares back from a cgroup v2
// weight, which has one step for about 27 of them.
func (s size) asPodTotal() size {
	const weightStep = 27
	rounded := (s.shares + sharesPerCPU/2) / sharesPerCPU * sharesPerCPU
	if s.quota > 0 {
		s.shares = 0
	} else if max(rounded-s.shares, s.shares-rounded) <= weightStep {
		s.shares = rounded
	}
	return s
}

// podInfo is what placement needs to know of a pod.
type podInfo struct {
	name         string
	cgroupParent string
	annotations  map[string]string
	size         size
}

func podFromNRI(pod *api.PodSandbox) podInfo {
	return podInfo{
		name:         pod.GetNamespace() + "/" + pod.GetName(),
		cgroupParent: pod.GetLinux().GetCgroupParent(),
		annotations:  pod.GetAnnotations(),
		size:         sizeFromNRI(pod.GetLinux().GetPodResources()),
	}
}

func podFromCRI(pod *cri.PodSandboxConfig) podInfo {
	return podInfo{
		name:         pod.GetMetadata().GetNamespace() + "/" + pod.GetMetadata().GetName(),
		cgroupParent: pod.GetLinux().GetCgroupParent(),
		annotations:  pod.GetAnnotations(),
		size:         sizeFromCRI(pod.GetLinux().GetResources()),
	}
}

// guaranteed goes by the cgroup, the only place where the QoS class shows. Both
// drivers put Guaranteed pods directly under kubepods.
func (p podInfo) guaranteed() bool {
	return strings.Contains(p.cgroupParent, "kubepods/pod") || strings.Contains(p.cgroupParent, "kubepods-pod")
}

// choice returns a container's own annotation, or else the pod's.
func (p podInfo) choice(key, container string) string {
	return cmp.Or(p.annotations[key+"."+container], p.annotations[key])
}

func (c Config) need(pod podInfo, container string, s size) alloc.Need {
	need := alloc.Need{Policy: alloc.Policy(cmp.Or(pod.choice(policyKey, container), c.Policy))}
	need.Outside = !pod.guaranteed() || pod.choice(pinningKey, container) == "off"
	if !need.Outside {
		need.CPUs = s.wholeCPUs()
		need.Memory = max(s.memory, 0)
	}
	return need
}

func (c Config) pod(pod podInfo) alloc.Pod {
	return alloc.Pod{Name: pod.name, Total: c.need(pod, "", pod.size.asPodTotal()), Scoped: cmp.Or(pod.annotations[scopeKey], c.Scope) == "pod"}
}

func deviceNodes(sys string, ctr *api.Container) (nodes []int) {
	// A privileged container has every device, which says nothing.
	const maxDevices = 64
	if devices := ctr.GetLinux().GetDevices(); len(devices) <= maxDevices {
		for _, d := range devices {
			node, ok := topology.NodeOf(sys, topology.Device{Path: d.GetPath(), Block: d.GetType() == "b", Major: d.GetMajor(), Minor: d.GetMinor()})
			if ok && !slices.Contains(nodes, node) {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

// hugePagesOf returns a container's limits that are not zero. kubelet spells a page size as 64KB, 2MB or 1GB.
func hugePagesOf(r *api.LinuxResources) topology.HugePages {
	unitBytes := map[string]int64{"KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30}
	limits := topology.HugePages{}
	for _, limit := range r.GetHugepageLimits() {
		var count int64
		var unit string
		_, _ = fmt.Sscanf(limit.GetPageSize(), "%d%s", &count, &unit) // Another spelling gives the size zero.
		// containerd appends the limits again at each update, so they must not be added up.
		if pageSize := count * unitBytes[unit]; pageSize > 0 && limit.GetLimit() > 0 && limit.GetLimit() <= math.MaxInt64 {
			limits[pageSize] = int64(limit.GetLimit())
		}
	}
	return limits
}
