package server

import "context"

func (s *Server) stopPod(ctx context.Context, c *call, prefix string) (*frame, error) {
	s.checkpoints.path.Sandboxes.NoteStopping(prefix)
	return c.forward(ctx)
}
