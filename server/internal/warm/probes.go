package warm

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/server/internal/warm/ready"
)

const probeNeedsAgent = "the ready signal probe needs cri-shim's agent, and this node has none; install the chart, or write a signal such as http:8080/ready"

// errNoProbesYet ends when the agent has described the pod.
var errNoProbesYet = errors.New("cri-shim's agent has not described the pod's probes; check that it runs on this node and reaches the API server")

// unusableProbes is an error that waiting cannot cure.
type unusableProbes struct{ error }

// probe is a container's startup or readiness probe.
type probe struct {
	agentapi.Probe
	container string
	isStartup bool
	// prober is nil for a command.
	prober *ready.Prober
	// passedIn is the ID of the container in which a startup probe has passed. kubelet never repeats one.
	passedIn string
}

func (p *probe) String() string {
	if p.isStartup {
		return fmt.Sprintf("the startup probe of container %q", p.container)
	}
	return fmt.Sprintf("the readiness probe of container %q", p.container)
}

// podProbes are those that must pass before kubelet calls the pod ready.
type podProbes struct {
	containers []string
	probes     []*probe
}

func newPodProbes(pod agentapi.Pod, network ready.Network) (*podProbes, error) {
	if pod.IsTooLarge {
		return nil, unusableProbes{errors.New("its ready signal is probe, and its probes take over 32 KiB; write a signal such as http:8080/ready")}
	}
	all := &podProbes{}
	for _, c := range pod.Containers {
		all.containers = append(all.containers, c.Name)
		if c.Startup != nil {
			all.probes = append(all.probes, &probe{Probe: *c.Startup, container: c.Name, isStartup: true})
		}
		if c.Readiness != nil {
			all.probes = append(all.probes, &probe{Probe: *c.Readiness, container: c.Name})
		}
	}
	if len(all.probes) == 0 {
		return nil, unusableProbes{errors.New("its ready signal is probe, and no container has a readiness probe; add one, or write a signal such as http:8080/ready")}
	}
	for _, p := range all.probes {
		if err := p.makeProber(network); err != nil {
			return nil, unusableProbes{fmt.Errorf("%s cannot be its ready signal: %w", p, err)}
		}
	}
	return all, nil
}

func (p *probe) makeProber(network ready.Network) error {
	if len(p.Command) > 0 {
		return nil
	}
	// kubelet asks a named host from the node's network, and a pod's author must not aim cri-shim there.
	isOwnLoopback := network.Namespace == "" && slices.Contains([]string{"localhost", "127.0.0.1"}, p.Host)
	if p.Host != "" && !isOwnLoopback {
		return errors.New("it names a host, and cri-shim asks only the pod itself; remove the host, or write a signal such as http:8080/ready")
	}
	signal, err := ready.Parse(p.Signal)
	if err != nil {
		return err
	}
	header := http.Header{}
	for _, h := range p.Headers {
		header.Add(h.Name, h.Value)
	}
	p.prober = ready.NewProber(signal.AsProbe(header, p.Timeout), network)
	return nil
}

// lookAtProbes stops at the first probe that fails, and makes that the lookout's prober.
func (l *lookout) lookAtProbes(ctx context.Context) (ready.Result, error) {
	if l.probes == nil {
		pod, isKnown := l.starter.cluster.Pod(l.podUID)
		if !isKnown {
			return ready.Result{}, errNoProbesYet
		}
		probes, err := newPodProbes(pod, l.network)
		if err != nil {
			return ready.Result{}, err
		}
		l.probes = probes
	}
	l.prober = nil
	l.awaitsCommand = false
	if detail := l.whyTooEarly(); detail != "" {
		return ready.Result{Detail: detail}, nil
	}
	for _, p := range l.probes.probes {
		seen := l.runProbe(ctx, p, l.running[p.container])
		if !seen.Ready {
			seen.Detail = fmt.Sprintf("%s fails: %s", p, seen.Detail)
			return seen, nil
		}
	}
	// A container without a probe may have ended since it was listed.
	if err := l.listContainers(ctx); err != nil {
		return ready.Result{}, err
	}
	detail := l.whyTooEarly()
	return ready.Result{Ready: detail == "", Detail: detail}, nil
}

// whyTooEarly is empty once kubelet could call the pod ready. It asks nobody, so it can be done at every poll.
func (l *lookout) whyTooEarly() string {
	for _, name := range l.probes.containers {
		if l.running[name] == nil {
			return fmt.Sprintf("container %q does not run", name)
		}
	}
	for _, p := range l.probes.probes {
		// The delay may be all that keeps a half-started program out of its Service. kubelet counts it from a whole second.
		started := time.Unix(0, l.running[p.container].GetStartedAt()).Truncate(time.Second)
		if time.Since(started) < p.InitialDelay {
			return fmt.Sprintf("the initial delay of %s is not over", p)
		}
	}
	return ""
}

func (l *lookout) runProbe(ctx context.Context, p *probe, container *cri.ContainerStatus) (seen ready.Result) {
	switch {
	case p.passedIn == container.GetId():
		return ready.Result{Ready: true}
	case p.prober != nil:
		seen = p.prober.Look(ctx, ready.Containers{})
	default:
		seen = l.runCommand(ctx, p, container.GetId())
	}
	if !seen.Ready {
		l.prober = p.prober
		l.awaitsCommand = p.prober == nil
	} else if p.isStartup {
		p.passedIn = container.GetId()
	}
	return seen
}

// runCommand shows none of the output, which may hold a credential.
func (l *lookout) runCommand(ctx context.Context, p *probe, containerID string) ready.Result {
	timeout := min(max(p.Timeout, time.Second), time.Minute)
	ctx, cancel := context.WithTimeout(ctx, timeout+listTimeout)
	defer cancel()
	resp, err := l.starter.containerd.ExecSync(ctx, &cri.ExecSyncRequest{ContainerId: containerID, Cmd: p.Command, Timeout: int64(timeout.Seconds())})
	if err != nil {
		return ready.Result{Detail: "its command does not run, or does not end in time"}
	}
	return ready.Result{Ready: resp.GetExitCode() == 0, Detail: fmt.Sprintf("its command exits with %d", resp.GetExitCode())}
}

// runningByName has the status of each container that runs.
func (l *lookout) runningByName(ctx context.Context) (map[string]*cri.ContainerStatus, error) {
	listed, err := l.starter.runningContainers(ctx, l.sandboxID)
	if err != nil {
		return nil, err
	}
	running := map[string]*cri.ContainerStatus{}
	for _, container := range listed {
		resp, err := l.starter.containerd.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: container.GetId()})
		if err != nil {
			return nil, err
		}
		running[container.GetMetadata().GetName()] = resp.GetStatus()
	}
	return running, nil
}
