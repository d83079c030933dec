package warm

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/server/internal/warm/lifecycle"
)

// settleTimeout bounds the undo after a start that failed. What is left is done before the next start, or by the collector.
const settleTimeout = 15 * time.Second

// start is one call of StartContainer for a pod that has a transaction. It has the pod's turn.
type start struct {
	starter *Starter
	sandbox *sandbox
	began   time.Time
	// state is the pod's, as of the last transition.
	state *podstate.Pod

	pod       *runtime.Pod
	container *runtime.Container
	request   request
	// lease is on the checkpoint that was found for this start.
	lease *store.Lease
	// wasUndecided says that the pod was not yet cold when the call came, and wasReady that it already gave its signal.
	wasUndecided bool
	wasReady     bool
	// afterRestore is set if new connections wait for a hook of this container.
	afterRestore *lifecycle.Restore
}

// StartContainer calls forward to start a container, after preparing its restore if it is to have one.
func (s *Starter) StartContainer(ctx context.Context, id string, forward func() error) error {
	began := time.Now()
	if id == "" || len(s.journal.IDs()) == 0 && len(s.sandboxes.matching("")) == 0 {
		return forward()
	}
	list, err := s.containerd.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{Id: id}})
	if err != nil {
		return err
	}
	if len(list.GetContainers()) != 1 || list.GetContainers()[0].GetState() != cri.ContainerState_CONTAINER_CREATED {
		return forward() // containerd says what is wrong.
	}
	listed := list.GetContainers()[0]
	transactionID, err := s.journal.BySandbox(ctx, listed.GetPodSandboxId())
	if err != nil {
		return err
	}
	if transactionID == "" && len(s.sandboxes.matching(listed.GetPodSandboxId())) == 0 {
		return forward()
	}

	st := &start{starter: s, sandbox: s.sandboxes.get(listed.GetPodSandboxId()), began: began}
	if err := st.sandbox.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer st.sandbox.turn.Release(1)
	defer func() { st.sandbox.lastStart.Store(new(time.Now())) }()
	if transactionID == "" {
		return st.runUnrecorded(ctx, listed, forward)
	}
	return st.run(ctx, transactionID, listed, forward)
}

// run is the sequence of a start.
func (st *start) run(ctx context.Context, transactionID string, listed *cri.Container, forward func() error) (err error) {
	// 1. Confirm or undo whatever an earlier start left, and decide and record how this one goes.
	err = st.begin(ctx, transactionID, listed)
	if fault.Code(err) == codes.ResourceExhausted {
		dropped := st.dropRecord(ctx, transactionID, err)
		if dropped {
			return st.runUnrecorded(ctx, listed, forward)
		}
	}
	if err != nil {
		return err
	}

	// However the steps below end, the last is the after-restore of a container that was restored.
	defer func(callCtx context.Context) { err = cmp.Or(err, st.runAfterRestore(callCtx)) }(ctx)

	// 2. containerd starts the container. If it was prepared, the wrapper restores it.
	startErr := forward()

	// 3. Confirm or undo this start, even if the caller has gone.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
	defer cancel()
	state, err := st.starter.journal.Settle(ctx, transactionID)
	if err != nil {
		slog.Warn("could not finish a start yet; retrying", "pod", st.state.Name, "error", err)
		return startErr
	}
	st.state = state

	// 4. Draw the consequences for the checkpoint and for later pods.
	if state.Origin == podstate.WarmStart {
		st.finish(ctx)
	}
	return startErr
}

func (st *start) begin(ctx context.Context, transactionID string, listed *cri.Container) (err error) {
	st.state, err = st.starter.journal.Settle(ctx, transactionID)
	if err != nil {
		return err
	}
	if st.state.IsSaved() {
		// kubelet restarts a container that a probe had it stop, even if the pod has begun to leave since.
		return fault.New(codes.FailedPrecondition, "the pod has been saved for its successor, and must not run again; delete it")
	}
	if st.state.Origin == podstate.RestorePod {
		return st.beginPrepared(ctx, listed)
	}
	st.wasUndecided = st.state.MayRestore()
	if err := st.inspect(ctx, listed); err != nil {
		return err
	}
	known, err := st.gatherFacts(ctx)
	if err != nil {
		return err
	}

	if known.problem == nil {
		known.problem = st.compareLifecycleHooks(ctx, known.checkpoint)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}

	decided := decide(st.state, known)
	if decided.kind == restore {
		err := st.prepare(ctx, known.checkpoint)
		if err == nil || isTransient(ctx, err) {
			return err
		}
		known.problem = known.prepareFailure(err)
		decided = decide(st.state, known)
	}
	st.retireIfAtFault(ctx, decided.reason, cmp.Or(known.checkpoint.ID, st.chosenID()))
	return st.record(ctx, decided, known)
}

func (st *start) inspect(ctx context.Context, listed *cri.Container) (err error) {
	st.pod, err = st.starter.containerd.InspectPod(ctx, listed.GetPodSandboxId())
	if err != nil {
		return err
	}
	st.container, err = st.starter.containerd.InspectContainer(ctx, listed.GetId())
	return err
}

func (st *start) update(transitions func(*podstate.Pod) error) error {
	state, err := st.starter.journal.Update(st.state.ID, transitions)
	if err == nil {
		st.state = state
	}
	return err
}

func (st *start) chosenID() string {
	if st.state.Checkpoint == nil {
		return ""
	}
	return st.state.Checkpoint.ID
}

// thirdOfRemainingTime is how long one step of a start may take: a third of what is left of the call, so that a cold start still fits.
func thirdOfRemainingTime(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(time.Until(deadline)/3, time.Minute)
	}
	return time.Minute
}

func (st *start) prepare(ctx context.Context, found podstate.Checkpoint) error {
	ctx, cancel := context.WithTimeout(ctx, thirdOfRemainingTime(ctx))
	defer cancel()
	fixed := st.request.fixed
	if st.state.Resumes() {
		fixed = func([]string) []string { return nil } // checkClaimed has named the differences.
	}
	err := st.starter.checkpoints.Prepare(ctx, checkpoint.Step{
		Pod:             st.pod,
		ContainerID:     st.container.Status.GetId(),
		Dir:             st.lease.Path,
		CheckpointID:    found.ID,
		CheckpointName:  found.Name,
		Fixed:           fixed,
		IsMove:          st.state.Resumes(),
		PublicVariables: st.request.mayDiffer,
		OwnVolumes:      st.request.ownVolumes(),
		AdvanceClock:    st.request.advanceClock,
		Lazy:            st.request.lazy,
		IsArriving:      st.lease.IsArriving,
		UsesWorkingSet:  true,
		Signal:          st.request.signal,
		OrCold:          !st.request.required,
		Began:           st.began,
	})
	if err != nil {
		return err
	}
	return st.blockUntilAfterRestore(ctx, podstate.Attempt{Name: st.container.Name(), ID: st.container.Status.GetId(), LogPath: st.container.Status.GetLogPath()})
}

// record makes the transitions of any action but a restore.
func (st *start) record(ctx context.Context, decided action, known facts) error {
	attempt := podstate.Attempt{
		Name:    st.container.Name(),
		ID:      st.container.Status.GetId(),
		LogPath: st.container.Status.GetLogPath(),
		Began:   st.began,
		OrCold:  decided.kind != refuse,
	}
	crashedEarly := decided.kind == restart && st.state.Is(podstate.Restoring) && st.state.Containers[attempt.Name].WasRestored
	err := st.update(func(pod *podstate.Pod) error {
		switch decided.kind {
		case restart:
			return pod.Restart(attempt)
		case refuse:
			return pod.Refuse(attempt, decided.reason)
		}
		if known.checkpoint.ID != "" && !pod.HasRestored() {
			if err := pod.Choose(known.checkpoint); err != nil {
				return err
			}
		}
		if err := pod.StartCold(attempt, decided.reason); err != nil {
			return err
		}
		return st.offerForCapture(pod)
	})
	if err != nil {
		return err
	}
	if crashedEarly && st.request.isAutomatic() {
		st.starter.countEarlyCrash(st.automaticCheckpoint(st.chosenID()))
	}
	if decided.kind == refuse {
		st.sandbox.releaseLease()
		return fault.New(codes.FailedPrecondition, "container %q cannot be restored, and %s is \"fail\": %s", attempt.Name, failureKey, decided.reason.Message)
	}
	st.starter.watchIfAwaiting(st.state, true)
	if len(st.state.DueUndo()) > 0 {
		// Restored containers must not wait for connections that will never come.
		_, err = st.starter.journal.Settle(ctx, st.state.ID)
	}
	return err
}

// offerForCapture applies only in the call in which the pod went cold. Later, it may have served clients.
func (st *start) offerForCapture(pod *podstate.Pod) error {
	if !st.wasUndecided || !pod.Is(podstate.Cold) || !st.request.isAutomatic() || pod.Template == nil || !isWorthCapturing(pod.Reason) {
		return nil
	}
	if st.wasReady {
		pod.RuleOutCapture(podstate.NewReason(podstate.NotCaptured, podstate.ByPod, "it was ready before its last container started, and may have served clients"))
		return nil
	}
	return pod.AwaitReady()
}

func (st *start) finish(ctx context.Context) {
	container := st.state.ByID(st.container.Status.GetId())
	wasPrepared := st.lease != nil && slices.Contains(st.state.Abandoned, st.container.Status.GetId())
	if wasPrepared && container != nil {
		st.retireIfAtFault(ctx, container.Reason, st.chosenID())
	}
	if st.wasUndecided && st.state.Is(podstate.Cold) {
		_ = st.update(st.offerForCapture) // If that fails, the pod is not captured.
		st.starter.watchIfAwaiting(st.state, true)
	}
	// A download cannot enter the store while it has a lease, and the pod's next container may be long in coming.
	if !st.state.MayRestore() || container.Is(podstate.Failed) || st.usedDownload() {
		st.sandbox.releaseLease()
	}
	isNowWarm := st.wasUndecided && st.state.Is(podstate.Warm)
	if isNowWarm && st.request.lazy {
		st.starter.shareWorkingSet(st.checkpointRef(), st.chosenID())
	}
	if isNowWarm && st.request.isAutomatic() {
		if !st.usedDownload() {
			st.starter.observeClone(st.state, st.automaticCheckpoint(st.chosenID()))
		}
		st.starter.noteWarmStart(templateKey(st.pod.Config))
		st.noteIfSlow()
	}
	st.noteIgnoredAnnotations()
}

// noteIgnoredAnnotations does so once, with the pod's first container.
func (st *start) noteIgnoredAnnotations() {
	var saved []string
	if st.state.Checkpoint != nil {
		saved = st.state.Checkpoint.Containers
	}
	notices := ignoredAnnotations(st.pod.Config, saved)
	if len(notices) == 0 || len(st.state.Containers) > 1 {
		return
	}
	_ = st.update(func(pod *podstate.Pod) error { // The start matters more.
		for _, notice := range notices {
			pod.Notify(notice)
		}
		return nil
	})
}

// usedDownload reports whether the clone depends on the registry. Its death then says nothing about its checkpoint.
func (st *start) usedDownload() bool { return st.lease != nil && st.lease.IsArriving }
