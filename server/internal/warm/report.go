package warm

import (
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/server/internal/warm/lifecycle"
)

var (
	starts = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "cri_shim_warm_starts_total",
		Help: "First starts of containers that asked for a warm start: restored, or why not.",
	}, []string{"outcome"})
	checkpointEvents = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "cri_shim_warm_checkpoints_total",
		Help: "What happened to the checkpoints of warm starts.",
	}, []string{"event"})
	slowStarts = promauto.NewCounter(prometheus.CounterOpts{
		Name: "cri_shim_warm_slow_starts_total",
		Help: "Pods whose warm start was slower than the cold start of the pod that was captured.",
	})
	slowStartSeconds = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "cri_shim_warm_slow_start_seconds_total",
		Help: "The time that those warm starts took, and that as many cold ones would have.",
	}, []string{"start"})
)

// An alert on a counter's increase misses the first event of a series that did not start at zero.
func init() { checkpointEvents.WithLabelValues("capture_failed") }

// CountFailedCapture is for a capture that a Checkpoint object asked for.
func CountFailedCapture() { checkpointEvents.WithLabelValues("capture_failed").Inc() }

// outcomes has the metric's label for each reason that it counts.
var outcomes = map[podstate.Code]string{
	podstate.Missing:       "missing",
	podstate.Outdated:      "outdated",
	podstate.Refused:       "refused",
	podstate.RestoreFailed: "failed",
	podstate.Interrupted:   "failed",
	podstate.Invalid:       "invalid",
	podstate.Unsupported:   "unsupported",
	podstate.NotAllowed:    "not_allowed",
}

// report is the one sink of every transition. It feeds cri-shim's log, the containers' logs, the metrics and the agent.
func (s *Starter) report(pod *podstate.Pod, event podstate.Event) {
	s.reportToAgent(pod, event)
	switch {
	case event.Container != nil:
		slog.Debug("container transition", "pod", pod.Name, "container", event.Container.Name, "phase", event.ContainerPhase)
		reportContainer(pod, event)
	case event.Phase != "":
		slog.Debug("pod transition", "pod", pod.Name, "phase", event.Phase)
		reportPod(pod, event)
	case event.Departure != nil:
		reportDeparture(pod, *event.Departure)
	case event.SlowStart != nil:
		reportSlowStart(pod, *event.SlowStart)
	case event.Generators != "":
		slog.Info("found random number generators", "pod", pod.Name, "report", event.Generators)
		tellPod(pod, event.Generators)
	default:
		slog.Warn("about a pod's warm start", "pod", pod.Name, "notice", event.Notice)
		tellPod(pod, event.Notice)
	}
}

func reportContainer(pod *podstate.Pod, event podstate.Event) {
	if event.ContainerPhase == podstate.Running {
		reportRestored(pod, event)
		return
	}
	if event.Reason == nil {
		return
	}
	var what string
	switch event.ContainerPhase {
	case podstate.StartingCold, podstate.FellBack, podstate.Restarted:
		if event.Reason.Is(podstate.Manual) {
			slog.Info("starting a manual pod", "pod", pod.Name, "container", event.Container.Name, "state", event.Reason.Message)
			tellContainer(event.Container.LogPath, event.Reason.Message)
			return
		}
		what = "starting cold"
	case podstate.Failed:
		// The caller of RestorePod has the error, and a container that may start cold reports when it does.
		if pod.Origin == podstate.RestorePod || event.Container.OrCold {
			slog.Warn("a restore was given up", "pod", pod.Name, "container", event.Container.Name, "reason", event.Reason.Message)
			return
		}
		what = "not starting"
	default:
		return
	}
	if outcome, ok := outcomes[event.Reason.Code]; ok {
		starts.WithLabelValues(outcome).Inc()
	}
	slog.Warn(what, "pod", pod.Name, "container", event.Container.Name, "reason", event.Reason.Message, "cause", event.Reason.Cause)
	tellContainer(event.Container.LogPath, what+": "+event.Reason.Message)
}

func reportRestored(pod *podstate.Pod, event podstate.Event) {
	if pod.Origin == podstate.WarmStart {
		starts.WithLabelValues("restored").Inc()
	}
	took := event.Took.Round(time.Millisecond)
	slog.Info("restored container", "pod", pod.Name, "container", event.Container.Name, "checkpoint", pod.Checkpoint.Name, "took", took)
	tellContainer(event.Container.LogPath, describeRestore(pod, event))
	if event.Container.LacksRuntimeHook && pod.WantsRuntimeHooks {
		tellContainer(event.Container.LogPath, missingHookWarning)
	}
}

func describeRestore(pod *podstate.Pod, event podstate.Event) string {
	var age string
	if !pod.Checkpoint.Created.IsZero() {
		age = ", taken " + duration.HumanDuration(time.Since(pod.Checkpoint.Created)) + " ago,"
	}
	return fmt.Sprintf("restored from checkpoint %s%s in %s", pod.Checkpoint.Name, age, event.Took.Round(time.Millisecond))
}

func reportSlowStart(pod *podstate.Pod, slow podstate.SlowStart) {
	slowStarts.Inc()
	slowStartSeconds.WithLabelValues("warm").Add(slow.Warm.Seconds())
	slowStartSeconds.WithLabelValues("cold").Add(slow.Cold.Seconds())
	warm := slow.Warm.Round(time.Millisecond)
	cold := slow.Cold.Round(time.Millisecond)
	slog.Warn("a warm start was slower than the cold one", "pod", pod.Name, "checkpoint", pod.Checkpoint.Name, "warm", warm, "cold", cold)
	tellPod(pod, describeSlowStart(slow))
}

func describeSlowStart(slow podstate.SlowStart) string {
	return fmt.Sprintf("this warm start took %s, and the cold start of the pod that was captured took %s; if that is usual, remove the annotation %s",
		slow.Warm.Round(time.Millisecond), slow.Cold.Round(time.Millisecond), automaticKey)
}

func (s *Starter) reportRetirement(checkpoint automaticCheckpoint, why string, err error) {
	checkpointEvents.WithLabelValues("retired").Inc()
	slog.Warn("retiring a checkpoint", "checkpoint", checkpoint.ref.String(), "reason", why, "error", err)
	s.cluster.Publish(agentapi.Event{
		Subject:   checkpoint.pod,
		Reason:    agentapi.CheckpointRetired,
		IsWarning: true,
		Message:   fmt.Sprintf("checkpoint %s is retired, and a later pod is captured in its place: %s", checkpoint.ref, why),
	})
}

func (s *Starter) reportHookFailure(failure lifecycle.Failure) {
	event := "after_restore_failed"
	if failure.Event == lifecycle.BeforeCapture {
		event = "before_capture_failed"
	}
	checkpointEvents.WithLabelValues(event).Inc()
	slog.Warn("a lifecycle hook failed", "pod", failure.Pod, "reason", failure.Message)
	namespace, name, _ := strings.Cut(failure.Pod, "/")
	s.cluster.Publish(agentapi.Event{
		Subject:   agentapi.Subject{Namespace: namespace, Name: name, UID: failure.PodUID},
		Reason:    agentapi.WarmStartNotice,
		IsWarning: true,
		Message:   failure.Message,
	})
	for _, path := range failure.LogPaths {
		appendLine(path, failure.Message)
	}
}

func reportPod(pod *podstate.Pod, event podstate.Event) {
	switch {
	case event.Phase == podstate.Warm && pod.Resumes():
		moves.WithLabelValues("resumed").Inc()
	case event.Phase == podstate.Captured:
		namespace, _, _ := strings.Cut(pod.Name, "/")
		name := namespace + "/" + pod.Template.CheckpointName
		checkpointEvents.WithLabelValues("captured").Inc()
		slog.Info("captured a pod for warm starts", "pod", pod.Name, "checkpoint", name)
		tellPod(pod, "captured as checkpoint "+name)
	case event.Phase == podstate.Closed && event.Reason != nil:
		tellPod(pod, "not captured: "+event.Reason.Message)
		slog.Warn("could not capture a pod for warm starts", "pod", pod.Name, "reason", event.Reason.Message)
		if event.Reason.Code == podstate.CaptureFailed {
			checkpointEvents.WithLabelValues("capture_failed").Inc()
		}
	}
}
