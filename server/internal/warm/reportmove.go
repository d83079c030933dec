package warm

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

var moves = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "cri_shim_moves_total",
	Help: "Pods that were saved for their successor, that were to be and were not, and that resumed.",
}, []string{"event"})

func departureEvent(pod *podstate.Pod, result podstate.Departure) agentapi.Event {
	if result.Phase == podstate.Saved {
		return agentapi.Event{
			Reason:  agentapi.Captured,
			Message: fmt.Sprintf("saved for its successor as checkpoint %s in %s", departureRef(pod), result.Took.Round(time.Millisecond)),
		}
	}
	return agentapi.Event{Reason: agentapi.CaptureFailed, IsWarning: true, Message: "not saved for its successor, and stopped as usual: " + result.Reason.Message}
}

func reportDeparture(pod *podstate.Pod, result podstate.Departure) {
	tellPod(pod, departureEvent(pod, result).Message)
	if result.Phase == podstate.Saved {
		moves.WithLabelValues("saved").Inc()
		slog.Info("saved a pod for its successor", "pod", pod.Name, "checkpoint", departureRef(pod).String(), "took", result.Took.Round(time.Millisecond))
		return
	}
	moves.WithLabelValues("not_saved").Inc()
	slog.Warn("could not save a pod for its successor", "pod", pod.Name, "reason", result.Reason.Message)
}
