package move

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/background"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

const (
	needsMoreTime = "raise terminationGracePeriodSeconds"
	// minMeasuringTime evens out the start of a transfer.
	minMeasuringTime  = 2 * time.Second
	measuringInterval = 100 * time.Millisecond
)

// save captures the named containers into the registry, and kills the pod. If the result is not Saved, the pod runs on.
func (s *Saver) save(ctx context.Context, state *podstate.Pod, names []string, running []*cri.Container) podstate.Departure {
	began := time.Now()
	if err := s.config.checkCanMove(state.Namespace()); err != nil {
		return notSaved(err, "")
	}
	if state.Reason.Is(podstate.Invalid, podstate.Unsupported) {
		return notSaved(errors.New(state.Reason.Message), "") // Its successor would start cold for the same reason.
	}
	containerIDs, err := selectContainers(names, running)
	if err != nil {
		return notSaved(err, "")
	}
	if _, err := s.config.Journal.Update(state.ID, (*podstate.Pod).BeginDeparture); err != nil {
		return notSaved(err, "")
	}
	draft, err := s.config.Store.Draft(store.Ref{Namespace: state.Namespace(), Name: agentapi.MoveCheckpointName(state.UID)}, store.SavedState)
	if err != nil {
		return notSaved(err, "")
	}
	// Removing a large draft takes time that is the pod's.
	defer s.config.Background.Go(func(context.Context) { draft.Close() })

	ctx, giveUp := context.WithCancelCause(ctx)
	r := &receiver{config: s.config, transactionID: state.ID, containerIDs: containerIDs, draft: draft, giveUp: giveUp}
	defer r.close()
	var saved podstate.Departure
	r.killed = func() {
		saved = podstate.Departure{Phase: podstate.Saved, CheckpointID: r.checkpointID, Took: time.Since(began)}
		s.recordResult(state, saved)
	}
	req := &cri.CheckpointPodRequest{PodSandboxId: state.Sandbox, ContainerIds: containerIDs, OutputPath: draft.Dir}
	err = fault.Contain(func() error { return s.config.Capturer.Move(ctx, req, r) })()
	if saved.Phase != podstate.Saved {
		return notSaved(fault.Interrupted(ctx, err), r.checkpointID)
	}

	// This copy only spares a successor on the same node the download.
	if err == nil {
		_, err = draft.Commit()
	}
	if err != nil {
		slog.Warn("could not keep a copy of a pod that moves", "pod", state.Name, "error", err)
	}
	return saved
}

// selectContainers returns the IDs of the named containers, and so leaves out those for debugging.
// It fails if one has ended, since a successor would run that a second time.
func selectContainers(names []string, running []*cri.Container) (ids []string, _ error) {
	for _, name := range names {
		i := slices.IndexFunc(running, func(c *cri.Container) bool { return c.GetMetadata().GetName() == name })
		if i < 0 {
			return nil, fmt.Errorf("container %q is not running, and a pod moves whole or not at all", name)
		}
		ids = append(ids, running[i].GetId())
	}
	return ids, nil
}

// receiver pushes a checkpoint while it is being written. It is a capture.Receiver.
type receiver struct {
	config        Config
	transactionID string
	containerIDs  []string
	draft         *store.Draft
	// giveUp ends the capture, which thaws the pod.
	giveUp context.CancelCauseFunc
	// killed is called once the pod will never run again.
	killed func()

	push Push
	// checkpointID is set once the registry may have the checkpoint.
	checkpointID string
}

// Begin starts the push.
func (r *receiver) Begin(ctx context.Context, estimatedBytes int64) error {
	push, err := r.config.BeginPush(ctx, r.draft, estimatedBytes, r.giveUp)
	if err != nil {
		return err
	}
	r.push = push
	go r.giveUpIfTooSlow(ctx, estimatedBytes)
	return nil
}

// giveUpIfTooSlow ends a save that cannot finish in time, which leaves the pod most of its grace period.
// Both the size and the speed err in favour of going on.
func (r *receiver) giveUpIfTooSlow(ctx context.Context, estimatedBytes int64) {
	deadline, _ := ctx.Deadline()
	background.SleepWhile(ctx, measuringInterval, func() bool { return r.push.SentBytes() == 0 })
	began := time.Now()
	for wait := minMeasuringTime; background.Sleep(ctx, wait); wait = measuringInterval {
		sent := r.push.SentBytes()
		bytesPerSecond := float64(sent) / time.Since(began).Seconds()
		secondsNeeded := float64(estimatedBytes-sent) / bytesPerSecond
		if secondsNeeded > time.Until(deadline).Seconds() {
			r.giveUp(fmt.Errorf("its %d MiB would take another %.0fs at %.1f MiB/s, and only %s of its grace period is left for that; %s",
				estimatedBytes>>20, secondsNeeded, bytesPerSecond/(1<<20), time.Until(deadline).Round(time.Second), needsMoreTime))
			return
		}
	}
}

// CatchUp keeps a pre-copy from freezing the pod while the registry is still behind.
func (r *receiver) CatchUp(context.Context) error { return r.push.CatchUp() }

// Finish completes the push. It is the last step that can leave the pod running.
func (r *receiver) Finish(_ context.Context, checkpointID string) error {
	_, err := r.config.Journal.Update(r.transactionID, func(pod *podstate.Pod) error {
		pod.NotePush(checkpointID)
		return nil
	})
	if err != nil {
		return err
	}
	r.checkpointID = checkpointID
	if err := r.push.Finish(); err != nil {
		return err
	}
	// A stop with a shorter grace period than this one's may not have waited.
	state, err := r.config.Journal.Get(r.transactionID)
	if err == nil && state.HasSignalled(r.containerIDs) {
		return errors.New("one of its containers was stopped meanwhile")
	}
	return err
}

// Ended records that the pod has been killed.
func (r *receiver) Ended() { r.killed() }

func (r *receiver) close() {
	r.giveUp(nil)
	if r.push != nil {
		r.push.Close()
	}
}
