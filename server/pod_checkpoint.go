package server

import (
	"context"
	"log/slog"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func (s *Server) checkpointPod(ctx context.Context, req *cri.CheckpointPodRequest) (*cri.CheckpointPodResponse, error) {
	if err := s.checkpoints.capturer.Checkpoint(ctx, req); err != nil {
		slog.Warn("CheckpointPod failed", "error", err)
		return nil, err
	}
	return &cri.CheckpointPodResponse{}, nil
}
