package server

import "context"

func (s *Server) startContainer(ctx context.Context, c *call) (reply *frame, _ error) {
	id, err := c.target()
	if err != nil {
		return nil, err
	}
	err = s.checkpoints.path.Starter.StartContainer(ctx, id, func() (err error) {
		reply, err = c.forward(ctx)
		return err
	})
	return reply, err
}
