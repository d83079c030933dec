package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-shim/cri-shim/cmd/cri-shim-agent/internal/kube"
	"github.com/cri-shim/cri-shim/cmd/cri-shim-agent/internal/v1alpha1"
)

// moveLifetime is how long a saved pod waits for a successor to start.
const moveLifetime = 24 * time.Hour

// isMoveOver reports whether nobody will resume from the checkpoint any more. Its safety does not depend on this.
func isMoveOver(ctx context.Context, api *kube.Client, c *v1alpha1.Checkpoint) (bool, error) {
	if time.Since(c.CreationTimestamp.Time) > moveLifetime {
		return true, nil
	}
	successor := c.Status.Successor
	if successor == nil {
		return false, nil
	}
	pod, err := api.Pods(c.Namespace).Get(ctx, successor.PodName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return string(pod.UID) != successor.PodUID || kube.HasEnded(pod) || hasStarted(pod), nil
}

// hasStarted reports whether every container has run. One whose start has failed may be restored at kubelet's next try.
func hasStarted(pod *corev1.Pod) bool {
	hasRun := func(state corev1.ContainerState) bool {
		return state.Running != nil || state.Terminated != nil && state.Terminated.Reason != "StartError"
	}
	statuses := pod.Status.ContainerStatuses
	return len(statuses) > 0 && !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool {
		return !hasRun(s.State) && !hasRun(s.LastTerminationState)
	})
}

// summarizeMove follows summarizeCopies.
func summarizeMove(c *v1alpha1.Checkpoint) {
	move := c.Spec.Move
	status := &c.Status
	if status.Outcome != nil {
		status.ID = status.Outcome.ID
		status.RegistryID = status.Outcome.ID
	}
	switch {
	case c.WhyVoid() != "":
		setReady(c, v1alpha1.ReasonVoid, c.WhyVoid())
	case status.Outcome == nil:
		setReady(c, v1alpha1.ReasonCapturing, fmt.Sprintf("node %s is saving pod %s for its successor", move.Node, move.PodName))
	case status.Claim != "":
		setReady(c, v1alpha1.ReasonClaimed, "the successor has claimed it, and it is deleted once that has started")
	default:
		setReady(c, v1alpha1.ReasonAvailable, fmt.Sprintf("it waits for the successor of pod %s", move.PodName))
	}
}
