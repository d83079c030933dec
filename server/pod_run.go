package server

import (
	"context"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/runtime/hostnet"
)

func (s *Server) runPodSandbox(ctx context.Context, c *call) (*frame, error) {
	req := new(cri.RunPodSandboxRequest)
	if err := c.request.decode(req); err != nil {
		return nil, err
	}
	if err := refuseTwin(req.GetRuntimeHandler()); err != nil {
		return nil, err
	}
	if !hostnet.Wanted(req.GetConfig()) {
		return c.forward(ctx)
	}
	req, err := s.hostnet.Prepare(ctx, req)
	if err != nil {
		return nil, err
	}
	c.request.free()
	if c.request, err = encode(req); err != nil {
		return nil, err
	}
	return c.forward(ctx)
}
