package server

import (
	"context"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func (s *Server) podStatus(ctx context.Context, c *call, req *cri.PodSandboxStatusRequest) (*frame, error) {
	reply, err := c.forward(ctx)
	if err != nil || !req.GetVerbose() {
		return reply, err
	}
	return rewrite(reply, s.showSize)
}
