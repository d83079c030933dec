package pinning

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
)

const (
	repairInterval = 250 * time.Millisecond
	// settleTime is how long containerd has to act on an update before it counts as lost.
	// A repair that crosses a resize goes by the old size, and undoes the pins until the next.
	settleTime = 2 * time.Second
	// After containerd restarts, it reports no stop of the pods that it had.
	auditInterval = 5 * time.Second
	// roundLimit bounds one round of repairs, and is how long a failing one waits.
	roundLimit = 30 * time.Second
)

// keepRepairing makes up for updates that were lost or had no reply to travel in.
func (p *Plugin) keepRepairing(ctx context.Context) {
	var audited time.Time
	for pause := repairInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		round, cancel := context.WithTimeout(ctx, roundLimit)
		err := fault.Contain(func() error {
			if p.wantsAudit() || time.Since(audited) > auditInterval {
				audited = time.Now()
				p.dropEndedPods(round)
			}
			return p.repair(round)
		})()
		cancel()
		if pause = min(2*pause, auditInterval); err == nil {
			pause = repairInterval
		} else if pause == auditInterval && ctx.Err() == nil {
			slog.Warn("could not move a container to its CPUs; trying on", "error", err)
		}
	}
}

func (p *Plugin) wantsAudit() (wanted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wanted, p.podMayHaveEnded = p.podMayHaveEnded, false
	return wanted
}

// dropEndedPods looks only at pods that were known before the list was made.
func (p *Plugin) dropEndedPods(ctx context.Context) {
	p.mu.Lock()
	known := slices.Collect(maps.Keys(p.ledger.Pods()))
	p.mu.Unlock()
	if len(known) == 0 {
		return
	}
	list, err := p.runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY}}})
	ended := slices.DeleteFunc(known, func(id string) bool {
		return slices.ContainsFunc(list.GetItems(), func(pod *cri.PodSandbox) bool { return pod.GetId() == id })
	})
	if err != nil || len(ended) == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range ended {
		// Containers can outlive their sandbox, and keep their CPUs while they do.
		if !slices.ContainsFunc(slices.Collect(maps.Values(p.containers)), func(c *container) bool { return c.podID == id }) {
			p.ledger.RemovePod(id)
		}
	}
	p.placeMissed()
	p.save()
}

// suspects returns the containers whose cpuset may be wrong. Those that are known
// to be wrong have an empty placement, which matches nothing.
func (p *Plugin) suspects() map[string]placement {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.saveFailed {
		p.save()
	}
	if !p.connected || p.standingDown() != "" {
		return nil
	}
	suspects, shared := map[string]placement{}, p.sharedPlacement()
	for id, c := range p.containers {
		if want := p.wanted(c, shared); want != c.told {
			suspects[id] = placement{}
		} else if c.unconfirmed && c.started && time.Since(c.toldAt) > settleTime {
			suspects[id], c.unconfirmed = want, false
		}
	}
	return suspects
}

func (p *Plugin) repair(ctx context.Context) error {
	var errs []error
	for id, want := range p.suspects() {
		if err := p.repairContainer(ctx, id, want); err != nil {
			errs = append(errs, err)
			p.withContainer(id, func(c *container) { c.unconfirmed = true })
		}
	}
	return errors.Join(errs...)
}

func (p *Plugin) withContainer(id string, fn func(*container)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c, ok := p.containers[id]; ok {
		fn(c)
	}
}

func (p *Plugin) repairContainer(ctx context.Context, id string, want placement) error {
	if want.cpus == "" {
		// The reply to an earlier repair may have carried this one too.
		p.withContainer(id, func(c *container) {
			if c.told == p.wanted(c, p.sharedPlacement()) {
				want = c.told
			}
		})
	}
	resp, err := p.runtime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id})
	if fault.Code(err) == codes.NotFound {
		return nil // It is still being created.
	} else if err != nil {
		return err
	}
	if resp.GetStatus().GetState() == cri.ContainerState_CONTAINER_EXITED {
		p.withContainer(id, func(*container) { p.forget(id) })
		return nil
	}
	if actual := resp.GetStatus().GetResources().GetLinux(); want.cpus != "" && want == (placement{actual.GetCpusetCpus(), actual.GetCpusetMems()}) {
		return nil
	}
	// An empty update makes containerd ask the plugin, whose reply has all that is owed.
	_, err = p.runtime.UpdateContainerResources(ctx, &cri.UpdateContainerResourcesRequest{ContainerId: id, Linux: &cri.LinuxContainerResources{}})
	return err
}
