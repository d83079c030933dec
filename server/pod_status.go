package server

import (
	"context"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func (s *Server) podStatus(ctx context.Context, c *call) (*frame, error) {
	var req cri.PodSandboxStatusRequest
	if err := c.request.decode(&req); err != nil {
		return nil, err
	}
	reply, err := c.forward(ctx)
	if err != nil || !req.GetVerbose() {
		return reply, err
	}
	return rewrite(reply, s.showSize)
}
