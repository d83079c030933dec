package warm

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/server/internal/warm/lifecycle"
)

// CheckRestorePod refuses a request whose pod could not be given the after-restore that its checkpoint needs.
func CheckRestorePod(ctx context.Context, req *cri.RestorePodRequest) error {
	hooks, err := lifecycle.Parse(req.GetConfig())
	if err != nil {
		return fault.Invalid("%w", err)
	}
	if err := hooks.CheckNetwork(req.GetConfig()); err != nil {
		return fault.New(codes.FailedPrecondition, "%w", err)
	}
	saved, err := checkpoint.Inspect(ctx, req.GetCheckpointPath())
	if err != nil {
		return nil //nolint:nilerr // The restore checks the same files, and says better what is wrong with the request.
	}
	if err := hooks.CheckSameAs(saved.Pod); err != nil {
		return fault.New(codes.FailedPrecondition, "%w", err)
	}
	return nil
}

// compareLifecycleHooks returns a reason unless the pod has the hooks of the checkpoint that was found for this start.
func (st *start) compareLifecycleHooks(ctx context.Context, found podstate.Checkpoint) *podstate.Reason {
	// After the first restore the checkpoint cannot change.
	if st.lease == nil || st.state.HasRestored() {
		return nil
	}
	saved, err := checkpoint.Inspect(ctx, st.lease.Path)
	if err != nil {
		return podstate.NewReason(podstate.Refused, podstate.CauseOf(err), fmt.Sprintf("checkpoint %s: %v", found.Name, err))
	}
	err = st.request.lifecycleHooks.CheckSameAs(saved.Pod)
	if err == nil {
		return nil
	}
	message := fmt.Sprintf("checkpoint %s: %v", found.Name, err)
	if st.request.isAutomatic() {
		return podstate.NewReason(podstate.Outdated, podstate.ByCheckpoint, message)
	}
	return podstate.NewReason(podstate.Refused, podstate.ByPod, message)
}

// blockUntilAfterRestore comes before containerd starts a prepared container, whose listeners take connections as soon as they are restored.
func (st *start) blockUntilAfterRestore(ctx context.Context, attempt podstate.Attempt) (err error) {
	st.afterRestore, err = st.starter.lifecycle.BeginRestore(ctx, st.pod, attempt)
	return err
}

// beginPrepared is begin for a container of RestorePod, which prepared them all.
func (st *start) beginPrepared(ctx context.Context, listed *cri.Container) (err error) {
	if !st.state.CanUnpack(listed.GetId()) {
		return nil
	}
	st.pod, err = st.starter.containerd.InspectPod(ctx, listed.GetPodSandboxId())
	if err != nil {
		return err
	}
	return st.blockUntilAfterRestore(ctx, st.state.ByID(listed.GetId()).Attempt)
}

// runAfterRestore ends what blockUntilAfterRestore began, if anything.
func (st *start) runAfterRestore(ctx context.Context) error {
	if st.afterRestore == nil {
		return nil
	}
	return st.afterRestore.Finish(ctx)
}
