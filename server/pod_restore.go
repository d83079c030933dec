package server

import (
	"context"
	"log/slog"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/server/internal/lifecycle"
)

func (s *Server) restorePod(ctx context.Context, req *cri.RestorePodRequest) (*cri.RestorePodResponse, error) {
	if s.pinner != nil {
		for _, config := range req.GetContainerConfigs() {
			if err := s.pinner.CheckCreate(req.GetConfig(), config); err != nil {
				return nil, err
			}
		}
	}
	if err := lifecycle.CheckRestorePod(ctx, req); err != nil {
		return nil, err
	}
	resp, err := s.checkpoints.restorer.RestorePod(ctx, req)
	if err != nil {
		slog.Warn("RestorePod failed", "error", err)
	}
	return resp, err
}
