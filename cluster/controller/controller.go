// Package controller does for Checkpoint objects what no single node may do. It finds the node of the pod
// that one names, finds the successor of a pod that moves, and sums up what the nodes report. It keeps no state, and two may run at once.
package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/cri-shim/cri-shim/api/v1alpha1"
	"github.com/cri-shim/cri-shim/cluster/kube"
)

const (
	passPause    = 200 * time.Millisecond
	passInterval = 10 * time.Second
)

// Run returns when ctx ends.
func Run(ctx context.Context, api *kube.Client) {
	loop := kube.NewLoop("update the Checkpoints", passPause, passInterval)
	nodes := kube.Watch(ctx, api.Nodes(), kube.Selectors{}, (*corev1.Node).GetName, loop.Wake)
	checkpoints := kube.Watch(ctx, api.Checkpoints(""), kube.Selectors{}, withoutManagedFields, loop.Wake)
	if !nodes.AwaitFilled(ctx) || !checkpoints.AwaitFilled(ctx) {
		return
	}
	successors := &searches{api: api, cancels: map[types.UID]context.CancelFunc{}}
	loop.Run(ctx, func(passCtx context.Context) (failures error) {
		successors.update(ctx, checkpoints.List())
		existing := sets.New(nodes.List()...)
		for _, c := range checkpoints.List() {
			err := reconcile(passCtx, api, c, existing)
			// A change that caused a conflict also causes another pass.
			if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
				failures = errors.Join(failures, fmt.Errorf("%s/%s: %w", c.Namespace, c.Name, err))
			}
		}
		return failures
	})
}

// withoutManagedFields saves memory. The API server keeps them when an update has none.
func withoutManagedFields(c *v1alpha1.Checkpoint) *v1alpha1.Checkpoint {
	c.ManagedFields = nil
	return c
}

func reconcile(ctx context.Context, api *kube.Client, cached *v1alpha1.Checkpoint, nodes sets.Set[string]) error {
	client := api.Checkpoints(cached.Namespace)
	if isSpent(cached, time.Now()) || hasMoveExpired(cached, time.Now()) {
		return client.Delete(ctx, cached.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &cached.UID, ResourceVersion: &cached.ResourceVersion}})
	}
	c := cached.DeepCopy()
	if c.Spec.PodName != "" && c.ReadyReason() == "" {
		pod, err := api.Pods(c.Namespace).Get(ctx, c.Spec.PodName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			pod = nil
		} else if err != nil {
			return err
		}
		bind(c, pod)
	}
	summarize(c, nodes)
	if equality.Semantic.DeepEqual(c.Status, cached.Status) {
		return nil
	}
	_, err := client.UpdateStatus(ctx, c, metav1.UpdateOptions{})
	return err
}
