package warm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

const (
	// beginTimeout is what an agent that is down costs each stop.
	beginTimeout = 5 * time.Second
	// publishTimeout is how long a stop waits for the API server to have the result. A node that shuts down has no later chance.
	publishTimeout = 5 * time.Second
	// publishRetryTime is how long a successor could still be waiting.
	publishRetryTime = time.Hour
)

// SaveIfLeaving comes before a container is stopped. If its pod asks for that and will have a successor, the whole pod is saved
// and killed. Otherwise it is left running, with a third of the grace period or more. It reports whether the pod asks.
func (s *Starter) SaveIfLeaving(ctx context.Context, containerID string, grace time.Duration) (asks bool) {
	state, container := s.findMovingPod(ctx, containerID)
	if state == nil {
		return false
	}
	saveTime := grace / 3 * 2
	ctx, cancel := context.WithTimeoutCause(ctx, saveTime, fmt.Errorf("it was not done after %s of its grace period of %s; %s", saveTime.Round(time.Second), grace, needsMoreTime))
	defer cancel()
	// kubelet stops a pod's containers side by side. The first call saves them all, and the others wait for it.
	turn := s.sandboxes.get(state.Sandbox).turn
	if turn.Acquire(ctx, 1) == nil {
		defer turn.Release(1)
		s.depart(ctx, state.ID)
	}
	_, _ = s.journal.Update(state.ID, func(pod *podstate.Pod) error { // Stopping matters more.
		pod.NoteSignal(container.GetId())
		return nil
	})
	return true
}

// findMovingPod returns nil unless the container runs in a pod that asks to move. containerd reports any error again.
func (s *Starter) findMovingPod(ctx context.Context, containerID string) (*podstate.Pod, *cri.Container) {
	if containerID == "" || !s.cluster.HasAgent() || len(s.journal.IDs()) == 0 {
		return nil, nil
	}
	list, err := s.containerd.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{Id: containerID}})
	if err != nil || len(list.GetContainers()) != 1 || list.GetContainers()[0].GetState() != cri.ContainerState_CONTAINER_RUNNING {
		return nil, nil
	}
	container := list.GetContainers()[0]
	id, err := s.journal.BySandbox(ctx, container.GetPodSandboxId())
	if err != nil || id == "" {
		return nil, nil
	}
	state, err := s.journal.Get(id)
	if err != nil || !state.Moves {
		return nil, nil
	}
	return state, container
}

// depart is the sequence of a move on the pod's old node. The caller has the pod's turn.
func (s *Starter) depart(ctx context.Context, transactionID string) {
	// 1. A pod gets one try, and none once it may have begun to shut down.
	state, err := s.journal.Get(transactionID)
	if err != nil || state.Departure != nil {
		return
	}
	running, err := s.runningContainers(ctx, state.Sandbox)
	if err != nil || state.HasSignalled(idsOf(running)) {
		return
	}

	// 2. Only the API server knows why the container is being stopped. From here on a successor waits for the result.
	answer := s.cluster.Ask(ctx, agentapi.Question{Kind: agentapi.BeginMove, Pod: subjectOf(state)}, beginTimeout)
	switch answer.Verdict {
	case agentapi.Granted:
	case agentapi.Denied:
		s.endDeparture(state, notSaved(errors.New(answer.Reason), ""), true)
		return
	case agentapi.NoMove:
		return
	default:
		s.notify(transactionID, "a container is stopped without the pod being saved, because "+answer.Reason)
		return
	}

	// 3. Save it, push it and kill it.
	h := &handover{starter: s, state: state, began: time.Now()}
	err = h.run(ctx, answer.Containers, running)

	// 4. Let the successor go on.
	if h.result.Phase != podstate.Saved {
		result := notSaved(err, h.checkpointID)
		s.endDeparture(state, result, false)
		s.publishInBackground(state, result)
		return
	}
	if !s.publish(ctx, state, h.result) {
		s.publishInBackground(state, h.result)
	}
}

func idsOf(containers []*cri.Container) (ids []string) {
	for _, container := range containers {
		ids = append(ids, container.GetId())
	}
	return ids
}

func notSaved(err error, pushedID string) podstate.Departure {
	reason := podstate.NewReason(podstate.CaptureFailed, podstate.CauseOf(err), err.Error())
	return podstate.Departure{Phase: podstate.NotSaved, Reason: reason, CheckpointID: pushedID}
}

func departureRef(pod *podstate.Pod) store.Ref {
	return store.Ref{Namespace: subjectOf(pod).Namespace, Name: agentapi.MoveCheckpointName(pod.UID)}
}

func (s *Starter) endDeparture(state *podstate.Pod, result podstate.Departure, isPublished bool) {
	result.IsPublished = isPublished
	_, err := s.journal.Update(state.ID, func(pod *podstate.Pod) error {
		pod.EndDeparture(result)
		return nil
	})
	if err != nil {
		// The result stands, though a daemon that restarted would not know of it.
		slog.Warn("could not record the result of a move", "pod", state.Name, "error", err)
		s.report(state, podstate.Event{Departure: &result})
	}
}

func (s *Starter) notify(transactionID, notice string) {
	_, _ = s.journal.Update(transactionID, func(pod *podstate.Pod) error { // It is only a notice.
		pod.Notify(notice)
		return nil
	})
}

// publish reports whether the API server has the result.
func (s *Starter) publish(ctx context.Context, state *podstate.Pod, result podstate.Departure) bool {
	question := agentapi.Question{Kind: agentapi.EndMove, Pod: subjectOf(state), CheckpointID: result.CheckpointID}
	if result.Reason != nil {
		question.Failure = result.Reason.Message
	}
	if s.cluster.Ask(ctx, question, publishTimeout).Verdict == agentapi.Undecided {
		return false
	}
	_, _ = s.journal.Update(state.ID, func(pod *podstate.Pod) error { // Publishing it again does no harm.
		pod.NoteDeparturePublished()
		return nil
	})
	return true
}

func (s *Starter) publishInBackground(state *podstate.Pod, result podstate.Departure) {
	s.inBackground(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, publishRetryTime)
		defer cancel()
		sleepWhile(ctx, pollInterval, func() bool { return !s.publish(ctx, state, result) })
	})
}

// resumeDepartures goes on with those that an earlier daemon left. A pod that it was saving has been thawed.
func (s *Starter) resumeDepartures() {
	for _, id := range s.journal.IDs() {
		state, err := s.journal.Get(id)
		if err != nil || state.Departure == nil || state.Departure.IsPublished {
			continue
		}
		result := *state.Departure
		if result.Phase == podstate.Saving {
			result = notSaved(errors.New("cri-shim was stopped before the save was done"), result.CheckpointID)
			s.endDeparture(state, result, false)
		}
		s.publishInBackground(state, result)
	}
}

// selectContainers leaves out those for debugging. A successor would run a container that has ended a second time.
func selectContainers(names []string, running []*cri.Container) (ids []string, _ error) {
	for _, name := range names {
		i := slices.IndexFunc(running, func(c *cri.Container) bool { return c.GetMetadata().GetName() == name })
		if i < 0 {
			return nil, fmt.Errorf("container %q is not running, and a pod moves whole or not at all", name)
		}
		ids = append(ids, running[i].GetId())
	}
	return ids, nil
}
