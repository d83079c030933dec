package server

import (
	"context"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func (s *Server) runPodSandbox(ctx context.Context, c *call) (*frame, error) {
	var req cri.RunPodSandboxRequest
	if err := c.request.decode(&req); err != nil {
		return nil, err
	}
	if err := refuseTwin(req.GetRuntimeHandler()); err != nil {
		return nil, err
	}
	return c.forward(ctx)
}
