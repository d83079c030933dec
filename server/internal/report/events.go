package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

// SubjectOf names a pod as the agent knows it.
func SubjectOf(pod *podstate.Pod) agentapi.Subject {
	namespace, name, _ := strings.Cut(pod.Name, "/")
	return agentapi.Subject{Namespace: namespace, Name: name, UID: pod.UID}
}

// publish queues the Event of a transition, if it is worth one.
func (r *Reporter) publish(pod *podstate.Pod, transition podstate.Event) {
	if pod.Origin != podstate.WarmStart {
		return // The API server knows nothing of such a pod.
	}
	event := podEvent(pod, transition)
	if transition.Container != nil {
		event = r.containerEvent(pod, transition)
		switch {
		case transition.ContainerPhase != podstate.Running:
			event.IsRestored = new(false)
		case pod.RunsRestored(pod.CheckpointOf(*transition.Container)):
			event.IsRestored = new(true)
		}
		if transition.ContainerPhase == podstate.Running {
			event.Message += r.clock.DescribeWait(pod, *transition.Container)
		}
	}
	if event.Reason != "" {
		event.Subject = SubjectOf(pod)
		r.cluster.Publish(event)
	}
}

// containerEvent has no Reason for a transition that is not worth one.
func (r *Reporter) containerEvent(pod *podstate.Pod, transition podstate.Event) agentapi.Event {
	about := fmt.Sprintf("container %s ", transition.Container.Name)
	reason := transition.Reason
	if transition.ContainerPhase == podstate.Running && transition.Container.RestartFrom != nil {
		return agentapi.Event{Reason: agentapi.WarmStarted, Message: about + "has restarted: it was " + describeRestore(pod, transition)}
	}
	if transition.ContainerPhase == podstate.Running && pod.Resumes() {
		return agentapi.Event{Reason: agentapi.Resumed, Message: about + describeResume(pod, transition)}
	}
	if transition.ContainerPhase == podstate.Running {
		return agentapi.Event{Reason: agentapi.WarmStarted, Message: about + "was " + describeRestore(pod, transition)}
	}
	if reason == nil {
		return agentapi.Event{}
	}
	switch transition.ContainerPhase {
	case podstate.StartingCold, podstate.FellBack, podstate.Restarted:
		isExpected := reason.Is(podstate.Manual, podstate.NotFirstStart, podstate.NoPredecessor) || reason.Is(podstate.Missing) && pod.Template != nil
		return agentapi.Event{Reason: agentapi.ColdStarted, IsWarning: !isExpected, Message: about + "starts cold: " + reason.Message + r.remedy(pod, reason)}
	case podstate.Failed:
		// One that may start cold has its Event when it does.
		if !transition.Container.OrCold && pod.IsResuming(transition.Container.Name) {
			return agentapi.Event{Reason: agentapi.WarmStartFailed, IsWarning: true, Message: about + "does not start: " + reason.Message + "; " + GiveUpAdvice(pod, pod.Claim.CheckpointName)}
		}
		if !transition.Container.OrCold {
			return agentapi.Event{Reason: agentapi.WarmStartFailed, IsWarning: true, Message: about + "does not start: " + reason.Message + r.remedy(pod, reason)}
		}
	}
	return agentapi.Event{}
}

// remedy continues the message of a reason that says only what is the case.
func (r *Reporter) remedy(pod *podstate.Pod, reason *podstate.Reason) string {
	const capturesFirst = "; the first pod to be ready is captured for those that follow, or else its own Event and log say why not"
	const noRegistry = "nodes share no checkpoints until the setting checkpoint-repository names a registry"
	switch {
	case reason.Is(podstate.Missing) && pod.Template != nil && !r.hasRegistry:
		return capturesFirst + "; " + noRegistry
	case reason.Is(podstate.Missing) && pod.Template != nil:
		return capturesFirst
	case pod.Moves:
		return "" // No later pod could do better.
	case reason.Is(podstate.Missing) && !r.hasRegistry:
		return "; `kubectl get checkpoints` shows which nodes have it, and " + noRegistry
	case reason.Is(podstate.Missing):
		return "; `kubectl get checkpoints` shows which nodes have it"
	case reason.Is(podstate.Interrupted):
		return "; a new pod can start warm"
	}
	return ""
}

// podEvent has no Reason for a transition that is not worth one.
func podEvent(pod *podstate.Pod, transition podstate.Event) agentapi.Event {
	switch {
	case transition.Phase == podstate.Captured:
		return agentapi.Event{
			Reason:  agentapi.Captured,
			Message: fmt.Sprintf("captured as checkpoint %s/%s in %s%s", pod.Namespace(), pod.Template.CheckpointName, transition.Took.Round(time.Millisecond), transition.Inputs),
		}
	case transition.Phase == podstate.Closed && transition.Reason != nil:
		return agentapi.Event{Reason: agentapi.CaptureFailed, IsWarning: true, Message: "not captured: " + transition.Reason.Message}
	case transition.Departure != nil:
		return departureEvent(pod, *transition.Departure)
	case transition.SlowStart != nil:
		return agentapi.Event{Reason: agentapi.WarmStartNotice, IsWarning: true, Message: describeSlowStart(*transition.SlowStart)}
	case transition.Notice != "":
		return agentapi.Event{Reason: agentapi.WarmStartNotice, IsWarning: true, Message: transition.Notice}
	}
	return agentapi.Event{}
}
