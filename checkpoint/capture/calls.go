package capture

import (
	"context"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/request"
	"github.com/cri-shim/cri-shim/internal/fault"
)

// Enter is for a call that must not act on a frozen pod or container, given its
// ID or ID prefix. It waits for the thaw, and delays any freeze until leave is called.
func (c *Capturer) Enter(ctx context.Context, id string) (leave func(), err error) {
	ctx, cancel := request.BeforeDeadline(ctx)
	defer cancel()
	leave, err = c.gate.Enter(ctx, id)
	if err != nil {
		// kubelet counts a timeout against an exec probe, and ignores other errors.
		return nil, fault.New(codes.Unavailable, "the pod is frozen for a checkpoint; try again")
	}
	return leave, nil
}

// EnterDump is Enter for CheckpointContainer, which is refused instead of delayed.
func (c *Capturer) EnterDump(id string) (leave func(), err error) { return c.gate.EnterDump(id) }
