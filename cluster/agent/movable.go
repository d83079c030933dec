package agent

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-shim/cri-shim/cluster/kube"
	"github.com/cri-shim/cri-shim/internal/agentapi"
)

var granted = agentapi.Answer{Verdict: agentapi.Granted}

// checkWorkload grants a move if the pod's workload will put an equal pod in its place.
func (m *mover) checkWorkload(ctx context.Context, pod *corev1.Pod, slot kube.Slot) (agentapi.Answer, error) {
	if slot.ID == "" {
		return denied("only a pod of a StatefulSet or a Job has a successor"), nil
	}
	isThere := func(workload metav1.Object) bool {
		return workload.GetUID() == slot.Owner.UID && workload.GetDeletionTimestamp() == nil
	}
	if slot.IsInJob() {
		job, err := m.api.Jobs(pod.Namespace).Get(ctx, slot.Owner.Name, metav1.GetOptions{})
		if err != nil || !isThere(job) {
			return noMove, ignoreNotFound(err)
		}
		return checkJob(job), nil
	}
	set, err := m.api.StatefulSets(pod.Namespace).Get(ctx, slot.Owner.Name, metav1.GetOptions{})
	if err != nil || !isThere(set) {
		return noMove, ignoreNotFound(err)
	}
	return checkStatefulSet(set, pod), nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func checkJob(job *batchv1.Job) agentapi.Answer {
	isEnding := slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Status == corev1.ConditionTrue })
	isIndexed := job.Spec.CompletionMode != nil && *job.Spec.CompletionMode == batchv1.IndexedCompletion
	isSingle := *job.Spec.Parallelism <= 1 || job.Spec.Completions != nil && *job.Spec.Completions == 1
	switch {
	case isEnding:
		return noMove // Each of a Job's conditions means that it makes no more pods.
	case !isIndexed && !isSingle:
		return denied("its Job runs several pods that cannot be told apart; set completionMode: Indexed")
	}
	return granted
}

func checkStatefulSet(set *appsv1.StatefulSet, pod *corev1.Pod) agentapi.Answer {
	index, err := strconv.Atoi(strings.TrimPrefix(pod.Name, set.Name+"-"))
	if set.Spec.Ordinals != nil {
		index -= int(set.Spec.Ordinals.Start)
	}
	if err != nil || index < 0 || index >= int(*set.Spec.Replicas) {
		return noMove
	}
	// In a rollout, the StatefulSet's controller deletes the first pod before it writes the new revision.
	if set.Status.ObservedGeneration < set.Generation {
		return undecided("the StatefulSet's controller has not seen its last change")
	}
	next := set.Status.UpdateRevision
	if rolling := set.Spec.UpdateStrategy.RollingUpdate; rolling != nil && rolling.Partition != nil && index < int(*rolling.Partition) {
		next = set.Status.CurrentRevision
	}
	if pod.Labels[appsv1.StatefulSetRevisionLabel] != next {
		return denied("its successor will have the StatefulSet's new template")
	}
	return granted
}

// obstacleIn says what in a pod's spec would make its successor wrong, if anything does.
func obstacleIn(pod *corev1.Pod) string {
	for _, c := range lastingContainers(pod) {
		if c.Lifecycle != nil && c.Lifecycle.PreStop != nil && !onlySleeps(c.Lifecycle.PreStop) {
			return fmt.Sprintf("kubelet runs the preStop hook of container %q first, so the pod would be saved in the middle of shutting down; remove the hook, or let it only sleep", c.Name)
		}
	}
	for _, v := range pod.Spec.Volumes {
		isWritableInline := v.CSI != nil && (v.CSI.ReadOnly == nil || !*v.CSI.ReadOnly)
		if (v.Ephemeral != nil || isWritableInline) && isWrittenBy(lastingContainers(pod), v.Name) {
			return fmt.Sprintf("volume %q is deleted with the pod, and cannot be saved; use an emptyDir or a persistent volume, or mount it read-only", v.Name)
		}
	}
	var sidecars []corev1.Container
	for _, c := range pod.Spec.InitContainers {
		if isSidecar(c) {
			sidecars = append(sidecars, c)
			continue
		}
		for _, mount := range c.VolumeMounts {
			if !mount.ReadOnly && len(sidecars) > 0 && isInUseBy(sidecars, pod, mount.Name) {
				return fmt.Sprintf("init container %q would run again after a sidecar has resumed, and could write over volume %q; put it before the sidecars", c.Name, mount.Name)
			}
		}
	}
	return ""
}

var sleepCommand = regexp.MustCompile(`^(\S*sh -c )?(\S*/)?sleep [\d.]+s?$`)

func onlySleeps(hook *corev1.LifecycleHandler) bool {
	return hook.Sleep != nil || hook.Exec != nil && sleepCommand.MatchString(strings.TrimSpace(strings.Join(hook.Exec.Command, " ")))
}

func isWrittenBy(containers []corev1.Container, volume string) bool {
	return slices.ContainsFunc(containers, func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.Name == volume && !mount.ReadOnly })
	})
}

// isInUseBy reports whether a volume has been restored or checked once the sidecars have resumed.
func isInUseBy(sidecars []corev1.Container, pod *corev1.Pod, name string) bool {
	isMounted := slices.ContainsFunc(sidecars, func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.Name == name })
	})
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		isReadOnly := v.ConfigMap != nil || v.Secret != nil || v.Projected != nil || v.DownwardAPI != nil
		return v.Name == name && (v.EmptyDir != nil || isMounted && !isReadOnly)
	})
}
