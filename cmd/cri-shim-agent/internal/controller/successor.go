package controller

import (
	"context"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/util/retry"

	"github.com/cri-shim/cri-shim/cmd/cri-shim-agent/internal/kube"
	"github.com/cri-shim/cri-shim/cmd/cri-shim-agent/internal/v1alpha1"
)

const (
	// maxSearches bounds the watches. A move beyond it waits for one to end.
	maxSearches      = 2048
	searchRetryDelay = time.Second
	// watchTimeoutSeconds replaces a watch whose connection has died unnoticed.
	watchTimeoutSeconds = 90
)

// searches find the successor of each move.
//
// A pod whose agent was away can start cold without a word. If a later one then resumed, the state would go back. So the
// successor is read from the API server's own history of the pods, without a gap, which no cache would guarantee.
type searches struct {
	api *kube.Client
	// cancels has one for each search, by the UID of its object.
	cancels map[types.UID]context.CancelFunc
}

// update runs a search for just the moves that have no successor yet.
func (s *searches) update(ctx context.Context, checkpoints []*v1alpha1.Checkpoint) {
	wanted := map[types.UID]*v1alpha1.Checkpoint{}
	for _, c := range checkpoints {
		if c.Spec.Move != nil && c.Status.Successor == nil {
			wanted[c.UID] = c
		}
	}
	for uid, cancel := range s.cancels {
		if wanted[uid] == nil {
			cancel()
			delete(s.cancels, uid)
		}
	}
	for uid, c := range wanted {
		if s.cancels[uid] == nil && len(s.cancels) < maxSearches {
			var searchCtx context.Context
			searchCtx, s.cancels[uid] = context.WithCancel(ctx)
			go (&search{api: s.api, object: c}).run(searchCtx)
		}
	}
}

type search struct {
	api *kube.Client
	// object is as of the search's last change to it.
	object *v1alpha1.Checkpoint
}

func (s *search) run(ctx context.Context) {
	for ctx.Err() == nil && s.object.Status.Successor == nil {
		step := s.watchPods
		if s.object.Status.SearchedUpTo == "" {
			step = s.listPods
		}
		err := step(ctx)
		if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
			err = s.void(ctx, "cri-shim's controller was away, and the API server no longer knows whether another pod has run in between")
		}
		if err != nil && ctx.Err() == nil {
			slog.Warn("could not look for a pod's successor; retrying", "namespace", s.object.Namespace, "pod", s.object.Spec.Move.PodName, "error", err)
			kube.Sleep(ctx, searchRetryDelay)
		}
	}
}

// void starts the search anew. The next pod is still told why it starts cold.
func (s *search) void(ctx context.Context, why string) error {
	return s.record(ctx, func(status *v1alpha1.CheckpointStatus) {
		status.Void = why
		status.SearchedUpTo = ""
	})
}

// listPods looks at the slot as it was when the saving began.
func (s *search) listPods(ctx context.Context) error {
	move := s.object.Spec.Move
	isVoid := s.object.Status.Void != ""
	options := metav1.ListOptions{LabelSelector: move.Selector}
	if !isVoid {
		options.ResourceVersion = move.ResourceVersion
		options.ResourceVersionMatch = metav1.ResourceVersionMatchExact
	}
	list, err := s.api.Pods(s.object.Namespace).List(ctx, options)
	if err != nil {
		return err
	}
	hasSource := slices.ContainsFunc(list.Items, func(pod corev1.Pod) bool {
		return string(pod.UID) == move.PodUID && pod.Spec.NodeName == move.Node && isInSlot(s.object, &pod)
	})
	if !hasSource && !isVoid {
		return s.void(ctx, "node "+move.Node+" did not have the pod that it says it has saved")
	}
	slices.SortFunc(list.Items, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for _, pod := range list.Items {
		if mayHaveRunAfter(s.object, &pod) {
			return s.bind(ctx, &pod)
		}
	}
	return s.noteProgress(ctx, list.ResourceVersion)
}

func (s *search) watchPods(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, watchTimeoutSeconds*time.Second+passInterval)
	defer cancel()
	watcher, err := s.api.Pods(s.object.Namespace).Watch(ctx, metav1.ListOptions{
		LabelSelector:       s.object.Spec.Move.Selector,
		ResourceVersion:     s.object.Status.SearchedUpTo,
		AllowWatchBookmarks: true,
		TimeoutSeconds:      new(int64(watchTimeoutSeconds)),
	})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		pod, isPod := event.Object.(*corev1.Pod)
		switch {
		case !isPod:
			return apierrors.FromObject(event.Object)
		case event.Type == watch.Bookmark:
			if err := s.noteProgress(ctx, pod.ResourceVersion); err != nil {
				return err
			}
		case mayHaveRunAfter(s.object, pod):
			return s.bind(ctx, pod)
		}
	}
	kube.Sleep(ctx, passPause) // The API server may be down.
	return nil
}

func isInSlot(c *v1alpha1.Checkpoint, pod *corev1.Pod) bool {
	id := kube.SlotOf(pod).ID
	return id != "" && id == c.Labels[v1alpha1.SlotLabel]
}

// mayHaveRunAfter reports whether a pod took the saved one's place and was given a node. Creation times are in whole seconds.
func mayHaveRunAfter(c *v1alpha1.Checkpoint, pod *corev1.Pod) bool {
	move := c.Spec.Move
	if !isInSlot(c, pod) || string(pod.UID) == move.PodUID || pod.Spec.NodeName == "" {
		return false
	}
	if pod.CreationTimestamp.Equal(&move.PodCreated) {
		return pod.DeletionTimestamp == nil && !kube.HasEnded(pod)
	}
	return move.PodCreated.Before(&pod.CreationTimestamp)
}

func (s *search) bind(ctx context.Context, pod *corev1.Pod) error {
	return s.record(ctx, func(status *v1alpha1.CheckpointStatus) {
		status.Successor = &v1alpha1.Successor{PodName: pod.Name, PodUID: string(pod.UID), Node: pod.Spec.NodeName}
	})
}

// noteProgress lets a later controller go on from here.
func (s *search) noteProgress(ctx context.Context, resourceVersion string) error {
	return s.record(ctx, func(status *v1alpha1.CheckpointStatus) { status.SearchedUpTo = resourceVersion })
}

// record changes nothing once there is a successor, which another controller may have found.
func (s *search) record(ctx context.Context, change func(*v1alpha1.CheckpointStatus)) error {
	client := s.api.Checkpoints(s.object.Namespace)
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live, err := client.Get(ctx, s.object.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if live.UID != s.object.UID {
			return context.Canceled // update is about to end this search.
		}
		if live.Status.Successor == nil {
			change(&live.Status)
			live, err = client.UpdateStatus(ctx, live, metav1.UpdateOptions{})
		}
		if err == nil {
			s.object = live
		}
		return err
	})
}
