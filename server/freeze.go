package server

import (
	"context"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// target returns the pod or container that a request acts on. Every request that
// is asked this has the ID as its first field, so one type decodes them all.
func (c *call) target() (string, error) {
	var req cri.RemoveContainerRequest
	err := c.request.decode(&req)
	return req.GetContainerId(), err
}

// afterThaw keeps a call and a checkpoint of the same pod apart.
func (s *Server) afterThaw(next handler) handler {
	return func(ctx context.Context, c *call) (*frame, error) {
		id, err := c.target()
		if err != nil {
			return nil, err
		}
		leave, err := s.checkpoints.capturer.Enter(ctx, id)
		if err != nil {
			return nil, err
		}
		defer leave()
		return next(ctx, c)
	}
}

func (s *Server) checkpointContainer(ctx context.Context, c *call) (*frame, error) {
	id, err := c.target()
	if err != nil {
		return nil, err
	}
	if err := s.checkpoints.restorer.AwaitMemory(ctx, id); err != nil {
		return nil, err
	}
	leave, err := s.checkpoints.capturer.EnterDump(id)
	if err != nil {
		return nil, err
	}
	defer leave()
	return c.forward(ctx)
}
