package warm

import (
	"context"
	"errors"
	"fmt"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

// captureTimeout includes the wait for other checkpoints.
const captureTimeout = 10 * time.Minute

// captureIfFirst captures a pod that has just become ready, unless its template has a checkpoint or has to wait.
func (c *candidate) captureIfFirst(ctx context.Context) {
	s := c.starter
	if isReusable, reason := c.checkReusable(ctx); !isReusable {
		s.ruleOutCapture(c.transactionID, reason)
		return
	}
	var allowed bool
	var history templateHistory
	s.history.change(c.template, func(t *templateHistory) {
		allowed = !s.checkpoints.Store().Has(c.ref) && t.beginCapture(time.Now())
		history = *t
	})
	if !allowed {
		var reason *podstate.Reason
		if wait := time.Until(history.NotBefore); wait > 0 {
			reason = podstate.NewReason(podstate.NotCaptured, podstate.ByPod,
				fmt.Sprintf("earlier captures of this workload were of no use, so the next waits another %s", wait.Round(time.Second)))
		}
		s.ruleOutCapture(c.transactionID, reason)
		return
	}

	var failure *podstate.Reason
	if err := c.capture(ctx); err != nil {
		failure = podstate.NewReason(podstate.CaptureFailed, podstate.CauseOf(err), err.Error())
	}
	s.history.change(c.template, func(t *templateHistory) {
		if failure != nil && ctx.Err() != nil {
			t.capturing = false // That cri-shim is stopping says nothing about the workload.
			return
		}
		t.endCapture(failure, time.Now())
	})
	if failure != nil {
		s.ruleOutCapture(c.transactionID, failure)
		return
	}
	s.Push(c.ref)
}

func (c *candidate) capture(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, captureTimeout)
	defer cancel()
	signalled := time.Now()
	journal := c.starter.journal
	if _, err := journal.Update(c.transactionID, (*podstate.Pod).BeginCapture); err != nil {
		return err
	}
	draft, err := c.starter.checkpoints.Store().Draft(c.ref, store.Automatic)
	if err != nil {
		return err
	}
	defer draft.Close()

	var keys map[string]podstate.Key
	var saved []string
	err = c.starter.checkpoints.Capture(ctx, c.pod, func() (*cri.CheckpointPodRequest, map[string]podstate.Key, error) {
		req := &cri.CheckpointPodRequest{PodSandboxId: c.pod.Status.GetId(), OutputPath: draft.Dir}
		req.ContainerIds, keys, err = c.describe(ctx)
		saved = req.ContainerIds
		return req, keys, err
	})
	if err != nil {
		return err
	}

	if err := c.sandbox.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.sandbox.turn.Release(1)
	state, err := journal.Get(c.transactionID)
	if err != nil {
		return err
	}
	if !state.Is(podstate.Capturing) || len(state.Template.Keys) != len(keys) {
		return errors.New("the signal came before all its containers had started")
	}
	if err := draft.SetColdStart(coldStartTime(state, saved, signalled)); err != nil {
		return err
	}
	if err := c.reportGenerators(ctx, draft.Dir); err != nil {
		return err
	}
	if _, err := draft.Commit(); err != nil {
		return err
	}
	// The checkpoint is there, whatever becomes of the pod.
	_, _ = journal.Update(c.transactionID, func(pod *podstate.Pod) error { return pod.EndCapture(time.Since(signalled)) })
	return nil
}

// describe waits until kubelet has started every container. It returns those that run, and the keys of all.
func (c *candidate) describe(ctx context.Context) (ids []string, keys map[string]podstate.Key, _ error) {
	if err := c.takeTurnWhenAllStarted(ctx); err != nil {
		return nil, nil, err
	}
	defer c.sandbox.turn.Release(1)

	state, err := c.starter.journal.Get(c.transactionID)
	if err != nil {
		return nil, nil, err
	}
	mounted, err := c.request.mountedDigest(state.Template.PodDir)
	if err != nil {
		return nil, nil, err
	}
	if mounted != state.Template.MountedDigest {
		return nil, nil, errors.New("a Secret, a ConfigMap or a downward-API volume changed while the pod was starting")
	}
	keys = map[string]podstate.Key{}
	for name, key := range state.Template.Keys {
		keys[name] = key
	}

	running, err := c.starter.runningContainers(ctx, state.Sandbox)
	if err != nil {
		return nil, nil, err
	}
	for _, container := range running {
		if name := container.GetMetadata().GetName(); keys[name] == nil {
			return nil, nil, fmt.Errorf("container %q was not started through cri-shim", name)
		}
		ids = append(ids, container.GetId())
	}
	if len(ids) == 0 {
		return nil, nil, errors.New("it has no running container")
	}
	return ids, keys, nil
}
