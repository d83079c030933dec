package server

import "context"

func (s *Server) portForward(ctx context.Context, c *call, id string) (*frame, error) {
	if err := s.hostnet.CheckPortForward(ctx, id); err != nil {
		return nil, err
	}
	return c.forward(ctx)
}
