package pinning

import (
	"context"
	"log/slog"

	"github.com/containerd/nri/pkg/api"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// placedAnnotation marks a container whose cpuset is ours, even if our state is lost.
const placedAnnotation = "internal.cri-shim/placed"

// handlers are the calls that containerd makes. It disconnects a plugin that
// takes two seconds, so none of them waits for anything.
type handlers struct{ *Plugin }

func (h handlers) lockAndSave(change func() error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer h.save()
	return fault.Contain(change)()
}

func (h handlers) Synchronize(_ context.Context, pods []*api.PodSandbox, containers []*api.Container) (updates []*api.ContainerUpdate, err error) {
	err = h.lockAndSave(func() error {
		h.replaceContainers(pods, containers)
		h.placeUnplaced()
		h.connected = true
		h.podMayHaveEnded = true
		updates = h.updates()
		slog.Info("CPU pinning is connected", "containers", len(h.containers), "updates", len(updates))
		return nil
	})
	return updates, err
}

func (h handlers) replaceContainers(pods []*api.PodSandbox, containers []*api.Container) {
	byID := map[string]*api.PodSandbox{}
	for _, pod := range pods {
		byID[pod.GetId()] = pod
	}
	clear(h.containers)
	for _, ctr := range containers {
		if pod, ok := byID[ctr.GetPodSandboxId()]; ok && ctr.GetState() != api.ContainerState_CONTAINER_STOPPED {
			c := h.track(pod, ctr)
			ours := h.inLedger(c) || ctr.GetAnnotations()[placedAnnotation] != ""
			c.foreign = !ours && c.sent.cpus != "" && c.sent.cpus != h.everywhere.cpus
			c.started = ctr.GetState() != api.ContainerState_CONTAINER_CREATED
			h.containers[c.id] = c
		}
	}
	for podID, pod := range h.ledger.Pods() {
		for name, slot := range pod.Slots {
			if h.containers[slot.ID] == nil {
				h.ledger.Stop(podID, name, slot.ID)
			}
		}
		if byID[podID] == nil {
			h.ledger.RemovePod(podID)
		}
	}
}

func (h handlers) CreateContainer(_ context.Context, pod *api.PodSandbox, ctr *api.Container) (adjust *api.ContainerAdjustment, updates []*api.ContainerUpdate, err error) {
	err = h.lockAndSave(func() error {
		if err := h.config.checkAnnotations(pod.GetAnnotations()); err != nil {
			return err
		}
		h.refreshMachine() // A cpuset with an offline CPU would fail the container's start.
		c := h.track(pod, ctr)
		c.foreign = c.sent.cpus != ""
		if c.foreign || h.inactiveReason() != "" {
			h.containers[c.id] = c
			return nil
		}
		if err := h.place(c, c.need); err != nil {
			return err
		}
		adjust = &api.ContainerAdjustment{}
		adjust.AddAnnotation(placedAnnotation, "true")
		c.sent = h.wanted(c, h.sharedPlacement())
		c.applied = c.sent // An adjustment cannot be lost: the container is made from it.
		if c.sent.cpus != "" {
			adjust.SetLinuxCPUSetCPUs(c.sent.cpus)
			adjust.SetLinuxCPUSetMems(c.sent.mems)
		}
		h.containers[c.id] = c
		updates = h.updates()
		return nil
	})
	return adjust, updates, err
}

func (h handlers) PostStartContainer(_ context.Context, _ *api.PodSandbox, ctr *api.Container) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	c, ok := h.containers[ctr.GetId()]
	if !ok {
		return nil
	}
	c.started = true
	// An update that came during the start reached the spec and perhaps not the cgroup.
	if c.unconfirmed {
		c.sent = unknownPlacement
		c.applied = unknownPlacement
	}
	return fault.Contain(func() error {
		h.syncQuotasOf(c)
		return nil
	})()
}

func (h handlers) UpdateContainer(_ context.Context, _ *api.PodSandbox, ctr *api.Container, resources *api.LinuxResources) (updates []*api.ContainerUpdate, err error) {
	err = h.lockAndSave(func() error {
		c, ok := h.containers[ctr.GetId()]
		if !ok {
			return nil
		}
		// The rest comes from containerd, so a resize that failed after this point is undone by the next repair.
		need, changed := h.needAt(c, sizeFromNRI(resources).withDefaults(sizeFromNRI(ctr.GetLinux().GetResources())))
		if asked := placementOf(resources); asked.cpus != "" && asked.cpus != c.sent.cpus {
			c.foreign = true
			c.sent = asked
		}
		if h.inactiveReason() != "" {
			c.need = need
			c.unplaced = true
			return nil
		}
		if changed {
			if err := h.place(c, need); err != nil {
				return err
			}
		}
		if h.wanted(c, h.sharedPlacement()).cpus != "" {
			c.sent = unknownPlacement // Its own cpuset is always in the reply.
		}
		updates = h.updates()
		// A quota that comes back must do so before runc writes the new one, which it might otherwise overwrite.
		h.syncQuotasOf(c)
		return nil
	})
	return updates, err
}

func (h handlers) PostUpdateContainer(_ context.Context, _ *api.PodSandbox, ctr *api.Container) error {
	// containerd reads and writes a container's resources outside its lock, so a
	// repair that crossed a resize may have gone by the old size, or been overwritten.
	return h.lockAndSave(func() error {
		c, ok := h.containers[ctr.GetId()]
		if !ok {
			return nil
		}
		actual := ctr.GetLinux().GetResources()
		c.size = sizeFromNRI(actual)
		c.applied = placementOf(actual)
		if h.inactiveReason() != "" {
			return nil
		}
		c.unconfirmed = c.unconfirmed || placementOf(actual) != c.sent
		if need, changed := h.needAt(c, c.size); changed {
			c.need = need
			c.unplaced = true
			h.placeUnplaced()
		}
		h.syncQuotasOf(c)
		return nil
	})
}

func (h handlers) StopContainer(_ context.Context, _ *api.PodSandbox, ctr *api.Container) (updates []*api.ContainerUpdate, err error) {
	err = h.lockAndSave(func() error {
		h.forget(ctr.GetId())
		h.placeUnplaced()
		updates = h.updates()
		return nil
	})
	return updates, err
}

// StopPodSandbox has no reply to carry updates, so the repair loop widens the shared pool.
func (h handlers) StopPodSandbox(_ context.Context, pod *api.PodSandbox) error {
	return h.lockAndSave(func() error {
		h.forgetPod(pod.GetId())
		h.placeUnplaced()
		return nil
	})
}
