package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cri-shim/cri-shim/api/v1alpha1"
	"github.com/cri-shim/cri-shim/cluster/kube"
	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/background"
)

const (
	// kubelet reports a shutdown in the Node's Ready condition, while it begins to stop pods. It marks those only once they have ended.
	shutdownMessage      = "node is shutting down"
	shutdownReportTime   = time.Second
	shutdownPollInterval = 200 * time.Millisecond
)

// begin decides whether a pod whose container is being stopped is to be saved, and if so creates its Checkpoint.
func (m *mover) begin(ctx context.Context, subject agentapi.Subject) (agentapi.Answer, error) {
	pod, resourceVersion, err := m.findPod(ctx, subject)
	if pod == nil {
		return noMove, err
	}
	isDisrupted := isEvicted(pod)
	if pod.DeletionTimestamp == nil {
		isDisrupted, err = m.isShuttingDown(ctx)
		if !isDisrupted {
			return noMove, err // Only a container is being stopped.
		}
	}
	slot := kube.SlotOf(pod)
	if !isDisrupted && (slot.ID == "" || slot.IsInJob()) {
		return noMove, nil
	}
	answer, err := m.checkWorkload(ctx, pod, slot)
	if err != nil || answer.Verdict != agentapi.Granted {
		if answer.Verdict == agentapi.Denied && !isDisrupted {
			return noMove, err // A rollout is no failure.
		}
		return answer, err
	}
	if obstacle := obstacleIn(pod); obstacle != "" {
		return denied(obstacle), nil
	}
	if time.Now().After(deadlineOf(pod)) {
		return denied("its grace period was over before its node could begin, and a successor may have run since"), nil
	}

	isOurs, err := m.createOnce(ctx, moveObject(pod, slot, resourceVersion))
	switch {
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return noMove, nil
	case kube.IsRefusal(err):
		return denied(fmt.Sprintf("the API server refuses its Checkpoint: %.500s", err)), nil
	case err != nil:
		return answer, err
	case !isOurs:
		return denied("it still has the Checkpoint of an earlier save"), nil
	}
	for _, c := range lastingContainers(pod) {
		answer.Containers = append(answer.Containers, c.Name)
	}
	return answer, nil
}

// createOnce also accepts the object of an earlier try whose answer was lost.
func (m *mover) createOnce(ctx context.Context, object *v1alpha1.Checkpoint) (isOurs bool, _ error) {
	client := m.api.Checkpoints(object.Namespace)
	_, err := client.Create(ctx, object, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		return err == nil, err
	}
	found, err := client.Get(ctx, object.Name, metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	return found.Spec.Move != nil && found.Spec.Move.Node == m.node && found.Status.Outcome == nil && found.WhyVoid() == "", nil
}

// isEvicted holds for the Eviction API, the scheduler's preemption and a NoExecute taint.
func isEvicted(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
	})
}

func (m *mover) isShuttingDown(ctx context.Context) (bool, error) {
	for began := time.Now(); time.Since(began) < shutdownReportTime; background.Sleep(ctx, shutdownPollInterval) {
		node, err := m.api.Nodes().Get(ctx, m.node, metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady && strings.Contains(condition.Message, shutdownMessage) {
				return true, nil
			}
		}
	}
	return false, nil
}

// deadlineOf allows for the API's precision of a second.
func deadlineOf(pod *corev1.Pod) time.Time {
	if pod.DeletionTimestamp != nil {
		return pod.DeletionTimestamp.Add(time.Second)
	}
	return time.Now().Add(time.Duration(*pod.Spec.TerminationGracePeriodSeconds+1) * time.Second)
}

// moveObject belongs to the workload, and so is deleted with it.
func moveObject(pod *corev1.Pod, slot kube.Slot, resourceVersion string) *v1alpha1.Checkpoint {
	return &v1alpha1.Checkpoint{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       pod.Namespace,
			Name:            agentapi.MoveCheckpointName(string(pod.UID)),
			Labels:          map[string]string{v1alpha1.ManagedByLabel: v1alpha1.ManagedByAgent, v1alpha1.SlotLabel: slot.ID},
			OwnerReferences: []metav1.OwnerReference{slot.Owner},
		},
		Spec: v1alpha1.CheckpointSpec{Move: &v1alpha1.Move{
			PodName:         pod.Name,
			PodUID:          string(pod.UID),
			PodCreated:      pod.CreationTimestamp,
			Node:            pod.Spec.NodeName,
			Revision:        pod.Labels[appsv1.StatefulSetRevisionLabel],
			Selector:        slot.Selector,
			ResourceVersion: resourceVersion,
			Began:           metav1.Now(),
			Deadline:        metav1.NewTime(deadlineOf(pod)),
		}},
	}
}

// end publishes what became of the saving.
func (m *mover) end(ctx context.Context, question agentapi.Question) (agentapi.Answer, error) {
	outcome := &v1alpha1.Outcome{ID: question.CheckpointID, Failure: problemText(question.Failure)}
	err := m.patchStatus(ctx, question.Pod.Namespace, agentapi.MoveCheckpointName(question.Pod.UID), movePatch{Status: moveStatus{Outcome: outcome}})
	if kube.IsRefusal(err) {
		return denied(err.Error()), nil // The object has gone, and the mirror deletes the checkpoint.
	}
	return agentapi.Answer{Verdict: agentapi.Granted}, err
}

// movePatch is a merge patch. With a resource version, it fails if the object has changed since.
type movePatch struct {
	Metadata metav1.ObjectMeta `json:"metadata,omitzero"`
	Status   moveStatus        `json:"status"`
}

type moveStatus struct {
	Outcome *v1alpha1.Outcome `json:"outcome,omitempty"`
	Claim   string            `json:"claim,omitempty"`
}

func (m *mover) patchStatus(ctx context.Context, namespace, name string, patch movePatch) error {
	encoded, _ := json.Marshal(patch) // These types always encode.
	_, err := m.api.Checkpoints(namespace).Patch(ctx, name, types.MergePatchType, encoded, metav1.PatchOptions{}, "status")
	return err
}
