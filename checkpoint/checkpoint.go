package checkpoint

import (
	"context"

	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/capture"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/runtime"
)

// Checkpoint saves a pod's selected containers and leaves them running. On any
// failure the output directory is empty again.
func (m *Manager) Checkpoint(ctx context.Context, req *cri.CheckpointPodRequest) error {
	options, err := parseCheckpointRequest(ctx, req, m.limits)
	if err != nil {
		return err
	}
	ctx, cancel := beforeDeadline(ctx)
	defer cancel()
	return m.capturer.Save(ctx, req, options)
}

// Capture is Checkpoint for automatic warm starts, whose checkpoints must hold no client's data. Once it is the
// pod's turn, new connections wait until the pod is frozen; on the host network they cannot. Meanwhile
// describe says what to save, and the keys to put in the manifest. It fails if a client came before the pod's turn.
func (m *Manager) Capture(ctx context.Context, pod *runtime.Pod, describe func() (*cri.CheckpointPodRequest, map[string]podstate.Key, error)) error {
	ctx, cancel := beforeDeadline(ctx)
	defer cancel()
	return m.capturer.SaveAutomatic(ctx, pod, int64(m.limits.Volumes), describe)
}

// Move is Checkpoint for a pod that is to go on elsewhere, with pre-copy if the kernel has it. Once the receiver has the
// checkpoint, the pod is killed without having run again. Only a Step with IsMove restores it. The receiver's type is internal.
func (m *Manager) Move(ctx context.Context, req *cri.CheckpointPodRequest, to capture.Receiver) error {
	return m.capturer.Move(ctx, req, int64(m.limits.Volumes), to)
}

// Enter is for a call that must not act on a frozen pod or container, given its
// ID or ID prefix. It waits for the thaw, and delays any freeze until leave is called.
func (m *Manager) Enter(ctx context.Context, id string) (leave func(), err error) {
	ctx, cancel := beforeDeadline(ctx)
	defer cancel()
	leave, err = m.gate.Enter(ctx, id)
	if err != nil {
		// kubelet counts a timeout against an exec probe, and ignores other errors.
		return nil, fault.New(codes.Unavailable, "the pod is frozen for a checkpoint; try again")
	}
	return leave, nil
}

// EnterDump is Enter for CheckpointContainer, which is refused instead of delayed.
func (m *Manager) EnterDump(id string) (leave func(), err error) { return m.gate.EnterDump(id) }
