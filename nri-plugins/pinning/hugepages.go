package pinning

import (
	"slices"

	"github.com/containerd/nri/pkg/api"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
)

// maxHugePageRequests bounds the requests that are remembered. Each is needed only until containerd has created its container.
const maxHugePageRequests = 1024

// hugePageRequest is what a CRI request asked for. By default containerd has disable_hugetlb_controller set,
// and then leaves the limits out of the spec, which is all that NRI shows.
type hugePageRequest struct {
	podUID, container string
	limits            topology.HugePages
}

func (p *Plugin) noteHugePages(pod *cri.PodSandboxConfig, ctr *cri.ContainerConfig) {
	var asked api.LinuxResources
	for _, limit := range ctr.GetLinux().GetResources().GetHugepageLimits() {
		asked.HugepageLimits = append(asked.HugepageLimits, &api.HugepageLimit{PageSize: limit.GetPageSize(), Limit: limit.GetLimit()})
	}
	request := hugePageRequest{podUID: pod.GetMetadata().GetUid(), container: ctr.GetMetadata().GetName(), limits: hugePagesOf(&asked)}
	if len(request.limits) == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hugePageRequests = slices.Insert(p.hugePageRequests, 0, request)
	p.hugePageRequests = p.hugePageRequests[:min(len(p.hugePageRequests), maxHugePageRequests)]
}

// hugePagesFor returns a container's limits from its spec, its request or, after a restart, the ledger. The caller holds p.mu.
func (p *Plugin) hugePagesFor(pod *api.PodSandbox, ctr *api.Container) topology.HugePages {
	inSpec := hugePagesOf(ctr.GetLinux().GetResources())
	if len(inSpec) > 0 {
		return inSpec
	}
	for _, request := range p.hugePageRequests {
		if request.podUID == pod.GetUid() && request.container == ctr.GetName() {
			return request.limits
		}
	}
	return p.pods()[pod.GetId()].Slots[ctr.GetName()].Need.HugePages
}
