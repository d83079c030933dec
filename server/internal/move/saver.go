// Package move saves a pod that leaves its node, and is the source of that state for the pod's successor.
// The state never runs twice: the pod is killed while it is frozen, and the API server lets one sandbox claim the checkpoint.
//
// saver.go has the sequence on the old node, save.go its capture and push, and source.go the claim on the new one.
package move

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/background"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/server/internal/report"
)

const (
	// beginTimeout is what an agent that is down costs each stop.
	beginTimeout = 5 * time.Second
	// publishTimeout is how long a stop waits for the API server to have the result. A node that shuts down has no later chance.
	publishTimeout = 5 * time.Second
	// publishRetryTime is how long a successor could still be waiting.
	publishRetryTime  = time.Hour
	publishRetryPause = 50 * time.Millisecond
)

// Saver saves the pods that leave a node.
type Saver struct {
	config Config
}

// NewSaver returns a Saver that publishes the results which an earlier daemon left. A pod that it was saving has been thawed.
func NewSaver(config Config) *Saver {
	s := &Saver{config: config}
	for _, id := range config.Journal.IDs() {
		state, err := config.Journal.Get(id)
		if err != nil || state.Departure == nil || state.Departure.IsPublished {
			continue
		}
		result := *state.Departure
		if result.Phase == podstate.Saving {
			result = notSaved(errors.New("cri-shim was stopped before the save was done"), result.CheckpointID)
			s.recordResult(state, result)
		}
		s.publishInBackground(state, result)
	}
	return s
}

// SaveIfLeaving comes before a container is stopped. If its pod asks for that and will have a successor, the whole pod is saved
// and killed. Otherwise it is left running, with a third of the grace period or more. It reports whether the pod asks.
func (s *Saver) SaveIfLeaving(ctx context.Context, containerID string, grace time.Duration) (asks bool) {
	state, container := s.findMovingPod(ctx, containerID)
	if state == nil {
		return false
	}
	saveTime := grace / 3 * 2
	ctx, cancel := context.WithTimeoutCause(ctx, saveTime, fmt.Errorf("it was not done after %s of its grace period of %s; %s", saveTime.Round(time.Second), grace, needsMoreTime))
	defer cancel()
	// kubelet stops a pod's containers side by side. The first call saves them all, and the others wait for it.
	sandbox := s.config.Sandboxes.Get(state.Sandbox)
	if sandbox.Lock(ctx) == nil {
		defer sandbox.Unlock()
		s.depart(ctx, state.ID)
	}
	_, _ = s.config.Journal.Update(state.ID, func(pod *podstate.Pod) error { // Stopping matters more.
		pod.NoteSignal(container.GetId())
		return nil
	})
	return true
}

// findMovingPod returns nil unless the container runs in a pod that asks to move. containerd reports any error again.
func (s *Saver) findMovingPod(ctx context.Context, containerID string) (*podstate.Pod, *cri.Container) {
	if containerID == "" || !s.config.Agent.HasAgent() || len(s.config.Journal.IDs()) == 0 {
		return nil, nil
	}
	container, err := s.config.Containerd.FindContainer(ctx, containerID)
	if err != nil || container.GetState() != cri.ContainerState_CONTAINER_RUNNING {
		return nil, nil
	}
	id, err := s.config.Journal.BySandbox(ctx, container.GetPodSandboxId())
	if err != nil || id == "" {
		return nil, nil
	}
	state, err := s.config.Journal.Get(id)
	if err != nil || !state.Moves {
		return nil, nil
	}
	return state, container
}

// depart is the sequence of a move on the pod's old node. The caller has the sandbox's lock.
func (s *Saver) depart(ctx context.Context, transactionID string) {
	// 1. A pod gets one try, and none once it may have begun to shut down.
	state, err := s.config.Journal.Get(transactionID)
	if err != nil || state.Departure != nil {
		return
	}
	running, err := s.config.Containerd.RunningContainers(ctx, state.Sandbox)
	if err != nil || state.HasSignalled(idsOf(running)) {
		return
	}

	// 2. Only the API server knows why the container is being stopped. From here on a successor waits for the result.
	answer := s.config.Agent.Ask(ctx, agentapi.Question{Kind: agentapi.BeginMove, Pod: report.SubjectOf(state)}, beginTimeout)
	switch answer.Verdict {
	case agentapi.Granted:
	case agentapi.Denied:
		result := notSaved(errors.New(answer.Reason), "")
		result.IsPublished = true // No successor waits for it.
		s.recordResult(state, result)
		return
	case agentapi.NoMove:
		return
	default:
		s.notify(transactionID, "a container is stopped without the pod being saved, because "+answer.Reason)
		return
	}

	// 3. Save it, push it and kill it.
	result := s.save(ctx, state, answer.Containers, running)

	// 4. Let the successor go on. A pod that was not saved needs the rest of its grace period, so it does not wait for that.
	if result.Phase != podstate.Saved {
		s.recordResult(state, result)
		s.publishInBackground(state, result)
	} else if !s.publish(ctx, state, result) {
		s.publishInBackground(state, result)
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

func (s *Saver) recordResult(state *podstate.Pod, result podstate.Departure) {
	_, err := s.config.Journal.Update(state.ID, func(pod *podstate.Pod) error {
		pod.EndDeparture(result)
		return nil
	})
	if err != nil {
		// The result stands, though a daemon that restarted would not know of it.
		slog.Warn("could not record the result of a move", "pod", state.Name, "error", err)
		s.config.Reporter.Transition(state, podstate.Event{Departure: &result})
	}
}

func (s *Saver) notify(transactionID, notice string) {
	_, _ = s.config.Journal.Update(transactionID, func(pod *podstate.Pod) error { // It is only a notice.
		pod.Notify(notice)
		return nil
	})
}

// publish gives the API server the result, and reports whether it has that now.
func (s *Saver) publish(ctx context.Context, state *podstate.Pod, result podstate.Departure) bool {
	question := agentapi.Question{Kind: agentapi.EndMove, Pod: report.SubjectOf(state), CheckpointID: result.CheckpointID}
	if result.Reason != nil {
		question.Failure = result.Reason.Message
	}
	if s.config.Agent.Ask(ctx, question, publishTimeout).Verdict == agentapi.Undecided {
		return false
	}
	_, _ = s.config.Journal.Update(state.ID, func(pod *podstate.Pod) error { // Publishing it again does no harm.
		pod.NoteDeparturePublished()
		return nil
	})
	return true
}

func (s *Saver) publishInBackground(state *podstate.Pod, result podstate.Departure) {
	s.config.Background.Go(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, publishRetryTime)
		defer cancel()
		background.SleepWhile(ctx, publishRetryPause, func() bool { return !s.publish(ctx, state, result) })
	})
}
