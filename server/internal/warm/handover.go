package warm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/checkpoint/transfer"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

const (
	needsMoreTime = "raise terminationGracePeriodSeconds"
	// minMeasuringTime evens out the start of a transfer.
	minMeasuringTime  = 2 * time.Second
	measuringInterval = 100 * time.Millisecond
)

// handover saves a pod into the registry. It is the receiver of checkpoint.Manager.Move.
type handover struct {
	starter *Starter
	state   *podstate.Pod
	began   time.Time

	containerIDs []string
	draft        *store.Draft
	push         *transfer.DraftPush
	// giveUp ends the capture, which thaws the pod.
	giveUp context.CancelCauseFunc
	// checkpointID is set once the registry may have the checkpoint.
	checkpointID string
	// result is set once the pod has been killed.
	result podstate.Departure
}

// run returns why the pod was not saved, unless result says that it was.
func (h *handover) run(ctx context.Context, names []string, running []*cri.Container) (err error) {
	s := h.starter
	ref := departureRef(h.state)
	if err := s.checkCanMove(ref.Namespace); err != nil {
		return err
	}
	if h.state.Reason.Is(podstate.Invalid, podstate.Unsupported) {
		return errors.New(h.state.Reason.Message) // Its successor would start cold for the same reason.
	}
	h.containerIDs, err = selectContainers(names, running)
	if err != nil {
		return err
	}
	if _, err := s.journal.Update(h.state.ID, (*podstate.Pod).BeginDeparture); err != nil {
		return err
	}
	h.draft, err = s.checkpoints.Store().Draft(ref, store.SavedState)
	if err != nil {
		return err
	}
	defer h.close()

	ctx, h.giveUp = context.WithCancelCause(ctx)
	defer h.giveUp(nil)
	req := &cri.CheckpointPodRequest{PodSandboxId: h.state.Sandbox, ContainerIds: h.containerIDs, OutputPath: h.draft.Dir}
	if err := fault.Contain(func() error { return s.checkpoints.Move(ctx, req, h) })(); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	// This copy only spares a successor on the same node the download.
	if _, err := h.draft.Commit(); err != nil {
		slog.Warn("could not keep a copy of a pod that moves", "pod", h.state.Name, "error", err)
	}
	return nil
}

func (h *handover) close() {
	if h.push != nil {
		h.push.Close()
	}
	// Removing a large draft takes time that is the pod's.
	h.starter.inBackground(func(context.Context) { h.draft.Close() })
}

// checkCanMove fails for what the operator has to put right.
func (s *Starter) checkCanMove(namespace string) error {
	switch {
	case !s.cluster.HasAgent():
		return errors.New("a move needs cri-shim's agent; install cri-shim with its Helm chart")
	case !s.sharing.isOn():
		return errors.New("a move needs a registry; set checkpoint-repository in cri-shim's settings")
	}
	return s.CheckNamespace(namespace)
}

// Begin starts the push.
func (h *handover) Begin(ctx context.Context, estimatedBytes int64) (err error) {
	h.push, err = h.starter.sharing.remote.PushDraft(ctx, h.draft, estimatedBytes, h.giveUp)
	if err == nil {
		go h.giveUpIfTooSlow(ctx, estimatedBytes)
	}
	return err
}

// giveUpIfTooSlow leaves the pod most of its grace period. Both the size and the speed err in favour of going on.
func (h *handover) giveUpIfTooSlow(ctx context.Context, estimatedBytes int64) {
	deadline, _ := ctx.Deadline()
	sleepWhile(ctx, measuringInterval, func() bool { return h.push.Progress.Load() == 0 })
	began := time.Now()
	for wait := minMeasuringTime; sleep(ctx, wait); wait = measuringInterval {
		sent := h.push.Progress.Load()
		bytesPerSecond := float64(sent) / time.Since(began).Seconds()
		secondsNeeded := float64(estimatedBytes-sent) / bytesPerSecond
		if secondsNeeded > time.Until(deadline).Seconds() {
			h.giveUp(fmt.Errorf("its %d MiB would take another %.0fs at %.1f MiB/s, and only %s of its grace period is left for that; %s",
				estimatedBytes>>20, secondsNeeded, bytesPerSecond/(1<<20), time.Until(deadline).Round(time.Second), needsMoreTime))
			return
		}
	}
}

// CatchUp keeps a pre-copy from freezing the pod while the registry is still behind.
func (h *handover) CatchUp(context.Context) error { return h.push.CatchUp() }

// Finish is the last step that can leave the pod running.
func (h *handover) Finish(_ context.Context, checkpointID string) error {
	_, err := h.starter.journal.Update(h.state.ID, func(pod *podstate.Pod) error {
		pod.NotePush(checkpointID)
		return nil
	})
	if err != nil {
		return err
	}
	h.checkpointID = checkpointID
	if err := h.push.Finish(); err != nil {
		return err
	}
	// A stop with a shorter grace period than this one's may not have waited.
	state, err := h.starter.journal.Get(h.state.ID)
	if err == nil && state.HasSignalled(h.containerIDs) {
		return errors.New("one of its containers was stopped meanwhile")
	}
	return err
}

// Ended records that the pod has been killed.
func (h *handover) Ended() {
	h.result = podstate.Departure{Phase: podstate.Saved, CheckpointID: h.checkpointID, Took: time.Since(h.began)}
	h.starter.endDeparture(h.state, h.result, false)
}
