package warm

import (
	"context"
	"maps"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

// leaseTimeout bounds how long a pod that is still starting keeps its checkpoint from eviction.
const leaseTimeout = 30 * time.Minute

// sandbox is what this process alone knows of a pod. Nothing here needs to survive a restart.
type sandbox struct {
	// turn is held through each start, so that there is one at a time.
	turn *semaphore.Weighted
	// lastStart is when the last start ended.
	lastStart atomic.Pointer[time.Time]
	// firstWait is when a successor was first told to wait for its checkpoint.
	firstWait atomic.Pointer[time.Time]
	// stopping is set once the pod has been told to stop.
	stopping atomic.Bool
	watched  atomic.Bool
	lease    atomic.Pointer[store.Lease]
	// unrecorded is the state of a cold pod whose record could not be written.
	unrecorded atomic.Pointer[podstate.Pod]
}

// sinceLastStart is long if this process has started none of the pod's containers.
func (s *sandbox) sinceLastStart() time.Duration {
	if last := s.lastStart.Load(); last != nil {
		return time.Since(*last)
	}
	return math.MaxInt64
}

func (s *sandbox) releaseLease() { s.setLease(nil) }

// setLease replaces the lease on the pod's checkpoint.
func (s *sandbox) setLease(lease *store.Lease) {
	if lease != nil {
		time.AfterFunc(leaseTimeout, lease.Close)
	}
	if old := s.lease.Swap(lease); old != nil {
		old.Close()
	}
}

// sandboxes has them by ID. Its zero value is ready.
type sandboxes struct {
	mu   sync.Mutex
	byID map[string]*sandbox
}

func (s *sandboxes) get(id string) *sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byID == nil {
		s.byID = map[string]*sandbox{}
	}
	if s.byID[id] == nil {
		s.byID[id] = &sandbox{turn: semaphore.NewWeighted(1)}
	}
	return s.byID[id]
}

// matching returns those whose ID starts with prefix.
func (s *sandboxes) matching(prefix string) map[string]*sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	matches := maps.Clone(s.byID)
	maps.DeleteFunc(matches, func(id string, _ *sandbox) bool { return !strings.HasPrefix(id, prefix) })
	return matches
}

func (s *sandboxes) remove(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byID, id)
}

// PodStopping is told of each pod, by ID or ID prefix, before containerd stops it.
func (s *Starter) PodStopping(prefix string) {
	if prefix == "" {
		return
	}
	for _, sandbox := range s.sandboxes.matching(prefix) {
		sandbox.stopping.Store(true)
		sandbox.releaseLease()
	}
}

// ForgetRemoved drops what is kept in memory about the pods, among those with an ID prefix, that containerd no longer has.
func (s *Starter) ForgetRemoved(ctx context.Context, prefix string) {
	for id, sandbox := range s.sandboxes.matching(prefix) {
		if _, err := s.containerd.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: id}); fault.Code(err) == codes.NotFound {
			sandbox.releaseLease()
			s.sandboxes.remove(id)
		}
	}
}

// isSandboxRunning reports whether containerd has the sandbox running.
func (s *Starter) isSandboxRunning(ctx context.Context, sandboxID string) (bool, error) {
	list, err := s.containerd.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{
		Id:    sandboxID,
		State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY},
	}})
	return len(list.GetItems()) > 0, err
}

func (s *Starter) runningContainers(ctx context.Context, sandboxID string) ([]*cri.Container, error) {
	list, err := s.containerd.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		PodSandboxId: sandboxID,
		State:        &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
	}})
	return list.GetContainers(), err
}
