package server

import "context"

func (s *Server) stopPod(ctx context.Context, c *call) (*frame, error) {
	prefix, err := c.target()
	if err != nil {
		return nil, err
	}
	s.checkpoints.path.Sandboxes.NoteStopping(prefix)
	return c.forward(ctx)
}
