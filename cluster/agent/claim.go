package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-shim/cri-shim/api/v1alpha1"
	"github.com/cri-shim/cri-shim/cluster/kube"
	"github.com/cri-shim/cri-shim/internal/agentapi"
)

// outcomeDelay is how long after a pod's grace period its node may still report, as after a restart of its agent.
const outcomeDelay = 30 * time.Second

// claim gives a new pod its predecessor's checkpoint, and says whether it could move in its turn.
func (m *mover) claim(ctx context.Context, question agentapi.Question) (agentapi.Answer, error) {
	pod, _, err := m.findPod(ctx, question.Pod)
	if pod == nil {
		return noMove, err
	}
	slot := kube.SlotOf(pod)
	workload, err := m.checkWorkload(ctx, pod, slot)
	if err != nil {
		return noMove, err
	}
	answer := noMove
	if slot.ID != "" {
		answer, err = m.claimInSlot(ctx, pod, slot, question.Claimant)
	}
	answer.Obstacle = obstacleIn(pod)
	if workload.Verdict == agentapi.Denied {
		answer.Obstacle = workload.Reason
	}
	return answer, err
}

func (m *mover) claimInSlot(ctx context.Context, pod *corev1.Pod, slot kube.Slot, claimant string) (agentapi.Answer, error) {
	// The pods come first: a predecessor that has ended has made its Checkpoint by then.
	leaving, err := m.findLeaving(ctx, pod, slot)
	if err != nil {
		return noMove, err
	}
	list, err := m.api.Checkpoints(pod.Namespace).List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.SlotLabel + "=" + slot.ID})
	if err != nil {
		return noMove, err
	}
	own := findOwn(list.Items, pod)
	switch {
	case own != nil && own.WhyVoid() == "" && !own.IsFor(string(pod.UID)):
		return undecided("cri-shim's controller has not confirmed in time that no other pod has run in between"), nil
	case leaving != nil && (own == nil || own.Spec.Move.PodCreated.Before(&leaving.CreationTimestamp)):
		return stillSaving(leaving.Name), nil
	case own == nil:
		return noMove, nil
	}
	answer := judgeClaim(own, pod, claimant, time.Now())
	answer.CheckpointName = own.Name
	if answer.Verdict != agentapi.Granted || own.Status.Claim == claimant {
		return answer, nil
	}
	patch := movePatch{Metadata: metav1.ObjectMeta{ResourceVersion: own.ResourceVersion}, Status: moveStatus{Claim: claimant}}
	return answer, m.patchStatus(ctx, own.Namespace, own.Name, patch)
}

// findLeaving returns a predecessor that may have yet to begin saving. By default, a Job replaces a pod as soon as that is evicted.
func (m *mover) findLeaving(ctx context.Context, pod *corev1.Pod, slot kube.Slot) (*corev1.Pod, error) {
	if !slot.IsInJob() {
		return nil, nil
	}
	list, err := m.api.Pods(pod.Namespace).List(ctx, metav1.ListOptions{LabelSelector: slot.Selector, FieldSelector: "status.phase=Running"})
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(list.Items, func(other corev1.Pod) bool {
		return other.UID != pod.UID && kube.SlotOf(&other).ID == slot.ID && isEvicted(&other) && time.Now().Before(deadlineOf(&other))
	})
	if i < 0 {
		return nil, nil
	}
	return &list.Items[i], nil
}

// findOwn returns the move that is for the pod. Failing that, it returns one that may yet be, or else the newest void one.
func findOwn(objects []v1alpha1.Checkpoint, pod *corev1.Pod) *v1alpha1.Checkpoint {
	earlier := slices.DeleteFunc(objects, func(c v1alpha1.Checkpoint) bool {
		move := c.Spec.Move
		return move == nil || move.PodUID == string(pod.UID) || pod.CreationTimestamp.Before(&move.PodCreated)
	})
	if len(earlier) == 0 {
		return nil
	}
	rank := func(c v1alpha1.Checkpoint) int {
		switch {
		case c.WhyVoid() != "":
			return 0
		case !c.IsFor(string(pod.UID)):
			return 1
		}
		return 2
	}
	return new(slices.MaxFunc(earlier, func(a, b v1alpha1.Checkpoint) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), a.Spec.Move.PodCreated.Compare(b.Spec.Move.PodCreated.Time))
	}))
}

func judgeClaim(c *v1alpha1.Checkpoint, pod *corev1.Pod, claimant string, now time.Time) agentapi.Answer {
	move := c.Spec.Move
	switch {
	case c.WhyVoid() != "":
		return denied(c.WhyVoid())
	case move.Revision != pod.Labels[appsv1.StatefulSetRevisionLabel]:
		return denied("the StatefulSet's template has changed since that was saved")
	case c.Status.Outcome == nil && now.After(move.Deadline.Add(outcomeDelay)):
		return denied(fmt.Sprintf("node %s has not said that it has saved pod %s", move.Node, move.PodName))
	case c.Status.Outcome == nil:
		return stillSaving(move.PodName)
	case c.Status.Claim != claimant && (c.Status.Claim != "" || kube.HasRun(pod)):
		return denied("an earlier sandbox of this pod may have run")
	}
	return agentapi.Answer{Verdict: agentapi.Granted, CheckpointID: c.Status.Outcome.ID}
}

func stillSaving(pod string) agentapi.Answer {
	return agentapi.Answer{Verdict: agentapi.StillSaving, Reason: fmt.Sprintf("its predecessor %s is still being saved", pod)}
}
