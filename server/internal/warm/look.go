package warm

import (
	"context"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/server/internal/warm/ready"
)

// listTimeout bounds the questions to containerd before one look.
const listTimeout = 5 * time.Second

// lookout looks for a pod's ready signal, and keeps track of the containers that the signal depends on.
type lookout struct {
	starter   *Starter
	sandbox   *sandbox
	sandboxID string
	podUID    string
	network   ready.Network
	// signal is nil if the pod's probes are its signal. probes is nil until the agent has described them.
	signal *ready.Signal
	probes *podProbes
	// prober is for the port or the file that is waited for. Among probes there may be none at the moment.
	prober *ready.Prober
	// awaitsCommand says that a probe's command has failed at the last look.
	awaitsCommand bool
	// containers and running are as of the start that ended at listedAfter. They come from containerd, and so survive a restart.
	containers  ready.Containers
	running     map[string]*cri.ContainerStatus
	listed      bool
	listedAfter *time.Time
}

func (s *Starter) newLookout(pod *runtime.Pod, request request, sandbox *sandbox) *lookout {
	namespace, _ := runtime.Namespace(pod.Spec, specs.NetworkNamespace)
	l := &lookout{
		starter:   s,
		sandbox:   sandbox,
		sandboxID: pod.Status.GetId(),
		podUID:    pod.Config.GetMetadata().GetUid(),
		network:   ready.Network{Namespace: namespace, IPs: pod.IPs()},
		signal:    request.ready,
	}
	if l.signal != nil {
		l.prober = ready.NewProber(*l.signal, l.network)
	}
	return l
}

// isOutdated reports whether a container has started since the last look.
func (l *lookout) isOutdated() bool {
	return !l.listed || l.sandbox.lastStart.Load() != l.listedAfter
}

// look fails if it could not be made.
func (l *lookout) look(ctx context.Context) (ready.Result, error) {
	if l.isOutdated() {
		lastStart := l.sandbox.lastStart.Load()
		if err := l.listContainers(ctx); err != nil {
			return ready.Result{}, err
		}
		l.listed = true
		l.listedAfter = lastStart
	}
	if l.signal == nil {
		return l.lookAtProbes(ctx)
	}
	return l.prober.Look(ctx, l.containers), nil
}

// explain says what was seen instead of the signal. It may run beside a look.
func (l *lookout) explain(ctx context.Context, seen ready.Result) string {
	if l.signal == nil {
		return seen.Detail
	}
	return l.prober.Explain(ctx, seen)
}

// listContainers asks containerd only for what the signal needs.
func (l *lookout) listContainers(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	switch {
	case l.signal == nil:
		l.running, err = l.runningByName(ctx)
	case l.signal.IsFile():
		l.containers.Pids, err = l.firstProcesses(ctx)
	case l.signal.HasPortName():
		var list *cri.ListContainersResponse
		list, err = l.starter.containerd.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: l.sandboxID}})
		l.containers.Ports = ready.NamedPorts(list.GetContainers())
	}
	return err
}

func (l *lookout) firstProcesses(ctx context.Context) (pids []int, _ error) {
	running, err := l.starter.runningContainers(ctx, l.sandboxID)
	if err != nil {
		return nil, err
	}
	for _, listed := range running {
		container, err := l.starter.containerd.InspectContainer(ctx, listed.GetId())
		if err != nil {
			return nil, err
		}
		pids = append(pids, container.Pid)
	}
	return pids, nil
}
