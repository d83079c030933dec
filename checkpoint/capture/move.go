package capture

import (
	"context"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

// Receiver takes the checkpoint of a pod that moves, while it is being written. An error from it leaves the pod running.
type Receiver interface {
	// Begin is called before anything is written. The estimate errs on the low side.
	Begin(ctx context.Context, estimatedBytes int64) error
	// CatchUp returns once it has taken what is there so far. The pod runs meanwhile.
	CatchUp(context.Context) error
	// Finish returns once it has the whole checkpoint. The pod is frozen meanwhile.
	Finish(ctx context.Context, checkpointID string) error
	// Ended says that the pod will never run again, whatever fails later.
	Ended()
}

// Move is Checkpoint for a pod that is to go on elsewhere, with pre-copy if the kernel has it.
// Once the receiver has the checkpoint, the pod is killed without having run again.
func (c *Capturer) Move(ctx context.Context, req *cri.CheckpointPodRequest, to Receiver) error {
	criu, err := runtime.FindCRIU(ctx)
	if err != nil {
		return err
	}
	return c.save(ctx, req, Options{MaxVolumeBytes: c.config.MaxVolumeBytes, PreCopy: criu.CheckPreDump(ctx) == nil, receiver: to})
}

func (c *capture) beginHandover(ctx context.Context) error {
	if c.options.receiver == nil {
		return nil
	}
	return c.options.receiver.Begin(ctx, c.source.estimatedBytes)
}

func (c *capture) letReceiverCatchUp(ctx context.Context) error {
	if c.options.receiver == nil {
		return nil
	}
	return c.options.receiver.CatchUp(ctx)
}

func (c *capture) finishHandover(ctx context.Context) error {
	return c.options.receiver.Finish(ctx, c.manifest.ID)
}

// kill signals the processes while they are frozen, so the thaw only lets them die.
// If cri-shim dies half way, the receiver has not been told, and nobody uses the checkpoint.
func (c *capture) kill(context.Context) error {
	for _, ctr := range c.source.containers {
		if err := ctr.cgroup.SendKill(); err != nil {
			return fault.InContainer(ctr.name(), err)
		}
	}
	c.options.receiver.Ended()
	if c.hooks != nil {
		c.hooks.Drop()
		c.hooks = nil
	}
	return nil
}
