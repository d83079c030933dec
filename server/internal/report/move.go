package report

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

func departureEvent(pod *podstate.Pod, result podstate.Departure) agentapi.Event {
	if result.Phase == podstate.Saved {
		return agentapi.Event{
			Reason:  agentapi.Captured,
			Message: fmt.Sprintf("saved for its successor as checkpoint %s in %s", savedName(pod), result.Took.Round(time.Millisecond)),
		}
	}
	return agentapi.Event{Reason: agentapi.CaptureFailed, IsWarning: true, Message: "not saved for its successor, and stopped as usual: " + result.Reason.Message}
}

func reportDeparture(pod *podstate.Pod, result podstate.Departure) {
	tellPod(pod, departureEvent(pod, result).Message)
	if result.Phase == podstate.Saved {
		moves.WithLabelValues("saved").Inc()
		slog.Info("saved a pod for its successor", "pod", pod.Name, "checkpoint", savedName(pod), "took", result.Took.Round(time.Millisecond))
		return
	}
	moves.WithLabelValues("not_saved").Inc()
	slog.Warn("could not save a pod for its successor", "pod", pod.Name, "reason", result.Reason.Message)
}

func savedName(pod *podstate.Pod) string {
	return pod.Namespace() + "/" + agentapi.MoveCheckpointName(pod.UID)
}
