package pinning

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/background"
	"github.com/cri-shim/cri-shim/internal/fault"
)

const (
	repairInterval = 250 * time.Millisecond
	// settleTime is how long containerd has to act on an update before it counts as lost.
	// A repair that crosses a resize goes by the old size, and undoes the pins until the next.
	settleTime = 2 * time.Second
	// After containerd restarts, it reports no stop of the pods that it had.
	auditInterval = 5 * time.Second
	// roundTimeout bounds one round of repairs, and is how long a failing one waits.
	roundTimeout = 30 * time.Second
)

// keepRepairing makes up for updates that were lost or had no reply to travel in.
func (p *Plugin) keepRepairing(ctx context.Context) {
	var audited time.Time
	pauses := backoff.ExponentialBackOff{InitialInterval: 2 * repairInterval, Multiplier: 2, MaxInterval: auditInterval}
	pause := repairInterval
	for background.Sleep(ctx, pause) {
		round, cancel := context.WithTimeout(ctx, roundTimeout)
		err := fault.Contain(func() error {
			requested := p.takeAuditRequest()
			if requested || time.Since(audited) > auditInterval {
				audited = time.Now()
				p.dropEndedPods(round)
			}
			return p.repair(round)
		})()
		cancel()
		if err == nil {
			pauses.Reset()
			pause = repairInterval
			continue
		}
		pause = pauses.NextBackOff()
		if pause == auditInterval && ctx.Err() == nil {
			slog.Warn("could not move a container to its CPUs; retrying", "error", err)
		}
	}
}

func (p *Plugin) takeAuditRequest() (wanted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wanted = p.podMayHaveEnded
	p.podMayHaveEnded = false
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
	ready := &cri.PodSandboxFilter{State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY}}
	list, err := p.runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: ready})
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
	p.placeUnplaced()
	p.save()
}

// mayBeMisplaced returns the containers whose cpuset may be wrong. Those that are known
// to be wrong have an empty placement, which matches nothing.
func (p *Plugin) mayBeMisplaced() map[string]placement {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.saveFailed {
		p.save()
	}
	if !p.connected || p.inactiveReason() != "" {
		return nil
	}
	toCheck := map[string]placement{}
	shared := p.sharedPlacement()
	for id, c := range p.containers {
		if want := p.wanted(c, shared); want != c.sent {
			toCheck[id] = placement{}
		} else if c.unconfirmed && c.started && time.Since(c.sentAt) > settleTime {
			toCheck[id] = want
			c.unconfirmed = false
		}
	}
	return toCheck
}

func (p *Plugin) repair(ctx context.Context) error {
	var errs []error
	for id, want := range p.mayBeMisplaced() {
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
			if c.sent == p.wanted(c, p.sharedPlacement()) {
				want = c.sent
			}
		})
	}
	resp, err := p.runtime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id})
	if fault.Code(err) == codes.NotFound {
		return nil // It is still being created.
	}
	if err != nil {
		return err
	}
	if resp.GetStatus().GetState() == cri.ContainerState_CONTAINER_EXITED {
		p.withContainer(id, func(*container) { p.forget(id) })
		return nil
	}
	resources := resp.GetStatus().GetResources().GetLinux()
	actual := placement{cpus: resources.GetCpusetCpus(), mems: resources.GetCpusetMems()}
	if want.cpus != "" && want == actual {
		p.withContainer(id, func(c *container) {
			if c.sent == actual {
				c.applied = actual
			}
		})
		return nil
	}
	// An empty update makes containerd ask the plugin, whose reply has every pending update.
	_, err = p.runtime.UpdateContainerResources(ctx, &cri.UpdateContainerResourcesRequest{ContainerId: id, Linux: &cri.LinuxContainerResources{}})
	return err
}
