package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/server/internal/podspec"
)

// BeginRestore blocks the new connections of a pod whose prepared container has an after-restore, and makes that pending.
//
// The caller must call finish when the start has ended, well or not. That runs the hooks that are due, and they go on if
// its ctx ends. A hook that fails is no error for a container that started cold after all, since it does not stop that one.
func (r *Runner) BeginRestore(ctx context.Context, pod *runtime.Pod, attempt podstate.Attempt) (finish func(context.Context) error, _ error) {
	hooks, err := podspec.ParseHooks(pod.Config)
	if err != nil {
		return nil, podError(err)
	}
	hooks = slices.DeleteFunc(hooks.At(podspec.AfterRestore), func(h podspec.Hook) bool { return !h.Covers(attempt.Name) })
	if len(hooks) == 0 {
		return func(context.Context) error { return nil }, nil
	}
	sandboxID := pod.Status.GetId()
	unlock, err := r.locks.lock(ctx, sandboxID)
	if err != nil {
		return nil, fmt.Errorf("wait for the pod's earlier hooks to end: %w", err)
	}
	pending, _ := r.records.get(sandboxID)
	pending.IsClone = true
	for _, h := range hooks {
		pending.add(h, container{Name: attempt.Name, ID: attempt.ID, LogPath: attempt.LogPath})
	}
	if err := r.block(pod, pending); err != nil {
		unlock()
		return nil, err
	}
	return func(ctx context.Context) error {
		return r.detach(func(lifetime context.Context) error {
			defer unlock()
			return r.finish(lifetime, sandboxID, attempt.ID)
		}).wait(ctx)
	}, nil
}

// cloneState returns nil if the pod's transaction is gone.
func (r *Runner) cloneState(ctx context.Context, sandboxID string) (*podstate.Pod, error) {
	id, err := r.config.Journal.BySandbox(ctx, sandboxID)
	if err != nil || id == "" {
		return nil, err
	}
	state, err := r.config.Journal.Get(id)
	if errors.Is(err, podstate.ErrGone) {
		return nil, nil
	}
	return state, err
}

// restoredAmong returns those of a hook's containers that run from the checkpoint. isKnown is false while more of them may come to.
// alive are the pod's containers that have not ended.
func restoredAmong(state *podstate.Pod, h podspec.Hook, containers, alive []container) (restored []container, isKnown bool) {
	// The processes of a failed restore may still be there.
	if len(state.DueUndo()) > 0 {
		return nil, false
	}
	for _, c := range containers {
		attempt := state.ByID(c.ID)
		// One of RestorePod stays prepared if containerd fails its start before it calls the wrapper.
		if attempt.Is(podstate.Prepared) && hasID(alive, c.ID) || attempt.IsBeingRestored() {
			return nil, false
		}
		if attempt.Is(podstate.Running) {
			restored = append(restored, c)
		}
	}
	awaitsRestOfPod := h.Container == "" && state.MayRestore() && len(restored) > 0
	return restored, !awaitsRestOfPod
}
