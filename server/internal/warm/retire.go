package warm

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

const (
	// minHealthyRuntime is how long a clone must run to count in its checkpoint's favour.
	minHealthyRuntime = time.Minute
	// stopCallGrace allows for a preStop hook that ends the program just before kubelet stops the container.
	stopCallGrace = 3 * time.Second
)

// automaticCheckpoint is one that can be retired, since a later pod can make it again.
type automaticCheckpoint struct {
	template string
	ref      store.Ref
	id       string
	// pod is the one whose start has shown something about it.
	pod agentapi.Subject
}

func (st *start) automaticCheckpoint(id string) automaticCheckpoint {
	return automaticCheckpoint{template: templateKey(st.pod.Config), ref: st.checkpointRef(), id: id, pod: subjectOf(st.state)}
}

// retireIfAtFault retires an automatic checkpoint that this start has shown to be of no use.
func (st *start) retireIfAtFault(ctx context.Context, reason *podstate.Reason, checkpointID string) {
	if reason == nil || reason.Cause == podstate.ByPod || reason.Cause == podstate.ByNode || !st.request.isAutomatic() {
		return
	}
	// An earlier container's reason has been acted on, and the checkpoint of that name may be a new one by now.
	if st.lease == nil && !st.state.Is(podstate.Warm) {
		return
	}
	// A restore fails in all sorts of ways if its pod is taken away under it.
	ready, _ := st.starter.isSandboxRunning(ctx, st.state.Sandbox)
	if !ready || st.sandbox.stopping.Load() {
		return
	}
	if reason.Cause == podstate.ByUnknown {
		if !st.usedDownload() {
			st.starter.countEarlyCrash(st.automaticCheckpoint(checkpointID))
		}
		return
	}
	// A pod with new settings deserves a capture at once. A capture that would fail the same way does not.
	backOff := reason.Code != podstate.Outdated || st.state.Is(podstate.Warm)
	st.starter.retire(st.automaticCheckpoint(checkpointID), reason.Message, backOff)
}

func (s *Starter) retire(checkpoint automaticCheckpoint, why string, backOff bool) {
	var isFirst bool
	s.history.change(checkpoint.template, func(t *templateHistory) {
		isFirst = t.retire(checkpoint.id)
		if isFirst && backOff {
			t.fail(why, time.Now())
		}
	})
	err := s.checkpoints.Store().Retire(checkpoint.ref, checkpoint.id)
	if isFirst || err != nil {
		s.reportRetirement(checkpoint, why, err)
	}
}

func (s *Starter) countEarlyCrash(checkpoint automaticCheckpoint) {
	var crashes int
	s.history.change(checkpoint.template, func(t *templateHistory) {
		if !slices.Contains(t.Retired, checkpoint.id) {
			t.EarlyCrashes++
			crashes = t.EarlyCrashes
		}
	})
	if crashes >= maxEarlyCrashes {
		s.retire(checkpoint, "its clones died as they were restored, or within a minute", true)
	}
}

// observedContainers has the restored containers that are being observed, and whether each has been told to stop.
type observedContainers struct {
	mu      sync.Mutex
	stopped map[string]bool
}

func (o *observedContainers) add(id string) (remove func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.stopped == nil {
		o.stopped = map[string]bool{}
	}
	o.stopped[id] = false
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.stopped, id)
	}
}

func (o *observedContainers) wasStopped(id string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.stopped[id]
}

// ContainerStopping is told of each container, by ID or ID prefix, before containerd stops it.
// How such a container exits says nothing about its checkpoint: a Go program exits with 2 on SIGTERM.
func (s *Starter) ContainerStopping(prefix string) {
	s.clones.mu.Lock()
	defer s.clones.mu.Unlock()
	for id := range s.clones.stopped {
		if prefix != "" && strings.HasPrefix(id, prefix) {
			s.clones.stopped[id] = true
		}
	}
}

type cloneHealth int

const (
	healthy cloneHealth = iota
	died
	// unknown is a clone that was stopped, or ended well, or cannot be seen.
	unknown
)

// observeClone sees whether a pod that was restored whole runs for minHealthyRuntime.
func (s *Starter) observeClone(pod *podstate.Pod, checkpoint automaticCheckpoint) {
	var removals []func()
	for _, name := range pod.Checkpoint.Containers {
		removals = append(removals, s.clones.add(pod.Containers[name].Attempt.ID))
	}
	s.inBackground(func(ctx context.Context) {
		defer func() {
			for _, remove := range removals {
				remove()
			}
		}()
		health := unknown
		for start := time.Now(); time.Since(start) < minHealthyRuntime && health != died; {
			if !sleep(ctx, time.Second) {
				return
			}
			health = s.checkClone(ctx, pod)
		}
		switch health {
		case died:
			s.countEarlyCrash(checkpoint)
		case healthy:
			s.history.change(checkpoint.template, (*templateHistory).resetBackoff)
		}
	})
}

// checkClone counts a restart as a crash, since a container that kubelet killed for failing a probe was told to stop like any other.
func (s *Starter) checkClone(ctx context.Context, restored *podstate.Pod) cloneHealth {
	now, err := s.journal.Get(restored.ID)
	if err != nil {
		return unknown
	}
	health := healthy
	for _, name := range restored.Checkpoint.Containers {
		id := restored.Containers[name].Attempt.ID
		resp, _ := s.containerd.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id}) // Without a status its health is unknown.
		status := resp.GetStatus()
		isGraceOver := time.Since(time.Unix(0, status.GetFinishedAt())) > stopCallGrace
		if now.Containers[name].Is(podstate.Restarted) || hasCrashed(status) && isGraceOver && !s.clones.wasStopped(id) {
			return died
		}
		if status.GetState() != cri.ContainerState_CONTAINER_RUNNING {
			health = unknown
		}
	}
	return health
}

func hasCrashed(status *cri.ContainerStatus) bool {
	signal := unix.Signal(status.GetExitCode() - 128)
	return status.GetReason() == "OOMKilled" || status.GetExitCode() != 0 && signal != unix.SIGKILL && signal != unix.SIGTERM
}
