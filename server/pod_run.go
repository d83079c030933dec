package server

import (
	"context"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/runtime/hostnet"
)

func (s *Server) runPodSandbox(ctx context.Context, c *call) (reply *frame, err error) {
	req := new(cri.RunPodSandboxRequest)
	if err := c.request.decode(req); err != nil {
		return nil, err
	}
	if err := refuseTwin(req.GetRuntimeHandler()); err != nil {
		return nil, err
	}
	if !s.warm.Wants(req.GetConfig()) {
		if !hostnet.Wanted(req.GetConfig()) {
			return c.forward(ctx)
		}
		return s.runEdited(ctx, c, req)
	}
	err = s.warm.RunPod(ctx, req, func(req *cri.RunPodSandboxRequest) (id string, err error) {
		var created cri.RunPodSandboxResponse
		if reply, err = s.runEdited(ctx, c, req); err == nil {
			err = reply.decode(&created)
		}
		return created.GetPodSandboxId(), err
	})
	return reply, err
}

func (s *Server) runEdited(ctx context.Context, c *call, req *cri.RunPodSandboxRequest) (_ *frame, err error) {
	if hostnet.Wanted(req.GetConfig()) {
		if req, err = s.hostnet.Prepare(ctx, req); err != nil {
			return nil, err
		}
	}
	c.request.free()
	if c.request, err = encode(req); err != nil {
		return nil, err
	}
	return c.forward(ctx)
}
