package controller

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/cri-shim/cri-shim/api/v1alpha1"
	"github.com/cri-shim/cri-shim/cluster/kube"
	"github.com/cri-shim/cri-shim/internal/agentapi"
)

const (
	// moveLifetime is how long a saved pod waits for a successor to be given a node.
	moveLifetime  = 24 * time.Hour
	maxSuccessors = 16
)

func hasMoveExpired(c *v1alpha1.Checkpoint, now time.Time) bool {
	return c.Spec.Move != nil && len(c.Status.Successors) == 0 && now.Sub(c.CreationTimestamp.Time) > moveLifetime
}

// isSourceOf reports whether all that an agent has written about the pod is true.
func isSourceOf(c *v1alpha1.Checkpoint, pod *corev1.Pod) bool {
	move := c.Spec.Move
	return string(pod.UID) == move.PodUID && c.Name == agentapi.MoveCheckpointName(move.PodUID) &&
		pod.Spec.NodeName == move.Node && pod.CreationTimestamp.Equal(&move.PodCreated) &&
		isInSlot(c, pod) && kube.SlotOf(pod).Selector == move.Selector && pod.Labels[appsv1.StatefulSetRevisionLabel] == move.Revision
}

// follow applies the next state of a pod to a move's status. It reports whether the move is over, because the slot has a newer state.
func follow(c *v1alpha1.Checkpoint, pod *corev1.Pod, isDeleted bool) (isOver bool) {
	status := &c.Status
	uid := string(pod.UID)
	if uid == c.Spec.Move.PodUID {
		// kubelet starts the pod again after a reboot, unless it could report its end before.
		return kube.LastStart(kube.ContainerStatuses(pod)...).After(c.Spec.Move.Began.Time)
	}
	isThisPod := func(s v1alpha1.Successor) bool { return s.PodUID == uid }
	if !slices.ContainsFunc(status.Successors, isThisPod) {
		if !hasTakenThePlace(c, pod) {
			return false
		}
		status.Successors = append(status.Successors, v1alpha1.Successor{PodName: pod.Name, PodUID: uid, Node: pod.Spec.NodeName})
	}
	if hasStarted(pod) || len(status.Successors) > maxSuccessors {
		return true
	}

	hasClaimed := c.IsFor(uid) && status.Claim != ""
	isEndKnown := hasKubeletEnded(pod)
	// kubelet may reject a pod after a reboot too, and then says nothing of its containers.
	isRejected := kube.HasEnded(pod) && len(kube.ContainerStatuses(pod)) == 0
	isGone := isEndKnown || isRejected || isDeleted
	ranCold := kube.HasRun(pod) && !hasClaimed
	mayHaveRun := isGone && (hasClaimed || !isEndKnown)
	if status.Void == "" && (ranCold || mayHaveRun) {
		status.Void = fmt.Sprintf("an earlier successor on node %s may have run", pod.Spec.NodeName)
	}
	if isGone {
		status.Successors = slices.DeleteFunc(status.Successors, isThisPod)
	}
	return false
}

func isInSlot(c *v1alpha1.Checkpoint, pod *corev1.Pod) bool {
	id := kube.SlotOf(pod).ID
	return id != "" && id == c.Labels[v1alpha1.SlotLabel]
}

// hasTakenThePlace reports whether a pod came after the saved one and was given a node. Creation times are in whole seconds.
func hasTakenThePlace(c *v1alpha1.Checkpoint, pod *corev1.Pod) bool {
	move := c.Spec.Move
	if !isInSlot(c, pod) || pod.Spec.NodeName == "" {
		return false
	}
	if pod.CreationTimestamp.Equal(&move.PodCreated) {
		return pod.DeletionTimestamp == nil && !kube.HasEnded(pod)
	}
	return move.PodCreated.Before(&pod.CreationTimestamp)
}

// hasStarted reports whether every container has run. One whose start has failed may be restored at kubelet's next try.
func hasStarted(pod *corev1.Pod) bool {
	statuses := pod.Status.ContainerStatuses
	return len(statuses) > 0 && !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return kube.LastStart(s).IsZero() })
}

// hasKubeletEnded reports whether the status is kubelet's last word. The control plane also fails
// the pods of a node that is lost, but marks no container as terminated.
func hasKubeletEnded(pod *corev1.Pod) bool {
	return kube.HasEnded(pod) && slices.ContainsFunc(kube.ContainerStatuses(pod), func(s corev1.ContainerStatus) bool { return s.State.Terminated != nil })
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
