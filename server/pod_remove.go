package server

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/background"
	"github.com/cri-shim/cri-shim/internal/fault"
)

// sweepInterval is how often to look for pods that were removed behind cri-shim's back.
const sweepInterval = 10 * time.Minute

func (s *Server) removePod(ctx context.Context, c *call, prefix string) (*frame, error) {
	s.checkpoints.path.Sandboxes.NoteStopping(prefix)
	if s.pinner != nil {
		_ = s.containerd.EmptyPod(ctx, prefix) // The caller gets containerd's own word on any failure.
	}
	reply, err := c.forward(ctx)
	if err == nil {
		s.forgetRemoved(ctx, prefix)
	}
	return reply, err
}

// forgetRemoved drops what is kept about the pods, among those with an ID prefix, that containerd no longer has.
func (s *Server) forgetRemoved(ctx context.Context, prefix string) {
	isRemoved := func(id string) bool {
		_, err := s.containerd.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: id})
		return fault.Code(err) == codes.NotFound
	}
	s.checkpoints.journal.Collect(ctx)
	s.checkpoints.path.Sandboxes.Forget(prefix, isRemoved)
	for _, id := range s.sizes.IDs() {
		if strings.HasPrefix(id, prefix) && isRemoved(id) {
			s.sizes.Forget(id)
		}
	}
}

func (s *Server) sweep(ctx context.Context) {
	for ctx.Err() == nil {
		s.forgetRemoved(ctx, "")
		s.offerRecordedSizes(ctx)
		background.Sleep(ctx, sweepInterval)
	}
}
