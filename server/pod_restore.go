package server

import (
	"context"
	"log/slog"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func (s *Server) restorePod(ctx context.Context, req *cri.RestorePodRequest) (*cri.RestorePodResponse, error) {
	resp, err := s.checkpoints.Restore(ctx, req)
	if err != nil {
		slog.Warn("RestorePod failed", "error", err)
	}
	return resp, err
}
