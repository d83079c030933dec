package autocapture

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/server/internal/identity"
)

// captureTimeout includes the wait for other checkpoints.
const captureTimeout = 10 * time.Minute

// captureIfFirst captures a pod that has just become ready, unless its template has a checkpoint or has to wait.
func (w *Watcher) captureIfFirst(ctx context.Context, c *candidate) {
	if isReusable, reason := w.checkReusable(ctx, c); !isReusable {
		w.ruleOut(c.transactionID, reason)
		return
	}
	mayCapture, wait := w.config.History.BeginCapture(c.template)
	switch {
	case wait > 0:
		w.ruleOut(c.transactionID, notCaptured(podstate.ByPod,
			fmt.Sprintf("earlier captures of this workload were of no use, so the next waits another %s", wait.Round(time.Second))))
		return
	case !mayCapture: // Another pod is being captured.
		w.ruleOut(c.transactionID, nil)
		return
	case w.config.Store.Has(c.ref): // Another pod has just been.
		w.config.History.CancelCapture(c.template)
		w.ruleOut(c.transactionID, nil)
		return
	}

	err := w.capture(ctx, c)
	if err == nil {
		w.config.History.EndCapture(c.template, nil)
		w.config.Push(c.ref)
		return
	}
	failure := podstate.NewReason(podstate.CaptureFailed, podstate.CauseOf(err), err.Error())
	if ctx.Err() != nil {
		w.config.History.CancelCapture(c.template) // That cri-shim is stopping says nothing about the workload.
	} else {
		w.config.History.EndCapture(c.template, failure)
	}
	w.ruleOut(c.transactionID, failure)
}

// capture saves the pod into a draft, and commits that if no container has started meanwhile.
func (w *Watcher) capture(ctx context.Context, c *candidate) error {
	ctx, cancel := context.WithTimeout(ctx, captureTimeout)
	defer cancel()
	signalled := time.Now()
	journal := w.config.Journal
	if _, err := journal.Update(c.transactionID, (*podstate.Pod).BeginCapture); err != nil {
		return err
	}
	draft, err := w.config.Store.Draft(c.ref, store.Automatic)
	if err != nil {
		return err
	}
	defer draft.Close()

	var savedIDs []string
	var keys map[string]podstate.Key
	err = w.config.Capturer.CheckpointReady(ctx, c.pod, func() (_ *cri.CheckpointPodRequest, _ map[string]podstate.Key, err error) {
		savedIDs, keys, err = w.describe(ctx, c)
		return &cri.CheckpointPodRequest{PodSandboxId: c.pod.Status.GetId(), ContainerIds: savedIDs, OutputPath: draft.Dir}, keys, err
	})
	if err != nil {
		return err
	}

	if err := c.sandbox.Lock(ctx); err != nil {
		return err
	}
	defer c.sandbox.Unlock()
	state, err := journal.Get(c.transactionID)
	if err != nil {
		return err
	}
	if !state.Is(podstate.Capturing) || len(state.Template.Keys) != len(keys) {
		return errors.New("the signal came before all its containers had started")
	}
	if err := draft.SetColdStart(coldStartTime(state, savedIDs, signalled)); err != nil {
		return err
	}
	if err := w.reportGenerators(ctx, c, draft.Dir); err != nil {
		return err
	}
	if _, err := draft.Commit(); err != nil {
		return err
	}
	// The checkpoint is there, whatever becomes of the pod.
	_, _ = journal.Update(c.transactionID, func(pod *podstate.Pod) error { return pod.EndCapture(time.Since(signalled)) })
	return nil
}

// reportGenerators tells the pod's owner what becomes of its random numbers in a clone, before there can be one.
func (w *Watcher) reportGenerators(ctx context.Context, c *candidate, dir string) error {
	info, err := checkpoint.Inspect(ctx, dir)
	if err != nil {
		return err
	}
	_, err = w.config.Journal.Update(c.transactionID, func(pod *podstate.Pod) error {
		if fresh := info.Generators.Fresh; len(fresh) > 0 {
			pod.NotifyGenerators("random numbers that are fresh in each clone: " + strings.Join(fresh, "; "))
		}
		if copied := info.Generators.Copied; len(copied) > 0 {
			pod.NotifyGenerators("random numbers that are the same in each clone: " + strings.Join(copied, "; "))
		}
		return nil
	})
	return err
}

// checkReusable reports whether a later pod could match this one's checkpoint. Only the first pod
// that fails has a reason: the later ones were given it as they started.
func (w *Watcher) checkReusable(ctx context.Context, c *candidate) (isReusable bool, reason *podstate.Reason) {
	containers, volumes, err := w.readKeys(ctx, c)
	if err != nil {
		return true, nil // The capture reads the same, and reports the error.
	}
	isReusable, notice := w.config.History.ObservePod(c.template, containers, volumes, c.request.MayDiffer)
	if notice != "" {
		reason = notCaptured(podstate.ByPod, notice)
	}
	return isReusable, reason
}

// readKeys returns the keys of a pod's containers, and that of the volumes which must be the same in a clone.
func (w *Watcher) readKeys(ctx context.Context, c *candidate) (containers map[string]podstate.Key, volumes podstate.Key, _ error) {
	state, err := w.config.Journal.Get(c.transactionID)
	if err != nil {
		return nil, nil, err
	}
	digests, err := identity.MountedVolumes(c.request, state.Template.PodDir)
	if err != nil {
		return nil, nil, err
	}
	running, err := w.config.Containerd.RunningContainers(ctx, state.Sandbox)
	if err != nil {
		return nil, nil, err
	}
	var names []string
	for _, container := range running {
		names = append(names, container.GetMetadata().GetName())
	}
	maps.Copy(digests, w.config.Journal.InitFileDigests(state.ID, names))
	for _, name := range c.request.OwnVolumes() {
		delete(digests, name)
	}
	return state.Template.Keys, identity.VolumesKey(digests), nil
}
