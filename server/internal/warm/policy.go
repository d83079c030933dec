package warm

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

// maxInterruptions is how often the restores of a partly restored pod may be cut short before the rest starts cold.
const maxInterruptions = 3

// facts are all that a decision depends on, beside the pod's state.
type facts struct {
	container string
	automatic bool
	required  bool
	mayDiffer []string
	// problem rules out a restore, whatever the checkpoint. It is set if no checkpoint was found.
	problem *podstate.Reason
	// checkpoint is the one that is there now, and savedKeys are its containers' keys.
	checkpoint podstate.Checkpoint
	savedKeys  map[string]podstate.Key
	// missedByCapture says that the container belongs to the pod's template, and started too late to be saved.
	missedByCapture bool
}

type actionKind int

const (
	// restore the container.
	restore actionKind = iota
	// startCold starts it from its image. Without a reason, that is all that the checkpoint expects of it.
	startCold
	// restart starts a container that has run before.
	restart
	// refuse fails the call.
	refuse
)

type action struct {
	kind   actionKind
	reason *podstate.Reason
}

// needsCheckpoint reports whether decide would look at the checkpoint.
func needsCheckpoint(pod *podstate.Pod, container string) bool {
	return pod.MayRestore() && !pod.Containers[container].HasRun()
}

// decide says how a container is to start. The pod has no start under way. It is a pure function.
func decide(pod *podstate.Pod, f facts) action {
	switch {
	case pod.Containers[f.container].HasRun():
		return action{kind: restart}
	case pod.Is(podstate.Warm) && f.missedByCapture:
		return f.coldOrRefuse(pod, podstate.NewReason(podstate.Outdated, podstate.ByCheckpoint,
			fmt.Sprintf("checkpoint %s was taken before container %q had started; choose a ready signal that comes later", pod.Checkpoint.Name, f.container)))
	case pod.Is(podstate.Warm), !pod.MayRestore() && pod.Checkpoint != nil && !pod.Checkpoint.Has(f.container):
		return action{kind: startCold}
	case !pod.MayRestore():
		return f.coldOrRefuse(pod, pod.Reason)
	}
	if reason := cmp.Or(f.earlierFailure(pod), f.problem, f.mismatch(pod)); reason != nil {
		return f.coldOrRefuse(pod, reason)
	}
	if !f.checkpoint.Has(f.container) {
		return action{kind: startCold}
	}
	return action{kind: restore}
}

func (f facts) coldOrRefuse(pod *podstate.Pod, reason *podstate.Reason) action {
	// Some pod of a template has to start cold, or none could ever start warm.
	isFirstOfTemplate := f.automatic && (reason.Code == podstate.Missing && !pod.HasRestored() || reason.Code == podstate.Outdated)
	// The annotations count only where the operator allows them, for a pod's first start, and if there can be a checkpoint.
	isExempt := reason.Is(podstate.NotAllowed, podstate.NotFirstStart, podstate.NoPredecessor)
	if f.required && !isFirstOfTemplate && !isExempt {
		return action{kind: refuse, reason: reason}
	}
	return action{kind: startCold, reason: reason}
}

// earlierFailure keeps a pod from losing more time on a restore that has already failed.
func (f facts) earlierFailure(pod *podstate.Pod) *podstate.Reason {
	if f.required {
		return nil
	}
	for _, c := range pod.All() {
		if !c.Is(podstate.Failed) {
			continue
		}
		// Once part of the pod is warm, another try is the only way to a whole pod. In a move, it is the only way to its state.
		isWorthRetrying := c.Reason.Code == podstate.Interrupted && (pod.HasRestored() || pod.Resumes()) && pod.Interruptions < maxInterruptions
		if !isWorthRetrying {
			return c.Reason
		}
	}
	return nil
}

// mismatch compares the checkpoint with every container so far, since it may have been replaced since they started.
func (f facts) mismatch(pod *podstate.Pod) *podstate.Reason {
	replaced := podstate.NewReason(podstate.Refused, podstate.ByNode, fmt.Sprintf("checkpoint %s was replaced while the pod was starting", f.checkpoint.Name))
	if pod.HasRestored() && pod.Checkpoint.ID != f.checkpoint.ID {
		return replaced
	}
	for _, c := range pod.All() {
		if c.IsCold() && f.checkpoint.Has(c.Attempt.Name) {
			return replaced
		}
	}
	if pod.Template == nil {
		return nil
	}
	if found := differencesOfPods(f.savedKeys, pod.Template.Keys); len(found) > 0 {
		return podstate.NewReason(podstate.Outdated, podstate.ByCheckpoint, found.explain(f.checkpoint.Name, f.mayDiffer))
	}
	return nil
}

// prepareFailure is the reason for a container whose checks failed. Init files count as a part of the key.
func (f facts) prepareFailure(err error) *podstate.Reason {
	message := fmt.Sprintf("checkpoint %s: %v", f.checkpoint.Name, err)
	volume, isMismatch := checkpoint.InitFilesMismatch(err)
	if !isMismatch {
		return podstate.NewReason(podstate.Refused, podstate.CauseOf(err), message)
	}
	if volume != "" {
		message += "; " + mayDifferAdvice(f.mayDiffer, volumePrefix+volume)
	}
	if f.automatic {
		return podstate.NewReason(podstate.Outdated, podstate.ByCheckpoint, message)
	}
	return podstate.NewReason(podstate.Refused, podstate.ByPod, message)
}

// isWorthCapturing reports whether a pod that is cold for this reason could give a checkpoint that later pods can use.
func isWorthCapturing(reason *podstate.Reason) bool {
	return !slices.Contains([]podstate.Code{podstate.Invalid, podstate.Unsupported, podstate.NotAllowed, podstate.NotFirstStart}, reason.Code)
}
