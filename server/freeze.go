package server

import "context"

// afterThaw keeps a call and a checkpoint of the same pod apart.
func (s *Server) afterThaw(next handler) handler {
	return withTarget(func(ctx context.Context, c *call, id string) (*frame, error) {
		leave, err := s.checkpoints.capturer.Enter(ctx, id)
		if err != nil {
			return nil, err
		}
		defer leave()
		return next(ctx, c)
	})
}

func (s *Server) checkpointContainer(ctx context.Context, c *call, id string) (*frame, error) {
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
