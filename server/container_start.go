package server

import (
	"context"

	"github.com/cri-shim/cri-shim/server/internal/warm"
)

// WarmStarts says which pods may be restored through kubelet's calls, and from where.
type WarmStarts = warm.Config

func (s *Server) startContainer(ctx context.Context, c *call) (reply *frame, _ error) {
	id, err := c.target()
	if err != nil {
		return nil, err
	}
	err = s.warm.StartContainer(ctx, id, func() (err error) {
		reply, err = c.forward(ctx)
		return err
	})
	return reply, err
}
