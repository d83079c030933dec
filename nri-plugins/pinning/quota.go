package pinning

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/nri-plugins/internal/cfs"
)

// A container that has CPUs of its own cannot use more than those, and a CFS quota would only throttle it.
// So, as under kubelet's CPU manager, neither it nor its pod has one.
//
// The quotas are lifted in the cgroups and not through NRI, so that containerd's spec keeps the real limit.
// That limit is what kubelet shows and what a container's need is derived from. It also means that any update,
// such as the one that moves a container to the shared pool, brings its quota back with no help from the plugin.

// syncAllQuotas is syncQuotas for every pod. The caller holds p.mu.
func (p *Plugin) syncAllQuotas() (err error) {
	pods := map[cfs.Cgroup][]*container{}
	for pod := range p.liftedPodQuotas {
		pods[pod] = nil
	}
	for _, c := range p.containers {
		pods[c.podCgroup] = append(pods[c.podCgroup], c)
	}
	for pod, containers := range pods {
		err = errors.Join(err, p.syncQuotas(pod, containers))
	}
	return err
}

// syncQuotasOf is syncQuotas for one container's pod. It leaves failures to watchMachine, which retries and logs them.
func (p *Plugin) syncQuotasOf(member *container) {
	var containers []*container
	for _, c := range p.containers {
		if c.podCgroup == member.podCgroup {
			containers = append(containers, c)
		}
	}
	_ = p.syncQuotas(member.podCgroup, containers)
}

// syncQuotas lifts or restores the quotas of a pod and its containers.
func (p *Plugin) syncQuotas(pod cfs.Cgroup, containers []*container) (err error) {
	// Without a connection the list of containers may be out of date.
	if pod == "" || !p.connected {
		return nil
	}
	anyExclusive := false
	for _, c := range containers {
		if !c.started || c.size.quota <= 0 {
			continue
		}
		if p.runsOnOwnCPUs(c) {
			anyExclusive = true
			err = errors.Join(err, unlessGone(liftQuota(c.cgroup)))
		} else {
			err = errors.Join(err, unlessGone(c.cgroup.RestoreQuota(c.size.quota)))
		}
	}
	if anyExclusive {
		return errors.Join(err, unlessGone(p.liftPodQuota(pod, containers)))
	}
	return errors.Join(err, p.restorePodQuota(pod))
}

func (p *Plugin) runsOnOwnCPUs(c *container) bool {
	slot := p.ledger.Pods()[c.podID].Slots[c.name]
	if slot.ID != c.id || slot.Grant == nil || p.inactiveReason() != "" {
		return false
	}
	// An update can be lost, and would leave the container unthrottled on every CPU, so only a reported cpuset counts.
	// A container with a grant does not look at the shared placement.
	return c.applied == p.wanted(c, placement{})
}

func liftQuota(cgroup cfs.Cgroup) error {
	limit, err := cgroup.Limit()
	if err != nil || limit.Quota == cfs.Unlimited {
		return err
	}
	return cgroup.SetQuota(cfs.Unlimited)
}

// liftPodQuota records the quota first, since only kubelet knows it and will not write it again.
func (p *Plugin) liftPodQuota(pod cfs.Cgroup, containers []*container) error {
	actual, err := pod.Limit()
	if err != nil {
		return err
	}
	kubelets := actual
	if actual.Quota == cfs.Unlimited {
		kubelets.Quota = p.liftedPodQuotas[pod]
	}
	if podLimitMatters(kubelets, containers) {
		return p.restorePodQuota(pod)
	}
	if actual.Quota == cfs.Unlimited {
		return nil
	}
	p.liftedPodQuotas[pod] = actual.Quota
	p.save()
	return pod.SetQuota(cfs.Unlimited)
}

// podLimitMatters reports whether a pod's limit is, or is about to be, less than the sum of its containers' limits.
//
// That is so with pod-level resources, where the quota is all that holds the other containers to the pod's total.
// It is also so while a pod shrinks: kubelet would take a lifted quota for a lower one and shrink the pod before
// its containers, which cgroup v1 refuses.
func podLimitMatters(limit cfs.Limit, containers []*container) bool {
	// kubelet rounds a smaller quota up to this for a container, and not in the pod's sum.
	const minQuota = 1000
	podMilliCPUs := limit.MilliCPUs()
	var sum int64
	for _, c := range containers {
		if c.size.quota > minQuota {
			sum += c.size.milliCPUs()
		}
		if c.podResizedTo > 0 {
			podMilliCPUs = min(podMilliCPUs, c.podResizedTo)
		}
	}
	return podMilliCPUs < sum
}

func (p *Plugin) restorePodQuota(pod cfs.Cgroup) error {
	quota, lifted := p.liftedPodQuotas[pod]
	if !lifted {
		return nil
	}
	if err := unlessGone(pod.RestoreQuota(quota)); err != nil {
		return err
	}
	delete(p.liftedPodQuotas, pod)
	p.save()
	return nil
}

// notePodResize acts before kubelet writes the pod's new limit to its cgroup.
func (p *Plugin) notePodResize(podID string, total size) {
	var member *container
	for _, c := range p.containers {
		if c.podID == podID {
			c.podResizedTo = total.milliCPUs()
			member = c
		}
	}
	if member != nil {
		p.syncQuotasOf(member)
	}
}

// unlessGone drops the error of a cgroup that has been removed, or of a kernel that has no quotas.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}
