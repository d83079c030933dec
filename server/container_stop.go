package server

import "context"

func (s *Server) stopContainer(ctx context.Context, c *call) (*frame, error) {
	id, err := c.target()
	if err != nil {
		return nil, err
	}
	s.warm.ContainerStopping(id)
	return c.forward(ctx)
}
