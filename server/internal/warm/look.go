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
	signal    ready.Signal
	prober    *ready.Prober
	// containers are as of the start that ended at listedAfter. They come from containerd, and so survive a restart.
	containers  ready.Containers
	listed      bool
	listedAfter *time.Time
}

func (s *Starter) newLookout(pod *runtime.Pod, signal ready.Signal, sandbox *sandbox) *lookout {
	namespace, _ := runtime.Namespace(pod.Spec, specs.NetworkNamespace)
	return &lookout{
		starter:   s,
		sandbox:   sandbox,
		sandboxID: pod.Status.GetId(),
		signal:    signal,
		prober:    ready.NewProber(signal, ready.Network{Namespace: namespace, IPs: pod.IPs()}),
	}
}

// isOutdated reports whether a container has started since the last look.
func (l *lookout) isOutdated() bool {
	return !l.listed || l.sandbox.lastStart.Load() != l.listedAfter
}

// look fails if it could not be made.
func (l *lookout) look(ctx context.Context) (ready.Result, error) {
	if l.isOutdated() {
		lastStart := l.sandbox.lastStart.Load()
		containers, err := l.listContainers(ctx)
		if err != nil {
			return ready.Result{}, err
		}
		l.containers = containers
		l.listed = true
		l.listedAfter = lastStart
	}
	return l.prober.Look(ctx, l.containers), nil
}

// listContainers asks containerd only for what the signal needs.
func (l *lookout) listContainers(ctx context.Context) (containers ready.Containers, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	switch {
	case l.signal.IsFile():
		containers.Pids, err = l.firstProcesses(ctx)
	case l.signal.HasPortName():
		var list *cri.ListContainersResponse
		list, err = l.starter.containerd.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: l.sandboxID}})
		containers.Ports = ready.NamedPorts(list.GetContainers())
	}
	return containers, err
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
