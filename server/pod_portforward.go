package server

import "context"

func (s *Server) portForward(ctx context.Context, c *call) (*frame, error) {
	id, err := c.target()
	if err != nil {
		return nil, err
	}
	if err := s.hostnet.CheckPortForward(ctx, id); err != nil {
		return nil, err
	}
	return c.forward(ctx)
}
