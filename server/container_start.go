package server

import "context"

func (s *Server) startContainer(ctx context.Context, c *call, id string) (reply *frame, err error) {
	err = s.checkpoints.path.Starter.StartContainer(ctx, id, func() (err error) {
		reply, err = c.forward(ctx)
		return err
	})
	return reply, err
}
