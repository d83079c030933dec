package server

import (
	"context"

	"github.com/cri-shim/cri-shim/server/internal/cluster"
	"github.com/cri-shim/cri-shim/server/internal/warm"
)

func (s *Server) serveAgent(ctx context.Context) {
	if s.agent == nil {
		return
	}
	cluster.Serve(ctx, s.agent, s.cluster, cluster.Config{
		Containerd:     s.containerd,
		Store:          s.checkpoints.Store(),
		Checkpoint:     s.checkpoints.Checkpoint,
		Remote:         s.remote,
		CheckNamespace: s.warm.CheckNamespace,
		CountFailure:   warm.CountFailedCapture,
		Push:           s.warm.Push,
	})
}
